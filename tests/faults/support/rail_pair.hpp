#pragma once

#include <rdma/fi_ext_lazyverbs.h>
#include <functional>

#include "faults/support/round_trip.hpp"
#include "faults/support/tap_switch.hpp"

namespace faults {

// It takes the slots of three round trips, so it goes alone.
constexpr Protocol kStripedRma{"striped RMA", Way::Rma, 3 * kLargestAccess};

fi_lazyverbs_stats stats_of(const Node& node);

// For a process that is to use the switch, before it loads the provider. It becomes an ordinary
// user who may lock any amount of memory, and its adapters give up after a quarter of a second.
void prepare_for_switch();

// Runs `body` in such a process, in which each side has all of its rails, and checks that it leaves
// nothing behind. With one rail, sessions only resume. `prepare` may change the settings.
void on_switch(size_t rails, const std::function<void(const TapSwitch&)>& body,
               void (*prepare)() = nullptr);

// A client on the near side, and an echo on the far one.
struct RailPair {
  explicit RailPair(const TapSwitch& cables, bool has_own_keys = false,
                    Memory memory = Memory::Host)
      : client({.host = cables.host(Side::Near), .has_own_keys = has_own_keys, .memory = memory}),
        echo({.host = cables.host(Side::Far), .has_own_keys = has_own_keys, .memory = memory}),
        target(client, echo.contact()) {
    if (has_own_keys) target.contact.memory = 0;
  }

  // Transfers until that rail of the client's has moved more.
  void stripe_over(size_t rail, Where where = Where::current()) const;
  // One round trip of each protocol, most of them at once. `disturb` is called when they have
  // begun.
  void work_through(Callback<void()> disturb, Where where = Where::current()) const;
  // Waits for such an event on the client's queue, and passes over all others.
  void await_event(fi_lazyverbs_event event, size_t rail, Where where = Where::current());

  FaultNode client;
  Echo echo;
  Target target;
};

}  // namespace faults
