// What fi_getinfo says about the endpoint types, and about utility providers on top of them.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include <cstdlib>
#include <cstring>

#include "fabric/connected/endpoints.hpp"
#include "support/kernel_counts.hpp"
#include "support/ports.hpp"

using namespace connected;

namespace {

constexpr const char* kLayered = "lazyverbs;ofi_rxm";

// Leaves the choice to FI_PROVIDER, and accepts all that ofi_rxm may ask for.
Info permissive_hints(fi_ep_type type, const char* provider = nullptr) {
  Info hints = make_hints(type);
  std::free(hints->fabric_attr->prov_name);
  hints->fabric_attr->prov_name = provider != nullptr ? strdup(provider) : nullptr;
  hints->caps = FI_MSG;
  hints->mode = FI_CONTEXT | FI_RX_CQ_DATA;
  hints->domain_attr->mr_mode = for_verbs().mr_mode;
  return hints;
}

void expect_msg_attributes(const fi_info& entry) {
  constexpr uint64_t kCaps = FI_MSG | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE |
                             FI_REMOTE_READ | FI_REMOTE_WRITE;
  CHECK_EQ(entry.caps & kCaps, kCaps);
  CHECK_EQ(entry.mode, FI_RX_CQ_DATA);
  CHECK_EQ(entry.domain_attr->mr_mode, for_verbs().mr_mode);
  CHECK_EQ(entry.domain_attr->cq_data_size, 4);
  CHECK_EQ(entry.tx_attr->iov_limit, 4);
  CHECK_EQ(entry.rx_attr->iov_limit, 4);
  CHECK_EQ(entry.tx_attr->rma_iov_limit, 1);
  CHECK_EQ(entry.tx_attr->inject_size, 256);
}

}  // namespace

Test(offers, native_rdm_comes_first_then_msg_then_dgram_and_nothing_is_layered) {
  require_device();
  const Info list = get_info(permissive_hints(FI_EP_UNSPEC));
  std::vector<fi_ep_type> types;
  for (const fi_info* entry : list.entries()) {
    CHECK_EQ(entry->fabric_attr->prov_name, "lazyverbs");
    if (types.empty() || types.back() != entry->ep_attr->type) {
      types.push_back(entry->ep_attr->type);
    }
  }
  if (is_testing_iwarp()) types.push_back(FI_EP_DGRAM);
  CHECK(types == std::vector({FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM}));
  CHECK_EQ(get_info(permissive_hints(FI_EP_RDM))->fabric_attr->prov_name, "lazyverbs");
  CHECK_EQ(get_info_status(permissive_hints(FI_EP_RDM, kLayered)), -FI_ENODATA);
  CHECK_EQ(open_contexts(), 0);
}

Test(offers, layering_is_there_on_request) {
  require_device();
  set_setting("FI_LAZYVERBS_LAYERING", "1");
  CHECK_EQ(get_info(permissive_hints(FI_EP_RDM, kLayered))->fabric_attr->prov_name, kLayered);

  const Info list = get_info(permissive_hints(FI_EP_RDM));
  bool has_native = false;
  for (const fi_info* entry : list.entries()) {
    has_native |= std::strcmp(entry->fabric_attr->prov_name, "lazyverbs") == 0;
  }
  CHECK(has_native);
  CHECK_EQ(open_contexts(), 0);
}

Test(offers, msg_and_dgram_ask_what_verbs_asks) {
  require_ib_transport();
  const Info msg = get_info(hints_for(for_verbs()));
  for (const fi_info* entry : msg.entries()) expect_msg_attributes(*entry);
  CHECK(choose_entry(msg, for_verbs(FI_EP_MSG, {.port = 1})).get() != nullptr);

  const Info dgram = get_info(hints_for(for_verbs(FI_EP_DGRAM)));
  for (const fi_info* entry : dgram.entries()) {
    CHECK_EQ(entry->addr_format, FI_ADDR_IB_UD);
    CHECK_EQ(entry->mode, 0);
    CHECK_EQ(entry->ep_attr->msg_prefix_size, 0);
    CHECK((entry->domain_attr->mr_mode & FI_MR_LOCAL) != 0);
    CHECK_LE(entry->tx_attr->inject_size, entry->ep_attr->max_msg_size);
  }

  for (const fi_ep_type type : {FI_EP_MSG, FI_EP_DGRAM}) {
    const Note note("type", type);
    const Info unregistered = hints_for(for_verbs(type));
    unregistered->domain_attr->mr_mode &= ~FI_MR_LOCAL;
    CHECK_EQ(get_info_status(unregistered), -FI_ENODATA);
    const Info tagged = hints_for(for_verbs(type));
    tagged->caps |= FI_TAGGED;
    CHECK_EQ(get_info_status(tagged), -FI_ENODATA);
  }

  // Only a write with data consumes a receive, so only that needs the mode bit.
  const Info modeless = hints_for(for_verbs());
  modeless->mode = 0;
  CHECK_EQ(get_info_status(modeless), -FI_ENODATA);
  modeless->caps = FI_MSG;
  CHECK_EQ(get_info(modeless)->mode, 0);
}
