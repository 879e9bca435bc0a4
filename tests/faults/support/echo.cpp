#include "faults/support/echo.hpp"

#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

namespace faults {

uint64_t return_address(const Address& name) {
  return uint64_t{name.v4.sin_addr.s_addr} << 16U | name.v4.sin_port;
}

Echo::Echo(const FaultNodeOptions& options) : memory_(kSlots * kSlotBytes), node_(options) {
  if (options.memory == Memory::Host) {
    node_.register_memory(regions_.emplace_back(), start_, memory_.size());
    return;
  }
  for (Slot& slot : slots_) {
    slot.start = move_to_device(slot.start, kLargestMessage);
    slot.descriptor = fi_mr_desc(regions_.back().get());
  }
  start_ = move_to_device(start_, memory_.size());
}

void* Echo::move_to_device(void* bytes, size_t size) {
  return node_.register_memory(regions_.emplace_back(), device_ranges_.emplace_back(bytes, size),
                               bytes, size);
}

Contact Echo::contact() const {
  return {node_.name(), reinterpret_cast<uintptr_t>(start_), fi_mr_key(regions_.back().get())};
}

bool Echo::poll() {
  bool happened = false;
  if (node_.ep() == nullptr) return false;
  for (Slot& slot : slots_) happened |= serve(slot);
  return happened;
}

bool Echo::serve(Slot& slot) {
  if (const std::optional<Outcome> sent = node_.take(slot.send)) errors_ += sent->error != 0;
  if (const std::optional<Outcome> received = node_.take(slot.receive)) {
    errors_ += received->error != 0;
    messages_ += received->error == 0;
    if (received->error == 0) slot.unanswered = received;
  }
  if (slot.send != nullptr || slot.receive != nullptr) return false;
  const auto receive = [&](void* context) {
    return fi_trecv(node_.ep(), slot.start, kLargestMessage, slot.descriptor, FI_ADDR_UNSPEC, 0,
                    ~uint64_t{0}, context);
  };
  const ssize_t status =
      slot.unanswered ? answer(slot, *slot.unanswered) : node_.post(slot.receive, receive);
  if (status == 0) slot.unanswered.reset();
  return status == 0;
}

// The address is kept only for the call, so that clients may come and go for ever.
ssize_t Echo::answer(Slot& slot, const Outcome& message) {
  sockaddr_in sender{};
  sender.sin_family = AF_INET;
  sender.sin_addr.s_addr = static_cast<uint32_t>(message.data >> 16U);
  sender.sin_port = static_cast<uint16_t>(message.data);
  fi_addr_t index = node_.insert(&sender);
  const ssize_t status = node_.post(slot.send, [&](void* context) {
    return fi_tsend(node_.ep(), slot.start, message.size, slot.descriptor, index, message.tag,
                    context);
  });
  insist("fi_av_remove", [&] { return fi_av_remove(node_.av.get(), &index, 1, 0); });
  return status;
}

}  // namespace faults
