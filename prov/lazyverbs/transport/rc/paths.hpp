#pragma once

#include <array>
#include <span>
#include <vector>

#include "transport/rc/handshake.hpp"
#include "transport/rc/session_msg.hpp"
#include "util/async_thread.hpp"
#include "util/settings.hpp"

namespace lazyverbs::rc {

// The pairs of rails by which one peer can be reached, and which of them have failed. It needs no
// device.
class Paths {
 public:
  using Addresses = std::array<RailAddress, kMaxRails>;
  // A bit for each of our rails.
  using RailSet = unsigned;

  // No two have a rail in common, at either side.
  struct Disjoint {
    std::array<Path, kMaxRails> paths{};
    size_t count = 0;

    std::span<const Path> all() const { return {paths.data(), count}; }
  };

  // `own` outlives it.
  explicit Paths(const Addresses& own) : own_(own) {}

  const Addresses& remote() const { return remote_; }
  void set_remote(const Addresses& remote) { remote_ = remote; }
  // Two rails are a path if they share a subnet. Those that share none with any of the other side's
  // are taken to be routed.
  bool exists(Path path) const;
  size_t count() const;

  // The best while nothing is broken.
  Path preferred() const;
  // For the next attempt: `current` unless that has failed, and else each other in turn, beginning
  // with those that have nothing in common with a failure.
  Path choose(Path current, RailSet up, Clock::time_point now) const;
  // Those over which to stripe, beside `ordered`.
  Disjoint beside(Path ordered) const;

  // Without memory, it is forgotten.
  void note_failure(Path path, Clock::time_point now) noexcept;
  void note_working(Path path);
  bool has_failed(Path path) const;
  // The probes in a row by which a failed path proves itself. One that flaps needs ever more.
  unsigned probes_needed(Path path) const;

 private:
  struct Failure {
    Path path;
    Clock::time_point time;
    unsigned in_a_row = 0;
    bool is_repaired = false;
  };

  // The lower rails first, and of those the pairs with the same number.
  template <class Visit>
  void for_each(Visit visit) const;
  const Failure* failure_of(Path path) const;

  const Addresses& own_;
  Addresses remote_{};
  std::vector<Failure> failures_;
};

}  // namespace lazyverbs::rc
