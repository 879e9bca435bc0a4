#pragma once

#include <vector>

#include "rdm/outbox.hpp"
#include "util/ring.hpp"

namespace lazyverbs {

// The fragments that one message may have outstanding.
inline constexpr size_t kFragWindow = 4;

// A message that stays with its sender until it is matched. The sender then exposes it piece by
// piece for the receiver to read, and sends copies of any piece that it cannot expose.
class RendezvousSend final : public Request {
 public:
  // With `copy`, the application's buffer is free when this returns.
  RendezvousSend(Outbox& outbox, Peer& peer, const IoVec& payload, const Envelope& envelope,
                 Completion completion, bool copy, MrDesc desc = nullptr);
  ~RendezvousSend() override;

  Step progress(Ep& ep) override;
  Step on_packet(Packet& packet) override;
  void fail(int error, int device_status) noexcept override;
  bool must_outlast_close() const override {
    return copied_ && (completion_.flags & FI_COMPLETION) == 0;
  }
  bool holds_up_fence() const override { return true; }
  bool has_exposed(AddressRange range) const override;
  bool is_unstarted() const override { return state_ == State::New; }
  const void* context() const override { return completion_.context; }

 private:
  enum class State : uint8_t { New, Withheld, RtsSent };

  Step withhold();
  Step list(Ep& ep);
  Step send_rts(Ep& ep);
  Step supply(Ep& ep);
  void prepare_piece(Ep& ep, size_t end);
  bool send_copy(Ep& ep);

  IoVec payload_;
  Envelope envelope_;
  Completion completion_;
  std::vector<std::byte> copy_;
  MrDesc desc_;
  bool copied_;
  State state_ = State::New;
  bool has_cts_ = false;
  uint32_t receiver_id_ = 0;
  ssize_t pinned_for_rts_ = 0;

  // The receiver has been told about the bytes below supplied_, and asked for those below wanted_.
  size_t supplied_ = 0;
  size_t wanted_ = 0;
  // The next piece is either pinned and still to be granted, or goes as copies up to copy_end_.
  RndvFrag next_frag_;
  size_t copy_end_ = 0;
  Ring<MemHandle, kFragWindow> memhs_;
};

}  // namespace lazyverbs
