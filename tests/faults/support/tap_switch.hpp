#pragma once

#include <atomic>
#include <deque>
#include <string>
#include <vector>

#include "faults/support/scale.hpp"
#include "support/callback.hpp"

namespace faults {

enum class Side : uint8_t { Near, Far };

// Soft-RoCE devices whose frames all pass through the test's process, which can so lose or hold
// them from any one on. Each side has one device for each rail. Only one test has them at a time,
// and it is skipped outside the guest.
//
// It is used from the process that run() starts, and from that one's children.
class TapSwitch {
 public:
  enum class Subnets : uint8_t { One, OneForEachRail };
  // What becomes of a device's frames.
  enum Fault : uint8_t { LoseOutgoing = 1, LoseIncoming = 2, LoseBoth = 3, HoldOutgoing = 4 };

  explicit TapSwitch(size_t rails, Subnets subnets = Subnets::One);
  TapSwitch(const TapSwitch&) = delete;
  TapSwitch& operator=(const TapSwitch&) = delete;
  ~TapSwitch();

  // Passes frames on until a child has run `body`, and fails unless that succeeds.
  void run(Callback<void()> body);

  [[nodiscard]] std::string device(Side side, size_t rail) const;
  [[nodiscard]] std::string host(Side side, size_t rail = 0, bool is_ipv6 = false) const;

  // Silently.
  void set_fault(Side side, size_t rail, Fault fault) const;
  // The port goes down too.
  void pull_cable(Side side, size_t rail) const;
  // Undoes all faults, and passes on the frames that were held.
  void repair() const;
  // A silent fault then ends as soon as any device speaks to a connection manager. That is
  // when a queue pair has given up. ARP passes all faults from now on.
  void repair_at_reconnect() const { shared_->repairs_at_reconnect = true; }
  // From now on, the last step of librdmacm's handshake never arrives.
  void lose_confirmations() const { shared_->loses_confirmations = true; }
  [[nodiscard]] uint64_t lost_confirmations() const { return shared_->lost_confirmations; }

  // The frames of reliable connections that a side has sent, with acknowledgements.
  [[nodiscard]] uint64_t frames(Side side) const {
    return shared_->frames[static_cast<size_t>(side)];
  }
  // The fault strikes the device that sends the nth such frame from now on, and that frame.
  void strike_at(Side side, uint64_t nth, Fault fault) const;
  // Gives whether it has struck, and disarms it.
  [[nodiscard]] bool take_strike() const;
  [[nodiscard]] bool has_struck() const { return shared_->has_struck; }
  [[nodiscard]] uint64_t held_frames() const { return shared_->held; }

 private:
  static constexpr size_t kMostPorts = 8;

  struct Shared {
    std::atomic<unsigned> faults[kMostPorts];
    std::atomic<uint64_t> frames[2];
    std::atomic<uint64_t> strike_at[2];
    std::atomic<unsigned> strike;
    std::atomic<bool> has_struck;
    std::atomic<bool> repairs_at_reconnect;
    std::atomic<bool> loses_confirmations;
    std::atomic<uint64_t> lost_confirmations;
    std::atomic<uint64_t> held;
  };

  [[nodiscard]] size_t port_of(Side side, size_t rail) const {
    return (side == Side::Far ? rails_ : 0) + rail;
  }
  void add_devices();
  void set_carrier(size_t port, bool is_up) const;
  void await_state(size_t port, const char* state) const;
  void pass_frames();
  void take(size_t port, std::string_view frame);
  void forward(size_t port, std::string_view frame, bool is_spared = false) const;

  size_t rails_;
  Subnets subnets_;
  int lock_;
  Shared* shared_;
  std::vector<int> taps_;
  std::deque<std::pair<size_t, std::string>> held_;
};

}  // namespace faults
