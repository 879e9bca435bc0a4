// Only endpoints with the same auth_key reach each other.
#include <criterion/criterion.h>

#include <cstdlib>
#include <cstring>

#include "fabric/connected/helpers.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "fabric/site/output.hpp"
#include "support/kernel_counts.hpp"
#include "support/log_capture.hpp"
#include "support/ports.hpp"

using namespace onesided;
using namespace site;

namespace {

constexpr size_t kLongestKey = 256;

// fi_freeinfo will free it.
template <typename Attributes>
void put_key(Attributes& attributes, const std::string& key) {
  std::free(attributes.auth_key);
  attributes.auth_key = key.empty() ? nullptr : static_cast<uint8_t*>(std::malloc(key.size()));
  attributes.auth_key_size = key.size();
  if (!key.empty()) std::memcpy(attributes.auth_key, key.data(), key.size());
}

struct Keys {
  std::string endpoint{};
  std::string domain{};
  bool in_hints = false;  // Otherwise they are put into the answer.
};

Info with_keys(const Info& entry, const Keys& keys) {
  Info copy(fi_dupinfo(entry.get()));
  put_key(*copy->ep_attr, keys.endpoint);
  put_key(*copy->domain_attr, keys.domain);
  return keys.in_hints ? get_info(copy) : std::move(copy);
}

// Reopened from its domain up. The keys are freed as soon as the provider has been given them.
struct KeyedNode : Node {
  KeyedNode(size_t port, const Keys& keys)
      : Node(with_rma({.port = port, .stage = Stage::Opened})) {
    endpoint.close();
    tx().handle().close();
    av.close();
    domain.close();
    const Info entry = with_keys(info, keys);
    fi_av_attr attributes{};
    CHECK_EQ(fi_domain(fabric.get(), entry.get(), domain.out(), nullptr), 0);
    CHECK_EQ(fi_av_open(domain.get(), &attributes, av.out(), nullptr), 0);
    tx().open(domain.get(), options.cq_format, 0, false);
    CHECK_EQ(fi_endpoint(domain.get(), entry.get(), endpoint.out(), nullptr), 0);
    bind_av();
    bind_cqs();
    CHECK_EQ(fi_enable(ep()), 0);
  }
};

void expect_admitted(Node& one, Node& other, Where where = Where::current()) {
  flush(one, one.insert(other.name()), other, where);
  flush(other, other.insert(one.name()), one, where);
}

void expect_send_rejected(Node& from, Node& to, size_t size, Where where = Where::current()) {
  const Note note(where);
  const Receive receive(to, {.size = size});
  const Send send(from, from.insert(to.name()), {.size = size});
  CHECK_EQ(-from.tx().take(send.context()).error, -FI_EKEYREJECTED);
  receive.cancel();
}

void expect_rejected(Node& one, Node& other, Where where = Where::current()) {
  expect_send_rejected(one, other, kInlineSize, where);
  expect_send_rejected(other, one, kRendezvousSize, where);
}

void expect_key_refused(fid_fabric* fabric, fid_domain* domain, const Info& entry,
                        const std::string& key) {
  const Info for_endpoint = with_keys(entry, {.endpoint = key});
  const Info for_domain = with_keys(entry, {.domain = key});
  CHECK_EQ(get_info_status(with_keys(entry, {})), 0);
  CHECK_EQ(get_info_status(for_endpoint), -FI_ENODATA);
  CHECK_EQ(get_info_status(for_domain), -FI_ENODATA);
  Owned<fid_ep> new_endpoint;
  Owned<fid_domain> new_domain;
  CHECK_EQ(fi_endpoint(domain, for_endpoint.get(), new_endpoint.out(), nullptr), -FI_EINVAL);
  CHECK_EQ(fi_domain(fabric, for_domain.get(), new_domain.out(), nullptr), -FI_EINVAL);
}

int register_with_key(Node& node, std::string key) {
  char memory[64] = {};
  const iovec range{memory, sizeof memory};
  fi_mr_attr attributes{};
  attributes.mr_iov = &range;
  attributes.iov_count = 1;
  attributes.access = FI_SEND;
  attributes.auth_key = reinterpret_cast<uint8_t*>(key.data());
  attributes.auth_key_size = key.size();
  Owned<fid_mr> region;
  return fi_mr_regattr(node.domain.get(), &attributes, 0, region.out());
}

}  // namespace

