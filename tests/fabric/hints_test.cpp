// How hints narrow the answer of fi_getinfo, or rule it out.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include <cstdlib>
#include <cstring>
#include <set>
#include <utility>

#include "support/address.hpp"
#include "support/callback.hpp"
#include "support/check.hpp"
#include "support/info.hpp"
#include "support/log_capture.hpp"
#include "support/ports.hpp"

using namespace support;

namespace {

Info answer_to(Callback<void(fi_info&)> change, const Query& query = {}) {
  const Info hints = make_hints();
  change(*hints.get());
  return get_info(hints, query);
}

void expect_caps(uint64_t asked, uint64_t present, uint64_t absent) {
  const Note note(fi_tostr(&asked, FI_TYPE_CAPS));
  const Info list = answer_to([&](fi_info& hints) { hints.caps = asked; });
  for (const fi_info* entry : list.entries()) {
    CHECK_EQ(entry->caps & (asked | present | absent), asked | present);
    CHECK_EQ((entry->tx_attr->caps | entry->rx_attr->caps) & absent, 0);
  }
}

// Each refusal must log something that neither a success nor another refusal does.
class Refusals {
 public:
  Refusals() {
    capture_log();
    get_info(make_hints());
    take_log();
    get_info(make_hints());
    logs_.insert(take_log());
  }

  void expect(const char* what, Callback<void(fi_info&)> change, const Query& query = {}) {
    const Note note(what);
    const Info hints = make_hints();
    change(*hints.get());
    CHECK_EQ(get_info_status(hints, query), -FI_ENODATA);
    const std::string log = take_log();
    const Note logged("the log is '" + log + "'");
    CHECK(!log.empty());
    CHECK(logs_.insert(log).second);
  }

 private:
  std::set<std::string> logs_;
};

}  // namespace

Test(hints, narrow_capabilities_and_choose_attributes) {
  require_link();
  expect_caps(FI_MSG, FI_SEND | FI_RECV, FI_TAGGED | FI_DIRECTED_RECV | FI_RMA | FI_ATOMIC);
  expect_caps(FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE, FI_SEND | FI_RECV, FI_MSG);
  expect_caps(FI_TAGGED | FI_SEND, 0, FI_RECV | FI_MSG);
  expect_caps(FI_MSG | FI_RECV, 0, FI_SEND | FI_TAGGED);

  // What Open MPI 4 asks for, in the version of the API that it uses.
  const auto like_open_mpi = [](fi_info& hints) {
    hints.caps = FI_TAGGED | FI_DIRECTED_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM;
    hints.mode = FI_CONTEXT | FI_CONTEXT2;
    hints.tx_attr->msg_order = hints.rx_attr->msg_order = FI_ORDER_SAS;
    hints.tx_attr->op_flags = hints.rx_attr->op_flags = FI_COMPLETION;
    hints.domain_attr->threading = FI_THREAD_DOMAIN;
    hints.domain_attr->av_type = FI_AV_MAP;
    hints.domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints.domain_attr->cq_data_size = 4;
  };
  const Info info = answer_to(like_open_mpi, {.version = FI_VERSION(1, 5)});
  CHECK_EQ(info->domain_attr->threading, FI_THREAD_DOMAIN);
  CHECK_EQ(info->domain_attr->av_type, FI_AV_MAP);
  CHECK_EQ(info->domain_attr->resource_mgmt, FI_RM_ENABLED);
  CHECK_EQ(info->tx_attr->op_flags & info->rx_attr->op_flags & FI_COMPLETION, FI_COMPLETION);
  CHECK_EQ(info->tx_attr->msg_order & info->rx_attr->msg_order & FI_ORDER_SAS, FI_ORDER_SAS);
}

