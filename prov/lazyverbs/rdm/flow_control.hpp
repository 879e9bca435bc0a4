// The receiver's half of flow control. docs/wire-protocol.md explains the exchange.
//
// A throttled peer withholds its messages and only lists them. We keep nothing of a listed message
// that no receive takes, and ask for the list again when there are new receives.
#pragma once

#include <array>
#include <optional>
#include <unordered_map>
#include <vector>

#include "rdm/sender.hpp"
#include "rdm/unexpected_msgs.hpp"

namespace lazyverbs {

// A message that its sender withholds.
struct Listed {
  Arrival arrival;
  uint32_t sender_id;
};

class FlowControl : Immovable {
 public:
  FlowControl(Sender& sender, const UnexpectedMsgs& unexpected, const Matcher& tagged,
              const Matcher& untagged);

  // Before holding one more of the peer's messages.
  void throttle_if_full(Peer& peer) {
    // Early, to leave room for what is already on its way.
    if (unexpected_.bytes() >= limit_ - limit_ / 8) [[unlikely]]
      throttle(peer);
  }
  // After letting one go.
  void resume_if_drained(Peer& peer) noexcept {
    if (!throttled_.empty()) [[unlikely]]
      resume_some(peer);
  }
  // It has more here than a peer that keeps to the protocol can, whatever the others do.
  bool floods(const Peer& peer) const { return peer.unexpected_bytes > flood_limit_; }
  void on_lost(Peer& peer) noexcept { forget(peer); }

  template <class Visit>
  void for_each_peer(Visit visit) const {
    for (const auto& [source, state] : throttled_) visit(&state.peer);
  }

  // The newest receive that may take a listed message, by its sequence: a later one might fit a
  // message that was passed over. Nothing if that listing is out of date.
  std::optional<uint64_t> newest_receive_for(const Listed& message, uint32_t listing);
  // For each message of the current listing.
  void on_listed(const Listed& message, bool is_taken, bool is_last);

  // Whether on_posted() needs to hear of new receives.
  bool has_passed_over() const { return !up_to_date_.empty(); }
  void on_posted(const Pattern& pattern) noexcept;

  // The withheld message that a peek finds, if one is known. A later listing may find one.
  std::optional<Listed> peek(const Pattern& pattern);
  // We now hold that message as an RTS, so its sender must not list it again.
  void on_claimed(const Listed& message) noexcept;

 private:
  struct Peek {
    Pattern pattern;
    // It has been compared with all that this listing has passed over.
    bool is_current = false;
    std::optional<Listed> found{};
  };
  // Listed while it has had messages passed over, and no receive has come since.
  struct Throttled : ListNode<> {
    explicit Throttled(Peer& sender) : peer(sender) {}
    ~Throttled() { detach(); }
    bool may_start_over() const;
    void forget_found(const Listed& message);

    Peer& peer;
    uint32_t listing = 0;
    // The newest untagged and tagged receives when a message was first passed over.
    std::optional<std::array<uint64_t, 2>> newest;
    // The sender has listed all that it has.
    bool is_at_end = false;
    // The messages of this listing so far, and the listings in a row that were cut short.
    uint32_t listed = 0;
    uint32_t cut_short = 0;
    std::vector<Peek> peeks;
  };

  Throttled* find(const Peer* peer);
  void forget(const Peer& peer) noexcept;
  void throttle(Peer& peer);
  void resume_some(Peer& peer) noexcept;
  void resume(Peer& peer);
  void start_listing(Throttled& state) noexcept;
  void list_again(Throttled& state) noexcept;
  std::optional<Listed> peek(Throttled& state, const Pattern& pattern);

  Sender& sender_;
  const UnexpectedMsgs& unexpected_;
  const Matcher& tagged_;
  const Matcher& untagged_;
  const size_t limit_;
  const size_t flood_limit_;
  uint32_t listings_ = 0;
  List<Throttled> up_to_date_;
  // By Peer::source, which the contexts of one endpoint share.
  std::unordered_multimap<const Peer*, Throttled> throttled_;
};

}  // namespace lazyverbs