Test(site_keys, equal_ones_connect_wherever_they_were_given) {
  set_setting("FI_LAZYVERBS_AUTH_KEY", "job 17");
  KeyedNode by_setting(0, {});
  for (const Keys& keys : {Keys{.endpoint = "job 17", .domain = "job 18"},
                           Keys{.endpoint = "job 17", .domain = "job 18", .in_hints = true}}) {
    KeyedNode node(1, keys);
    expect_admitted(node, by_setting);
  }
  const std::string longest = std::string(kLongestKey - 1, '\0') + "x";
  KeyedNode by_domain(0, {.domain = longest});
  KeyedNode by_domain_hints(1, {.domain = longest, .in_hints = true});
  expect_admitted(by_domain, by_domain_hints);
  expect_rejected(by_domain_hints, by_setting);
}

Test(site_keys, different_ones_deliver_nothing) {
  capture_log();
  const std::string stem(kLongestKey - 1, '\0');
  KeyedNode a(0, {.endpoint = stem + "a"});
  KeyedNode b(1, {.endpoint = stem + "b"});
  KeyedNode keyless(1, {});
  expect_rejected(a, b);
  expect_words(take_log(), "has another auth_key");
  expect_rejected(a, keyless);

  Region region(b, 64);
  const Write write(a, a.insert(b.name()), Piece{.remote = region.whole().remote});
  CHECK_EQ(-write.await(), -FI_EKEYREJECTED);
  region.expect();
}

Test(site_keys, a_stranger_leaves_a_good_connection_alone) {
  KeyedNode a(0, {.endpoint = "ours"});
  KeyedNode b(1, {.endpoint = "ours"});
  KeyedNode stranger(0, {.endpoint = "theirs"});
  // It would end in an error if its connection did.
  const Send waiting(a, a.insert(b.name()), {.size = kRendezvousSize, .tag = 1});
  expect_admitted(a, b);
  expect_rejected(stranger, b);
  CHECK(!waiting.has_completed());
  Receive(b, {.size = kRendezvousSize, .tag = 1}).expect(waiting);
}

Test(site_keys, a_refusal_within_the_node_is_not_taken_to_the_device) {
  require_device();
  set_setting("FI_LAZYVERBS_SHM", "1");
  KeyedNode a(0, {.endpoint = "ours"});
  KeyedNode b(1, {.endpoint = "theirs"});
  expect_rejected(a, b);
  CHECK_EQ(open_contexts(), 0);
}

Test(site_keys, one_that_would_protect_nothing_is_refused) {
  KeyedNode node(0, {.domain = "ours"});
  expect_key_refused(node.fabric.get(), node.domain.get(), node.info,
                     std::string(kLongestKey + 1, 'k'));
  CHECK_EQ(register_with_key(node, "ours"), 0);
  CHECK_EQ(register_with_key(node, "our"), -FI_EINVAL);
  CHECK_EQ(register_with_key(node, "mine"), -FI_EINVAL);
}

Test(site_keys, msg_and_dgram_take_none) {
  for (const fi_ep_type type : {FI_EP_MSG, FI_EP_DGRAM}) {
    const Note note("type", type);
    const Node host(connected::for_verbs(type));
    expect_key_refused(host.fabric.get(), host.domain.get(), host.info, "k");
  }
}

Test(site_keys, none_is_ever_logged) {
  set_setting("FI_LOG_LEVEL", "debug");
  set_setting("FI_LOG_PROV", provider_name());
  set_setting("FI_LAZYVERBS_AUTH_KEY", "swordfish-1");
  set_setting("FI_LAZYVERBS_AUTHKEY", "swordfish-2");
  const std::string log = stderr_of([] {
    KeyedNode a(0, {});
    KeyedNode b(1, {.endpoint = "swordfish-3", .domain = "swordfish-4", .in_hints = true});
    expect_send_rejected(a, b, kInlineSize);
  });
  expect_words(log, "<info>");
  expect_words(log, "the nearest is FI_LAZYVERBS_AUTH_KEY");
  expect_words(log, "has another auth_key");
  const size_t found = log.find("swordfish");
  if (found != std::string::npos) fail("logged: " + log.substr(log.rfind('\n', found) + 1, 200));
}
