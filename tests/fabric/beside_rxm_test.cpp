// Both providers are asked the same hints, one at a time.
#include <criterion/criterion.h>
#include <unistd.h>

#include <cstring>
#include <functional>

#include "support/info.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"

using namespace support;

namespace {

struct Question {
  std::string name;
  std::function<void(fi_info&)> change;
};

// docs/from-verbs.md gives the reason for each. The first is FI_COLLECTIVE.
constexpr const char* kOnlyForRxm[] = {"caps 6", "tx_attr->inject_size 16384",
                                       "ep_attr->protocol 11"};

std::vector<Question> all_questions() {
  std::vector<Question> all;
  const auto each_bit = [&](const char* name, uint64_t bits, uint64_t& (*field)(fi_info&)) {
    for (unsigned bit = 0; bit < 64; ++bit) {
      if ((bits >> bit & 1U) == 0) continue;
      all.push_back({name + (" " + std::to_string(bit)),
                     [=](fi_info& hints) { field(hints) |= uint64_t{1} << bit; }});
    }
  };
  const auto each_value = [&](const char* name, std::initializer_list<size_t> values,
                              void (*set)(fi_info&, size_t)) {
    for (const size_t value : values) {
      all.push_back(
          {name + (" " + std::to_string(value)), [=](fi_info& hints) { set(hints, value); }});
    }
  };
#define BITS(field, bits) each_bit(#field, bits, [](fi_info& h) -> uint64_t& { return h.field; })
#define VALUES(field, ...)          \
  each_value(#field, {__VA_ARGS__}, \
             [](fi_info& h, size_t v) { h.field = static_cast<decltype(h.field)>(v); })
  // Those that libfabric 1.17 defines.
  BITS(caps, 0xfff8'8000'0031'3f7e);
  BITS(domain_attr->caps, FI_LOCAL_COMM | FI_REMOTE_COMM | FI_SHARED_AV);
  BITS(tx_attr->op_flags, 0xdf01'0020);
  BITS(rx_attr->op_flags, 0xdf01'0020);
  BITS(tx_attr->msg_order, 0xff'0000'01ff);
  BITS(rx_attr->msg_order, 0xff'0000'01ff);
  VALUES(tx_attr->comp_order, 0x1ff);
  VALUES(rx_attr->comp_order, 0x1ff, 0x10000);
  VALUES(addr_format, FI_SOCKADDR, FI_SOCKADDR_IN, FI_SOCKADDR_IN6, FI_SOCKADDR_IB, FI_ADDR_STR);
  VALUES(tx_attr->inject_size, 64, 8192, 16384);
  VALUES(tx_attr->size, 1, 65536);
  VALUES(rx_attr->size, 1, 65536);
  VALUES(tx_attr->iov_limit, 4, 5);
  VALUES(tx_attr->rma_iov_limit, 4, 5);
  VALUES(rx_attr->iov_limit, 4, 5);
  VALUES(ep_attr->protocol, FI_PROTO_RXM);
  VALUES(ep_attr->max_msg_size, 1U << 30U);
  VALUES(ep_attr->max_order_raw_size, 4096, SIZE_MAX);
  VALUES(ep_attr->max_order_war_size, 4096, SIZE_MAX);
  VALUES(ep_attr->max_order_waw_size, 4096, SIZE_MAX);
  VALUES(ep_attr->mem_tag_format, 0x30ff, UINT64_MAX);
  VALUES(ep_attr->tx_ctx_cnt, 1, 2, FI_SHARED_CONTEXT);
  VALUES(ep_attr->rx_ctx_cnt, 1, 2, FI_SHARED_CONTEXT);
  VALUES(domain_attr->threading, 1, 2, 3, 4, 5);
  VALUES(domain_attr->control_progress, 1, 2);
  VALUES(domain_attr->data_progress, 1, 2);
  VALUES(domain_attr->resource_mgmt, 1, 2);
  VALUES(domain_attr->av_type, 1, 2);
  VALUES(domain_attr->mr_mode, 0, 1, 2, FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY);
  VALUES(domain_attr->mr_key_size, 4, 8);
  VALUES(domain_attr->cq_data_size, 4, 8);
  VALUES(domain_attr->cq_cnt, 65536);
  VALUES(domain_attr->ep_cnt, 32768);
  VALUES(domain_attr->cntr_cnt, 1024);
  VALUES(domain_attr->mr_cnt, 65536, 1U << 20U);
  VALUES(domain_attr->mr_iov_limit, 1, 2);
  VALUES(domain_attr->max_err_data, 255);
#undef VALUES
#undef BITS
  return all;
}

bool accepts(const Question& question) {
  const Info hints = make_hints();
  hints->caps = FI_MSG | FI_TAGGED | FI_RMA;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  question.change(*hints.get());
  return get_info_status(hints) == 0;
}

}  // namespace

Test(beside_rxm, we_accept_the_hints_that_it_accepts) {
  require_device();
  const std::vector<Question> questions = all_questions();
  const std::string device = test_port(0).device;
  PeerProcess rxm([&](Channel& parent) {
    set_setting("LAZYVERBS_TEST_PROVIDER", "verbs;ofi_rxm");
    set_setting("FI_PROVIDER", "verbs,ofi_rxm");
    set_setting("FI_VERBS_DEVICE_NAME", device);
    set_setting("FI_MR_CACHE_MONITOR", "disabled");
    unsetenv("FI_VERBS_TX_SIZE");
    for (const Question& question : questions) parent.trade(accepts(question));
    // Its leaks are not for LeakSanitizer to charge to us.
    _exit(EXIT_SUCCESS);
  });
  size_t accepted = 0;
  std::string refused;
  for (const Question& question : questions) {
    if (!rxm.trade(false)) continue;
    ++accepted;
    if (!accepts(question)) refused += question.name + "; ";
  }
  CHECK_LE(questions.size() / 3, accepted);
  std::string explained;
  for (const char* name : kOnlyForRxm) explained += name + std::string("; ");
  CHECK_EQ(refused, explained);
}
