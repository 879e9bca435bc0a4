// The node-local domain of FI_LAZYVERBS_DEVICES=none.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include <cstring>

#include "support/log_capture.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace support;

Test(shm_domain, is_the_only_one_and_has_loopback_names) {
  require_shared_memory();
  const Info list = get_info(make_hints(FI_EP_UNSPEC));
  std::string hosts;
  for (const fi_info* entry : list.entries()) {
    CHECK_EQ(entry->domain_attr->name, "local");
    CHECK_EQ(entry->ep_attr->type, FI_EP_RDM);
    CHECK_EQ(entry->domain_attr->caps & (FI_LOCAL_COMM | FI_REMOTE_COMM), FI_LOCAL_COMM);
    hosts += Address::from(entry->src_addr, entry->src_addrlen).host() + " ";
  }
  CHECK_EQ(hosts, "127.0.0.1 ::1 ");
}

Test(shm_domain, is_selected_by_its_name_too) {
  require_shared_memory();
  set_setting("FI_LAZYVERBS_DEVICES", "local");
  CHECK_EQ(get_info(make_hints())->domain_attr->name, "local");
}

Test(shm_domain, offers_no_other_endpoint_and_no_other_node) {
  require_shared_memory();
  CHECK_EQ(get_info_status(make_hints(FI_EP_MSG)), -FI_ENODATA);
  CHECK_EQ(get_info_status(make_hints(FI_EP_DGRAM)), -FI_ENODATA);
  CHECK_EQ(get_info_status(make_hints(), {"192.0.2.200", "7471", FI_NUMERICHOST}), -FI_ENODATA);
}

Test(shm_domain, is_not_offered_without_the_setting) {
  require_shared_memory();
  CHECK_EQ(unsetenv("FI_LAZYVERBS_DEVICES"), 0);
  const Info hints = make_hints();
  hints->caps = FI_MSG | FI_LOCAL_COMM;
  CHECK_EQ(get_info_status(hints), active_ports().empty() ? -FI_ENODATA : 0);
  hints->domain_attr->name = strdup("local");
  CHECK_EQ(get_info_status(hints), -FI_ENODATA);
}

Test(shm_domain, is_not_offered_without_its_link) {
  require_shared_memory();
  set_setting("FI_LAZYVERBS_SHM", "0");
  capture_log();
  CHECK_EQ(get_info_status(make_hints()), -FI_ENODATA);
  CHECK(take_log().find("FI_LAZYVERBS_SHM=0") != std::string::npos);
}

Test(shm_domain, a_port_serves_one_endpoint_at_a_time) {
  require_shared_memory();
  Node first;
  const std::string service = std::to_string(first.name().port());
  Node second({.service = service.c_str(), .stage = Stage::Bound});
  CHECK_EQ(fi_enable(second.ep()), -FI_EADDRINUSE);
  first.endpoint.close();
  CHECK_EQ(fi_enable(second.ep()), 0);
  Node client;
  const Receive receive(second, {.size = kInlineSize});
  receive.expect(Send(client, client.insert(second.name()), {.size = kInlineSize}));
}
