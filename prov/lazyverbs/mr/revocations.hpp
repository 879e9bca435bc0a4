#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "util/async_thread.hpp"
#include "util/list.hpp"

namespace lazyverbs {

// How a domain takes back the rkeys that its workers have given to peers. It takes no worker's
// lock, so it is safe from any thread and under any lock.
class Revocations : Immovable {
 public:
  // A peer whose adapter takes longer to confirm one is taken for unreachable.
  static constexpr std::chrono::seconds kPatience{2};

  // A worker that answers look-ups. These are called under its lock.
  class Owner {
   public:
    // Starts to empty the caches of the peers that have an rkey for this region, or for any.
    virtual void revoke(std::optional<uint64_t> handle) noexcept = 0;
    // Polls, so that their adapters' confirmations are seen.
    virtual void confirm_revocations() noexcept = 0;
    // Peers may now need answers while the application makes no call.
    virtual void on_lookups_expected() noexcept = 0;

   protected:
    ~Owner() = default;
  };

  class Server;

  // It lives until one peer's adapter has confirmed. It is made within Owner::revoke().
  class Unconfirmed : public ListNode<> {
   public:
    explicit Unconfirmed(Server& server);
    ~Unconfirmed();

   private:
    friend class Revocations;

    Server& server_;
    const Clock::time_point asked_at_;
  };

  // One worker's side. It needs that worker's lock.
  class Server : public ListNode<> {
   public:
    Server(Revocations& all, const Executor& executor, Owner& owner);
    ~Server();

    // Call it before giving out an rkey.
    void note_lookup() { has_served_.store(true, std::memory_order_relaxed); }
    void revoke(uint64_t handle) noexcept;

   private:
    friend class Revocations;

    void take_orders() noexcept;
    void on_timer() noexcept;

    Revocations& all_;
    Owner& owner_;
    std::atomic<bool> has_served_ = false;
    bool expects_lookups_ = false;
    // When the revocation that it is now starting was asked for.
    Clock::time_point asked_at_;
    // These are under the mutex. Without the memory to list a handle, it revokes all.
    std::vector<uint64_t> orders_;
    bool revokes_all_ = false;
    std::optional<Clock::time_point> ordered_at_;
    Timer timer_;
  };

  void expect_lookups();
  // Has the async thread start it in each worker. Gives a time for state_at().
  Clock::time_point revoke_soon(uint64_t handle) noexcept;

  enum class State : uint8_t {
    Pending,
    // A worker has not even begun, since its lock has been held for all that time.
    Blocked,
    // No peer within reach can begin to use a revoked rkey, but one out of reach still can.
    Overdue,
    Confirmed,
  };
  // Of the revocations that were asked for until then. It also has their workers poll.
  State state_at(Clock::time_point time) noexcept;

 private:
  std::mutex mutex_;
  List<Server> servers_;
  List<Unconfirmed> unconfirmed_;
  std::atomic<bool> expects_lookups_ = false;
};

}  // namespace lazyverbs
