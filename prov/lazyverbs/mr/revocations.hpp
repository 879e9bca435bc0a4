#pragma once

#include "util/async_thread.hpp"
#include "util/list.hpp"

namespace lazyverbs {

// How a domain takes back the rkeys that its endpoints have given to peers. Everything here runs
// under the domain's lock.
class Revocations : Immovable {
 public:
  // A peer whose adapter takes longer to confirm one is taken for unreachable.
  static constexpr std::chrono::seconds kPatience{2};

  // An endpoint that answers look-ups.
  class Server : public ListNode<> {
   public:
    // Starts to empty the caches of the peers that have an rkey for this region.
    virtual void revoke(uint64_t handle) noexcept = 0;
    // Polls, so that their adapters' confirmations are seen.
    virtual void confirm_revocations() noexcept = 0;
    // Peers may now need answers while the application makes no call.
    virtual void on_lookups_expected() noexcept = 0;

   protected:
    ~Server() = default;
  };

  // It lives until one peer's adapter has confirmed.
  class Unconfirmed : public ListNode<> {
   public:
    explicit Unconfirmed(Revocations& all) { all.unconfirmed_.push_back(*this); }
    ~Unconfirmed() { unlink(); }

   private:
    friend class Revocations;
    const Clock::time_point deadline_ = Clock::now() + kPatience;
  };

  // The server unlinks itself.
  void add(Server& server) {
    servers_.push_back(server);
    if (expects_lookups_) server.on_lookups_expected();
  }

  void expect_lookups() {
    if (std::exchange(expects_lookups_, true)) return;
    for (Server& server : servers_) server.on_lookups_expected();
  }

  void revoke(uint64_t handle) noexcept {
    for (Server& server : servers_) server.revoke(handle);
  }

  // Makes progress. True once no peer within reach can begin to use a revoked rkey.
  bool are_confirmed() noexcept {
    if (!is_waiting()) return true;
    for (Server& server : servers_) server.confirm_revocations();
    return !is_waiting();
  }

  // Whether one out of reach still can.
  bool has_unconfirmed() const { return !unconfirmed_.empty(); }

 private:
  bool is_waiting() {
    return !unconfirmed_.empty() && Clock::now() < unconfirmed_.back().deadline_;
  }

  List<Server> servers_;
  List<Unconfirmed> unconfirmed_;
  bool expects_lookups_ = false;
};

}  // namespace lazyverbs
