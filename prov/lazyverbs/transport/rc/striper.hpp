#pragma once

#include "transport/rc/lane.hpp"
#include "transport/rc/rail_keys.hpp"
#include "transport/rc/replay_log.hpp"

namespace lazyverbs::rc {

struct StripedTransfer {
  ReplayLog::Access access{};
  Completion comp;
  bool is_write = false;
  bool uses_lanes = false;
  // The bytes that lanes have been given, and that they have moved.
  size_t assigned = 0;
  size_t moved = 0;
  // If it is to blame for the end of the session.
  int error = 0;
  int device_status = 0;
};

// Cuts a session's large transfers into slices, and gives each to a lane that is free. The ordered
// connection is one of those, and takes whatever the others cannot.
class Striper : Immovable {
 public:
  class Owner {
   public:
    // False if there is no room. Its end goes to on_done().
    virtual bool post_ordered(bool is_write, const ReplayLog::Access& access) = 0;
    // It asks the peer if need be.
    virtual RailKeys::Answer key_on(uint8_t remote_rail, RemoteMemory memory, size_t size) = 0;
    // The lanes beside the ordered connection, usable or not.
    virtual std::span<Lane* const> lanes_for_striping() = 0;
    virtual void report(Completion comp, int error, int device_status) = 0;

   protected:
    ~Owner() = default;
  };

  Striper(Rails& rails, Owner& owner) : rails_(rails), owner_(owner) {}

  bool is_idle() const { return transfers_.empty(); }
  bool wants_lanes() const { return lane_users_ != 0; }
  // False if there is no room. Call schedule() afterwards.
  bool add(bool is_write, const ReplayLog::Access& access, Completion comp);
  // Posts what can go. It reports nothing.
  void schedule();
  // For a lane whose slices must go another way. False until they all have.
  bool take_over(Lane& lane);

  // For the oldest slice of a lane, or with null, of the ordered connection.
  void on_done(Lane* lane, uint8_t local_rail);
  void on_refused(Lane* lane, int error, int device_status);
  // The ordered connection is on another path now.
  void forget_ordered_rate() { ordered_.forget_rate(); }
  // No adapter touches their memory any more.
  void fail_all(int error);

 private:
  // A lane that can reach both ends of a transfer, or soon will.
  struct Candidate {
    Lane* lane = nullptr;
    uint32_t local_key = 0;
    RailKeys::Answer remote{RailKeys::Answer::State::Known};
  };

  SliceQueue& slices_of(Lane* lane) { return lane != nullptr ? lane->slices() : ordered_; }
  size_t find_candidates(const StripedTransfer& transfer, std::span<Candidate> candidates);
  void assign(StripedTransfer& transfer, Clock::time_point now);
  bool post(const Candidate& candidate, const Slice& slice, Clock::time_point now);

  Rails& rails_;
  Owner& owner_;
  Ring<StripedTransfer, 16> transfers_;
  SliceQueue ordered_;
  // Of all transfers: the bytes that no lane has been given, and those that are not reported.
  size_t backlog_ = 0;
  size_t unreported_ = 0;
  size_t lane_users_ = 0;
};

}  // namespace lazyverbs::rc
