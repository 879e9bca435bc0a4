#pragma once

#include <array>

#include "util/async_thread.hpp"

namespace lazyverbs::rc {

// Decides which of an endpoint's Eps hold a queue pair. It paces those that connect, and at the
// limit asks the least recently used to give theirs up. It needs no device.
class ConnCache : Immovable {
 public:
  enum class State : uint8_t {
    WantsToConnect,
    WantsToAccept,
    // These hold a slot.
    Connecting,
    Accepting,
    Established,
    Closing,
    None,
  };

  class Client : public ListNode<> {
   public:
    // All are called on the async thread.
    virtual void on_slot_granted() noexcept = 0;
    // If it is established, it starts to leave. If it is connecting, it stops and queues again.
    virtual void evict() noexcept = 0;
    // Larger for later use. It may be asked only when there is need.
    virtual uint64_t last_use() noexcept = 0;
    virtual bool is_busy() noexcept = 0;
    // While it is connecting.
    virtual bool seems_unreachable() const noexcept = 0;
    // Whether its request goes before our own connects, if they have all the slots.
    virtual bool outranks_connects() const noexcept = 0;

   protected:
    ~Client() = default;

   private:
    friend class ConnCache;
    Clock::time_point since_;
    State slot_state_ = State::None;
  };

  // A limit of zero is none.
  ConnCache(const Executor& executor, size_t limit);

  // True if the client has its slot. Otherwise it waits in line for on_slot_granted().
  bool ask(Client& client, State want);
  // For Established, Closing and None.
  void note(Client& client, State state);
  // The device has refused the client a queue pair. True if others hold some: it then waits in line
  // for one of those.
  bool wait_for_others(Client& client);

  // The timer's callback.
  void serve(Clock::time_point now);

 private:
  struct Group {
    List<Client> members;
    size_t size = 0;
  };

  Group& group(State state) { return groups_[static_cast<size_t>(state)]; }
  size_t count(State state) const { return groups_[static_cast<size_t>(state)].size; }
  size_t slots_taken() const;
  size_t slots() const { return std::min(limit_, device_limit_); }
  size_t slots_for_connects() const;
  size_t connects_allowed(Clock::time_point now);
  bool anyone_waits() const;
  void move(Client& client, State state, Clock::time_point now);
  void fill_slots(Clock::time_point now);
  void free_slots(Clock::time_point now);
  Client* least_recently_used(Clock::time_point now);

  const size_t limit_;
  // What the device gave when it last refused. Others may give theirs back, so that is forgotten.
  size_t device_limit_ = SIZE_MAX;
  Clock::time_point device_limit_until_;
  std::array<Group, static_cast<size_t>(State::None)> groups_;
  bool connects_have_turn_ = false;
  Timer timer_;
};

}  // namespace lazyverbs::rc