Test(hints, choose_a_domain_or_an_address_format) {
  const std::string host = test_host(1);
  const Info by_node = get_info(make_hints(), {.node = host.c_str(), .flags = FI_SOURCE});
  const char* name = by_node->domain_attr->name;

  const Info by_name = answer_to([&](fi_info& hints) { hints.domain_attr->name = strdup(name); });
  for (const fi_info* entry : by_name.entries()) CHECK_EQ(entry->domain_attr->name, name);

  // An answer is a valid hint, and its source address alone still picks the domain.
  const Info earlier_answer(fi_dupinfo(by_node.get()));
  std::free(earlier_answer->domain_attr->name);
  earlier_answer->domain_attr->name = nullptr;
  const Info by_source = get_info(earlier_answer);
  for (const fi_info* entry : by_source.entries()) CHECK_EQ(entry->domain_attr->name, name);

  require_ipv6();
  for (const uint32_t format : {FI_SOCKADDR_IN, FI_SOCKADDR_IN6}) {
    const Info list = answer_to([&](fi_info& hints) { hints.addr_format = format; });
    for (const fi_info* entry : list.entries()) {
      CHECK_EQ(entry->addr_format, format);
      CHECK_EQ(Address::from(entry->src_addr, entry->src_addrlen).any.sa_family,
               format == FI_SOCKADDR_IN ? AF_INET : AF_INET6);
    }
  }
}

Test(hints, unmet_give_no_data_and_a_reason) {
  require_link();
  Refusals refusals;
  const Info offer = get_info(make_hints());
  take_log();

  refusals.expect("caps", [](fi_info& hints) { hints.caps = FI_TAGGED | FI_COLLECTIVE; });
  refusals.expect("address format", [](fi_info& hints) { hints.addr_format = FI_ADDR_EFA; });
  refusals.expect("protocol", [](fi_info& hints) { hints.ep_attr->protocol = FI_PROTO_UDP; });
  refusals.expect("domain", [](fi_info& hints) { hints.domain_attr->name = strdup("absent0"); });
  refusals.expect("CQ data", [](fi_info& hints) { hints.domain_attr->cq_data_size = 9; });
  refusals.expect("error data", [](fi_info& hints) { hints.domain_attr->max_err_data = 256; });
  refusals.expect("key size", [](fi_info& hints) { hints.domain_attr->mr_key_size = 9; });
  refusals.expect("contexts", [](fi_info& hints) { hints.domain_attr->tx_ctx_cnt = SIZE_MAX; });
  refusals.expect("threading", [](fi_info& hints) {
    hints.domain_attr->threading = static_cast<fi_threading>(FI_THREAD_ENDPOINT + 1);
  });
  refusals.expect("inject size", [](fi_info& hints) { hints.tx_attr->inject_size = 1U << 30U; });
  refusals.expect("transmit iovecs", [&](fi_info& hints) {
    hints.tx_attr->iov_limit = offer->tx_attr->iov_limit + 1;
  });
  refusals.expect("receive iovecs", [&](fi_info& hints) {
    hints.rx_attr->iov_limit = offer->rx_attr->iov_limit + 2;
  });
  refusals.expect("source of no device", [](fi_info& /*hints*/) {},
                  {.node = "203.0.113.1", .flags = FI_SOURCE | FI_NUMERICHOST});
  refusals.expect("malformed node", [](fi_info& /*hints*/) {},
                  {.node = "not an address", .flags = FI_NUMERICHOST});
}

Test(hints, an_unmet_hint_is_a_warning_if_the_query_names_lazyverbs_and_gets_nothing) {
  require_link();
  set_setting("FI_PROVIDER", "^verbs");
  capture_log(FI_LOG_WARN);
  const Info hints = make_hints(FI_EP_UNSPEC);
  // Only RDM has it, which is no reason to warn of the others.
  hints->caps = FI_TAGGED;
  get_info(hints);
  CHECK_EQ(take_log(), "");

  hints->tx_attr->inject_size = 1U << 30U;
  CHECK_EQ(get_info_status(hints), -FI_ENODATA);
  CHECK(take_log().find("FI_EP_RDM has no inject_size of 1073741824") != std::string::npos);

  std::free(std::exchange(hints->fabric_attr->prov_name, nullptr));
  CHECK_EQ(get_info_status(hints), -FI_ENODATA);
  CHECK_EQ(take_log(), "");
}
