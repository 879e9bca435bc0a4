// The plugin that answers as verbs;ofi_rxm, for programs with a fixed list of providers.
#include <criterion/criterion.h>

#include <cstdlib>
#include <cstring>

#include "fabric/site/stats.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace support;

namespace {

constexpr const char* kAliasName = "verbs;ofi_rxm";

void add_alias_to_path() {
  const char* plugins = std::getenv("FI_PROVIDER_PATH");
  CHECK(plugins != nullptr);
  set_setting("FI_PROVIDER_PATH", std::string(plugins) + ":" + plugins + "/../as-rxm/.libs");
}

// Those of Mercury, and so of DAOS.
Info hints_naming(const char* provider) {
  Info hints = hints_for({.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_DIRECTED_RECV | FI_MULTI_RECV,
                          .mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
                                     FI_MR_LOCAL | FI_MR_ENDPOINT});
  std::free(hints->fabric_attr->prov_name);
  hints->fabric_attr->prov_name = strdup(provider);
  hints->ep_attr->protocol = FI_PROTO_RXM;
  return hints;
}

}  // namespace

Test(rxm_alias, gives_lazyverbs_under_the_name_and_protocol_of_rxm) {
  require_link();
  add_alias_to_path();
  // It leaves lazyverbs out, as a site's setting for these programs may.
  set_setting("FI_PROVIDER", "verbs");
  const Info list = get_info(hints_naming(kAliasName));
  for (const fi_info* entry : list.entries()) {
    CHECK_EQ(entry->fabric_attr->prov_name, kAliasName);
    CHECK(entry->ep_attr->type == FI_EP_RDM && entry->ep_attr->protocol == FI_PROTO_RXM);
  }
  const NodeOptions options{.caps = FI_MSG | FI_TAGGED};
  Node a(options, Info(fi_dupinfo(list.get())));
  Node b(options, Info(fi_dupinfo(list.get())));
  const Receive receive(b, {.size = kRendezvousSize});
  receive.expect(Send(a, a.insert(b.name()), {.size = kRendezvousSize}));
  uint64_t rendezvous = 0;
  for (const auto& link : site::stats_of(a.domain).traffic)
    rendezvous += link[FI_LAZYVERBS_RENDEZVOUS].operations;
  CHECK_EQ(rendezvous, 1);
}

Test(rxm_alias, answers_for_no_other_name) {
  require_link();
  add_alias_to_path();
  set_setting("FI_PROVIDER", "lazyverbs,tcp");
  CHECK_EQ(get_info_status(hints_naming("tcp;ofi_rxm")), -FI_ENODATA);
  const Info list = get_info(make_hints());
  for (const fi_info* entry : list.entries()) CHECK_EQ(entry->fabric_attr->prov_name, "lazyverbs");
}
