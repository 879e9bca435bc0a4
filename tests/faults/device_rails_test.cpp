// Device memory on several adapters.
#include <criterion/criterion.h>
#include <rdma/fi_rma.h>

#include <set>

#include "faults/support/rail_pair.hpp"
#include "support/kernel_counts.hpp"
#include "support/log_capture.hpp"

using namespace faults;

namespace {

// An adapter's read says nothing of another's writes, so each needs a queue pair to itself.
void expect_flush_through_each_rail(RailPair& pair) {
  const Target itself(pair.echo.node(), pair.echo.contact());
  ResourceCounter counter;
  const auto before = counter.count().qps;
  char byte = 0;
  Ticket read = nullptr;
  CHECK_EQ(itself.node.post(read,
                            [&](void* context) {
                              return fi_read(itself.node.ep(), &byte, 1, nullptr, itself.index,
                                             itself.contact.memory, itself.contact.key, context);
                            }),
           0);
  CHECK_EQ(-itself.node.await(read).error, 0);
  CHECK_EQ(counter.count().qps, before + 2);
}

void stripe_and_fail_over(const TapSwitch& cables) {
  RailPair pair(cables, false, Memory::Device);
  pair.stripe_over(1);
  expect_flush_through_each_rail(pair);
  pair.work_through([&] { cables.pull_cable(Side::Near, 0); });
  pair.await_event(FI_LAZYVERBS_FAILED_OVER, 1);
  cables.repair();
}

void fail_over_without_keys(const TapSwitch& cables) {
  for (const Side side : {Side::Near, Side::Far}) {
    refuse_dmabufs_on(cables.device(side, 1));
    RailPair pair(cables, false, Memory::Device);
    expect_success(pair.target, kLargeRma);
    pair.work_through([&] { cables.set_fault(side, 0, TapSwitch::LoseBoth); });
    CHECK(take_log().find("of device memory as a further rail") != std::string::npos);
    cables.repair();
  }
}

}  // namespace

Test(rails, device_memory_is_striped_flushed_and_fails_over) { on_switch(2, stripe_and_fail_over); }

Test(rails, device_memory_that_a_rail_cannot_register_goes_through_the_host) {
  on_switch(2, fail_over_without_keys);
}

// The NCCL plugin drops each entry that is not in the first one's fabric.
Test(rails, adapters_on_subnets_of_their_own_share_a_fabric_for_device_memory) {
  TapSwitch cables(2, TapSwitch::Subnets::OneForEachRail);
  cables.run([&] {
    prepare_for_switch();
    set_setting("FI_LAZYVERBS_DEVICES",
                cables.device(Side::Near, 0) + "," + cables.device(Side::Near, 1));
    const auto count_fabrics = [](Memory memory) {
      const Info list = get_info(hints_for({.memory = memory}));
      std::set<std::string> fabrics;
      std::set<std::string> domains;
      for (const fi_info* entry : list.entries()) {
        fabrics.insert(entry->fabric_attr->name);
        domains.insert(entry->domain_attr->name);
      }
      CHECK_EQ(domains.size(), 2);
      return fabrics.size();
    };
    CHECK_EQ(count_fabrics(Memory::Host), 2);
    CHECK_EQ(count_fabrics(Memory::Device), 1);
  });
}
