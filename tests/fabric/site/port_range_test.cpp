// FI_LAZYVERBS_PORT_RANGE.
#include <criterion/criterion.h>

#include "fabric/connected/endpoints.hpp"
#include "fabric/site/output.hpp"
#include "support/log_capture.hpp"
#include "support/node.hpp"
#include "support/ports.hpp"

using namespace connected;
using namespace site;

Test(site_ports, rdm_endpoints_stay_in_the_range_until_it_is_full) {
  const int first = private_port(0);
  const int last = private_port(1);
  set_setting("FI_LAZYVERBS_PORT_RANGE", std::to_string(first) + "-" + std::to_string(last));
  capture_log();
  Node a;
  // TCP has ports for each address, and librdmacm for the node.
  const size_t port = is_testing_tcp_wireup() ? 0 : 1;
  Node b({.port = port});
  const int freed = b.name().port();
  CHECK_EQ(std::min<int>(a.name().port(), freed), first);
  CHECK_EQ(std::max<int>(a.name().port(), freed), last);

  Node late({.port = port, .stage = Stage::Bound});
  CHECK_EQ(fi_enable(late.ep()), -FI_EADDRINUSE);
  expect_words(take_log(), "FI_LAZYVERBS_PORT_RANGE");
  b.endpoint.close();
  CHECK_EQ(fi_enable(late.ep()), 0);
  CHECK_EQ(late.name().port(), freed);
  flush(a, a.insert(late.name()), late);
}

Test(site_ports, an_endpoint_may_ask_for_a_port_outside_it) {
  set_setting("FI_LAZYVERBS_PORT_RANGE", std::to_string(private_port(0)));
  const std::string service = std::to_string(private_port(1));
  CHECK_EQ(Node({.service = service.c_str()}).name().port(), private_port(1));
}

Test(site_ports, a_passive_endpoint_stays_in_it_even_if_named_before_it_listens) {
  set_setting("FI_LAZYVERBS_PORT_RANGE", std::to_string(private_port(0)));
  Network network;
  CHECK_EQ(network.listener.name().port(), private_port(0));

  Owned<fid_pep> early;
  CHECK_EQ(fi_passive_ep(network.b.fabric.get(), network.b.info.get(), early.out(), nullptr), 0);
  char name[FI_NAME_MAX];
  size_t size = sizeof name;
  CHECK_EQ(fi_getname(early.fid(), name, &size), -FI_EADDRINUSE);
  network.listener.handle().close();
  CHECK_EQ(name_of(early.fid()).port(), private_port(0));
  CHECK_EQ(fi_pep_bind(early.get(), network.b.events.handle().fid(), 0), 0);
  CHECK_EQ(fi_listen(early.get()), 0);
  CHECK_EQ(name_of(early.fid()).port(), private_port(0));
}
