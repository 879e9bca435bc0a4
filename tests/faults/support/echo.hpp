#pragma once

#include <array>
#include <memory>

#include "faults/support/fault_node.hpp"

namespace faults {

constexpr size_t kLargestMessage = 700000;
constexpr size_t kLargestAccess = 200000;

// So many round trips can use one echo at a time. Each has a part of its region: bytes, then a
// word.
constexpr size_t kSlots = 4;
constexpr size_t kSlotBytes = kLargestAccess + sizeof(uint64_t);

// How to reach an echo. Plain bytes, so that it can come from another process.
struct Contact {
  Address name;
  uint64_t memory = 0;
  uint64_t key = 0;
};

// An IPv4 name as CQ data, which tells an echo where to answer.
uint64_t return_address(const Address& name);

// An RDM endpoint that sends every tagged message back, and offers a region.
class Echo : public Polled {
 public:
  explicit Echo(const FaultNodeOptions& options = {.host = host_of(1)});

  [[nodiscard]] Contact contact() const;
  // After one of these, an answer may never come.
  [[nodiscard]] uint64_t errors() const { return errors_ + node_.drops; }
  [[nodiscard]] uint64_t messages() const { return messages_; }
  FaultNode& node() { return node_; }
  bool poll() override;

 private:
  struct Slot {
    std::unique_ptr<char[]> bytes{new char[kLargestMessage]};
    // As the provider gets them.
    void* start = bytes.get();
    void* descriptor = nullptr;
    Ticket receive = nullptr;
    Ticket send = nullptr;
    std::optional<Outcome> unanswered;
  };

  // Gives their device address. Their region is the last.
  void* move_to_device(void* bytes, size_t size);
  bool serve(Slot& slot);
  ssize_t answer(Slot& slot, const Outcome& message);

  // The memory outlives the endpoint.
  std::array<Slot, kSlots> slots_;
  std::vector<char> memory_;
  void* start_ = memory_.data();
  std::list<DeviceRange> device_ranges_;
  FaultNode node_;
  // Peers know the last.
  std::list<Owned<fid_mr>> regions_;
  uint64_t errors_ = 0;
  uint64_t messages_ = 0;
};

}  // namespace faults
