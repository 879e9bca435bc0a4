#pragma once

#include <vector>

#include "base/ring.hpp"
#include "protocol/outbox.hpp"

namespace lazyverbs {

// The grants that one message may have outstanding.
inline constexpr size_t kGrantWindow = 4;

// A message that stays with its sender until it is matched. The sender then exposes it piece by
// piece for the receiver to read, and sends copies of any piece that it cannot expose.
class RendezvousSend final : public Operation {
 public:
  // With `copy`, the application's buffer is free when this returns.
  RendezvousSend(Outbox& outbox, Peer& peer, const IoList& payload, const Label& label,
                 Receipt receipt, bool copy, MrDesc desc = nullptr);
  ~RendezvousSend() override;

  Step issue(Channel& channel) override;
  Step on_packet(Packet& packet) override;
  void fail(int error, int device_status) noexcept override;
  bool must_outlast_close() const override {
    return copied_ && (receipt_.flags & FI_COMPLETION) == 0;
  }
  bool holds_up_fence() const override { return true; }
  bool has_granted(AddressRange range) const override;
  bool is_unstarted() const override { return state_ == State::New; }
  const void* context() const override { return receipt_.context; }

 private:
  enum class State : uint8_t { New, Withheld, Offered };

  Step withhold();
  Step list(Channel& channel);
  Step offer(Channel& channel);
  Step supply(Channel& channel);
  void prepare_piece(Channel& channel, size_t end);
  bool send_copy(Channel& channel);

  IoList payload_;
  Label label_;
  Receipt receipt_;
  std::vector<std::byte> copy_;
  MrDesc desc_;
  bool copied_;
  State state_ = State::New;
  bool pulled_ = false;
  uint32_t receiver_id_ = 0;
  ssize_t pinned_for_offer_ = 0;

  // The receiver has been told about the bytes below supplied_, and asked for those below wanted_.
  size_t supplied_ = 0;
  size_t wanted_ = 0;
  // The next piece is either pinned and still to be granted, or goes as copies up to copy_end_.
  Grant next_grant_;
  size_t copy_end_ = 0;
  Ring<Pin, kGrantWindow> pins_;
};

}  // namespace lazyverbs
