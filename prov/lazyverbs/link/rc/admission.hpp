#pragma once

#include <array>
#include <optional>

#include "base/reactor.hpp"

namespace lazyverbs::rc {

// Decides which of an endpoint's channels hold a queue pair. It paces those that dial, and at the
// limit asks the least recently used to give theirs up. It needs no device.
class Admission : Immovable {
 public:
  enum class Standing : uint8_t {
    WantsToDial,
    WantsToAccept,
    // These hold a seat.
    Dialing,
    Accepting,
    Settled,
    Leaving,
    None,
  };

  class Tenant : public ListNode<> {
   public:
    // All are called on the service thread.
    virtual void on_seated() noexcept = 0;
    // If it is settled, it starts to leave. If it is dialling, it stops and queues again.
    virtual void vacate() noexcept = 0;
    // Larger for later use. It may be asked only when there is need.
    virtual uint64_t last_use() noexcept = 0;
    virtual bool is_busy() noexcept = 0;
    // While it is dialling.
    virtual bool seems_unreachable() const noexcept = 0;
    // Whether its request goes before our own dials, if they have all the seats.
    virtual bool outranks_dials() const noexcept = 0;

   protected:
    ~Tenant() = default;

   private:
    friend class Admission;
    Clock::time_point since_;
    Standing standing_ = Standing::None;
  };

  // A limit of zero is none.
  Admission(const Executor& executor, size_t limit);

  // True if the tenant has its seat. Otherwise it waits in line for on_seated().
  bool ask(Tenant& tenant, Standing want);
  // For Settled, Leaving and None.
  void note(Tenant& tenant, Standing standing);
  // The device has refused the tenant a queue pair. True if others hold some: it then waits in line
  // for one of those.
  bool wait_for_others(Tenant& tenant);

  // The timer's callback.
  void serve(Clock::time_point now);

 private:
  struct Group {
    List<Tenant> members;
    size_t size = 0;
  };

  Group& group(Standing standing) { return groups_[static_cast<size_t>(standing)]; }
  size_t count(Standing standing) const { return groups_[static_cast<size_t>(standing)].size; }
  size_t seats_taken() const;
  size_t seats() const { return std::min(limit_, device_limit_); }
  size_t seats_for_dials() const;
  size_t dials_allowed(Clock::time_point now);
  bool anyone_waits() const;
  void move(Tenant& tenant, Standing standing, Clock::time_point now);
  void fill_seats(Clock::time_point now);
  void free_seats(Clock::time_point now);
  Tenant* least_recently_used(Clock::time_point now);

  const size_t limit_;
  // What the device gave when it last refused. Others may give theirs back, so that is forgotten.
  size_t device_limit_ = SIZE_MAX;
  Clock::time_point device_limit_until_;
  std::array<Group, static_cast<size_t>(Standing::None)> groups_;
  bool dials_have_turn_ = false;
  Timer timer_;
};

}  // namespace lazyverbs::rc
