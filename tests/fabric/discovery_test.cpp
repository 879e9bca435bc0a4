// What fi_getinfo lists, compared with what the kernel says the machine has.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include <cstring>
#include <set>

#include "support/log_capture.hpp"
#include "support/node.hpp"
#include "support/ports.hpp"

using namespace support;

namespace {

std::string source_host(const fi_info* entry) {
  return Address::from(entry->src_addr, entry->src_addrlen).host();
}

const fi_info* find_entry(const Info& list, const std::string& host) {
  for (const fi_info* entry : list.entries()) {
    if (source_host(entry) == host) return entry;
  }
  fail("no entry has the source address " + host);
}

std::set<std::string> domain_names(const Info& list) {
  std::set<std::string> names;
  for (const fi_info* entry : list.entries()) names.insert(entry->domain_attr->name);
  return names;
}

void expect_domain_of(const Port& port, const fi_info* entry) {
  const std::string name = entry->domain_attr->name;
  CHECK(name.starts_with(port.device));
  CHECK_EQ(name == port.device, port.is_first_of_device);
}

void expect_nic_of(const Port& port, const fi_info* entry) {
  const fid_nic* nic = entry->nic;
  CHECK(nic != nullptr);
  CHECK(nic->device_attr != nullptr && nic->bus_attr != nullptr && nic->link_attr != nullptr);
  CHECK(nic->device_attr->name != nullptr);
  CHECK_EQ(nic->device_attr->name, port.device);
  CHECK_EQ(nic->link_attr->state, FI_LINK_UP);
  CHECK(nic->link_attr->mtu > 0);
  CHECK(std::strstr(fi_tostr(nic, FI_TYPE_FID), port.device.c_str()) != nullptr);
}

}  // namespace

Test(discovery, lists_each_port_with_ipv4_before_ipv6) {
  require_device();
  const Info list = get_info(make_hints());
  CHECK_EQ(domain_names(list).size(), active_ports().size());
  for (const Port& port : active_ports()) {
    const Note note(port.device);
    expect_domain_of(port, find_entry(list, port.ipv4));
    if (!port.ipv6.empty()) expect_domain_of(port, find_entry(list, port.ipv6));
  }

  bool has_seen_ipv6 = false;
  for (const fi_info* entry : list.entries()) {
    const Address source = Address::from(entry->src_addr, entry->src_addrlen);
    has_seen_ipv6 |= source.any.sa_family == AF_INET6;
    CHECK_EQ(entry->addr_format, has_seen_ipv6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN);
  }
}

Test(discovery, advertises_a_native_endpoint_that_needs_no_registration) {
  require_link();
  // With every mode on offer and no name asked for, a layered provider would be welcome.
  const Info hints = make_hints();
  std::free(hints->fabric_attr->prov_name);
  hints->fabric_attr->prov_name = nullptr;
  hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

  constexpr uint64_t kCaps = FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_LOCAL_COMM;
  const Info list = get_info(hints);
  for (const fi_info* entry : list.entries()) {
    CHECK_EQ(entry->fabric_attr->prov_name, "lazyverbs");
    CHECK_EQ(entry->ep_attr->type, FI_EP_RDM);
    CHECK_EQ(entry->caps & kCaps, kCaps);
    CHECK_EQ((entry->caps & FI_REMOTE_COMM) != 0, !is_testing_shared_memory());
    CHECK_EQ(entry->domain_attr->mr_mode & FI_MR_LOCAL, 0);
    CHECK_EQ(entry->domain_attr->threading, FI_THREAD_SAFE);
    CHECK_EQ(entry->domain_attr->cq_data_size, 8);
    CHECK_EQ(entry->tx_attr->iov_limit, 4);
    CHECK_EQ(entry->rx_attr->iov_limit, 4);
    CHECK_LE(64, entry->tx_attr->inject_size);
    // Beyond what any device sends in one piece.
    CHECK_LE(uint64_t{1} << 32U, entry->ep_attr->max_msg_size);
  }
}

Test(discovery, describes_the_nic_also_in_a_copy) {
  require_device();
  for (const Port& port : active_ports()) {
    const Note note(port.device);
    Info copy;
    {
      const Info list = get_info(make_hints());
      const fi_info* entry = find_entry(list, port.ipv4);
      expect_nic_of(port, entry);
      copy = Info(fi_dupinfo(entry));
      CHECK(copy->nic != entry->nic);
    }
    expect_nic_of(port, copy.get());
  }
}

Test(discovery, node_and_service_name_the_source_or_the_destination) {
  for (const bool is_ipv6 : {false, true}) {
    if (is_ipv6) require_ipv6();
    const std::string host = test_host(1, is_ipv6);
    const Note note(host);

    const Info local = get_info(make_hints(), {host.c_str(), "7471", FI_SOURCE});
    for (const fi_info* entry : local.entries()) {
      if (!is_testing_shared_memory()) expect_domain_of(test_port(1), entry);
      CHECK_EQ(source_host(entry), host);
      CHECK_EQ(Address::from(entry->src_addr, entry->src_addrlen).port(), 7471);
      CHECK(entry->dest_addr == nullptr);
    }

    const Info remote = get_info(make_hints(), {host.c_str(), "7471"});
    for (const fi_info* entry : remote.entries()) {
      const Address destination = Address::from(entry->dest_addr, entry->dest_addrlen);
      CHECK_EQ(destination.host(), host);
      CHECK_EQ(destination.port(), 7471);
      CHECK_EQ(entry->addr_format, is_ipv6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN);
      CHECK_EQ(Address::from(entry->src_addr, entry->src_addrlen).port(), 0);
    }
  }

  const Info anywhere = get_info(make_hints(), {nullptr, "7471", FI_SOURCE});
  CHECK_EQ(domain_names(anywhere).size(), is_testing_shared_memory() ? 1 : active_ports().size());
  for (const fi_info* entry : anywhere.entries()) {
    CHECK_EQ(Address::from(entry->src_addr, entry->src_addrlen).port(), 7471);
  }
}

Test(discovery, a_setting_selects_devices) {
  const std::set<std::string> chosen{test_port(1).device, test_port(3).device};
  set_setting("FI_LAZYVERBS_DEVICES", test_port(3).device + ",absent0," + test_port(1).device);
  const Info list = get_info(make_hints());
  std::set<std::string> listed;
  for (const fi_info* entry : list.entries()) listed.insert(entry->nic->device_attr->name);
  CHECK(listed == chosen);
}

Test(discovery, no_device_gives_no_data_and_a_reason) {
  CHECK_EQ(unsetenv("FI_LAZYVERBS_DEVICES"), 0);
  if (!active_ports().empty()) {
    // Only a whole name selects a device.
    const std::string& name = active_ports().front().device;
    set_setting("FI_LAZYVERBS_DEVICES", name.substr(0, name.size() - 1));
  }
  capture_log();
  CHECK_EQ(get_info_status(make_hints()), -FI_ENODATA);
  const std::string log = take_log();
  const Note note("the log is '" + log + "'");
  CHECK(strcasestr(log.c_str(), "device") != nullptr);
}
