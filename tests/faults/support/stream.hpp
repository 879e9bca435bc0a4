#pragma once

#include <array>

#include "faults/support/fault_node.hpp"

namespace faults {

// Numbered messages of all sizes, many at a time, for as long as the thread waits. Every receive
// takes any of them, so one that is lost, repeated or out of order fails the test, as does an
// error.
class Stream : public Polled {
 public:
  Stream(FaultNode& from, FaultNode& to) : from_(from), to_(to), index_(from.insert(to.name())) {}

  // Waits for so many more than had been sent.
  void await_more(uint64_t count, Where where = Where::current());
  // Call it before the end. It also checks that nothing more comes.
  void finish(Where where = Where::current());
  bool poll() override;

 private:
  struct Slot {
    std::string bytes;
    Ticket ticket = nullptr;
  };
  static constexpr size_t kWindow = 16;

  bool send();
  bool receive();

  FaultNode& from_;
  FaultNode& to_;
  fi_addr_t index_;
  std::array<Slot, kWindow> out_;
  std::array<Slot, kWindow> in_;
  uint64_t sent_ = 0;
  uint64_t awaited_ = 0;
  uint64_t received_ = 0;
  uint64_t end_ = UINT64_MAX;
};

}  // namespace faults
