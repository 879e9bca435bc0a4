// Hints that name an open fabric or domain, and entries that refer to them.
#include <criterion/criterion.h>

#include "support/node.hpp"
#include "support/ports.hpp"

using namespace support;

Test(open_objects, an_entry_refers_to_the_first_that_can_serve_it) {
  require_link();
  const std::string host = test_host(0);
  const auto entry_for = [&](fi_threading threading) {
    const Info hints = make_hints();
    hints->domain_attr->threading = threading;
    return get_info(hints, {.node = host.c_str(), .flags = FI_SOURCE});
  };
  CHECK(entry_for(FI_THREAD_DOMAIN)->fabric_attr->fabric == nullptr);
  Info earlier;
  {
    const Node serialised;
    CHECK(entry_for(FI_THREAD_DOMAIN)->domain_attr->domain == serialised.domain.get());
    CHECK(entry_for(FI_THREAD_SAFE)->domain_attr->domain == nullptr);
    CHECK(entry_for(FI_THREAD_SAFE)->fabric_attr->fabric == serialised.fabric.get());
    const Node safe({.threading = FI_THREAD_SAFE});
    CHECK(entry_for(FI_THREAD_DOMAIN)->domain_attr->domain == serialised.domain.get());
    earlier = entry_for(FI_THREAD_SAFE);
    CHECK(earlier->domain_attr->domain == safe.domain.get());
    CHECK(earlier->fabric_attr->fabric == safe.fabric.get());
  }
  // Its handles are stale.
  const Info again = get_info(earlier);
  CHECK(again->domain_attr->domain == nullptr && again->fabric_attr->fabric == nullptr);
}

Test(open_objects, a_hint_gets_that_one_or_nothing) {
  const Node first;
  const Node second({.port = 1});
  const Info hints = make_hints(FI_EP_UNSPEC);
  hints->domain_attr->domain = second.domain.get();
  const Info list = get_info(hints);
  for (const fi_info* entry : list.entries()) {
    CHECK(entry->domain_attr->domain == second.domain.get());
    CHECK(entry->fabric_attr->fabric == second.fabric.get());
    CHECK_EQ(entry->domain_attr->name, second.info->domain_attr->name);
    CHECK_EQ(entry->domain_attr->threading, FI_THREAD_DOMAIN);
    CHECK_EQ(entry->ep_attr->type, FI_EP_RDM);
    CHECK_EQ(entry->addr_format, FI_SOCKADDR_IN);
  }
  hints->domain_attr->threading = FI_THREAD_SAFE;
  CHECK_EQ(get_info_status(hints), -FI_ENODATA);
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->fabric_attr->fabric = first.fabric.get();
  CHECK_EQ(get_info_status(hints), -FI_ENODATA);

  hints->domain_attr->domain = nullptr;
  const Info in_fabric = get_info(hints);
  for (const fi_info* entry : in_fabric.entries()) {
    CHECK(entry->fabric_attr->fabric == first.fabric.get());
    CHECK_EQ(entry->fabric_attr->name, first.info->fabric_attr->name);
  }
  fid_domain of_another_provider{};
  hints->domain_attr->domain = &of_another_provider;
  CHECK_EQ(get_info_status(hints), -FI_ENODATA);
}
