#pragma once

#include <memory>
#include <unordered_map>

#include "base/hash_index.hpp"
#include "base/pool.hpp"
#include "base/reactor.hpp"
#include "completion/reporter.hpp"
#include "protocol/operation.hpp"
#include "protocol/traffic.hpp"

namespace lazyverbs {

// Everything on its way out of an endpoint: it queues work that a channel cannot take yet, issues
// it in order as room appears, and ends it when a receipt or a reply comes or the peer is lost.
class Outbox : Immovable {
 public:
  class Host {
   public:
    // Gives the peer a channel.
    virtual void dial(Peer& peer) = 0;
    virtual bool catch_up() noexcept = 0;

   protected:
    ~Host() = default;
  };

  Outbox(const Executor& executor, Reporter& reporter, Host& host);

  Reporter& reporter() const { return reporter_; }
  Traffic& traffic() { return traffic_; }

  // The receipt for an application's operation. `flags` are the entry's, and FI_COMPLETION.
  Receipt receipt_for(void* context, uint64_t flags) const {
    if (reporter_.counts(flags)) return {context, flags | Receipt::kTracked};
    if ((flags & FI_COMPLETION) != 0) return {context, flags | Receipt::kTracked | Receipt::kPlain};
    return {context, context != nullptr ? flags | Receipt::kTracked : flags};
  }
  void complete(Receipt receipt) {
    reporter_.transmitted(receipt.context, receipt.unmarked_flags());
  }
  void report_failure(Peer& peer, Receipt receipt, int error, int device_status);

  // Gives up the peer's channel. What it had sent may be lost too, and the application is told so.
  void abort_for_memory(Peer& peer) noexcept;

  // Whether a new operation may go to the channel now, without overtaking another.
  static bool is_clear(Peer& peer) { return peer.is_ready() && peer.lane(Lane::Ordered).empty(); }
  // False if the caller should get -FI_EAGAIN rather than queue more.
  static bool takes_more(Peer& peer, bool copies);
  // Queues a new operation of the application's, connecting if need be.
  void submit(std::unique_ptr<Operation> operation);
  // Takes over an operation that a peer's packet began.
  void adopt(std::unique_ptr<Operation> operation);
  // For an operation at the head of the ordered lane, which then finishes.
  static void hand_over(Operation& from, std::unique_ptr<Operation> to);
  // Puts an operation in a lane, unless it is in one. It is issued at the next settle().
  void schedule(Operation& operation, Lane lane);
  void send_control(Peer& peer, const Preamble& preamble, IoSlice payload = {});
  // False if the peer has asked for more answers than the protocol lets it leave unread.
  static bool may_reply(const Peer& peer);
  // Sends a packet, and completes `receipt` when the peer answers, with the bytes for `result`.
  bool send_for_ack(Peer& peer, Bytes header, IoSlice payload, Receipt receipt,
                    const IoList& result = {});

  // The two halves of that, for a caller that posts the packet itself.
  bool may_await(const Peer& peer) const {
    return awaited_acks_.has_spare() && peer.awaited_bytes < kMaxAwaitedBytes;
  }
  IoList& await(Peer& peer, Receipt receipt) {
    AwaitedAck& awaited = awaited_acks_.take();
    awaited.receipt = receipt;
    awaited.result.assign(nullptr, 0);
    peer.awaited_acks.push_back(awaited);
    peer.awaited_bytes += kBytesPerAnswer;
    watch(peer);
    return awaited.result;
  }

  // Offers may wait long, so they pin only a share of what the process may lock.
  bool may_pin_for_offer() const { return pinned_for_offers_ < offer_pin_limit_; }
  void note_pinned_for_offer(ssize_t bytes) { pinned_for_offers_ += bytes; }

  // Bulk traffic is rationed, so that small messages never queue behind much of it.
  static bool has_bulk_room(const Peer& peer);
  // Posts `size` bytes of it through `post`, with a receipt that goes to `operation` if given.
  template <class Post>
  static bool post_bulk(Peer& peer, Operation* operation, size_t size, Post post);
  static Receipt receipt_to(Operation* operation, uint32_t load = 0) {
    return {operation, Receipt::kTracked | Receipt::kPrivate | uint64_t{load} << kLoadShift};
  }

  void on_receipt(Peer& peer, Receipt receipt, int error, int device_status) {
    if ((receipt.flags & Receipt::kPrivate) == 0 && error == 0) [[likely]] {
      complete(receipt);
    } else {
      on_unusual_receipt(peer, receipt, error, device_status);
    }
  }
  // These give false if the packet is malformed.
  bool on_reply(Peer& peer, Packet& packet);
  bool on_ack(Peer& peer, uint32_t count);
  bool on_result(Peer& peer, const Packet& packet);
  void on_ready(Peer& peer);
  void on_paused(Peer& peer);
  void on_lost(Peer& peer, int error) noexcept;
  // As on_lost, but what has not yet started is kept.
  void on_restarted(Peer& peer) noexcept;
  // With a listing of zero, the peer wants offers again.
  void on_throttle(Peer& peer, uint32_t listing);
  // The peer's channel has news, so its queued work may now go.
  void mark_stalled(Peer& peer);

  bool has_work() const { return !stalled_.empty(); }
  // Issues what can be issued.
  void settle() noexcept;
  // Probes the peer now and then, for as long as anything waits for it.
  void watch(Peer& peer) {
    if (!peer.in<Watched>().attached()) start_watching(peer);
  }

  // Ends an operation of which nothing has left yet, if there is one.
  void cancel(const void* context);
  // Whether closing would lose nothing that the application takes for sent.
  static bool is_flushed(Peer& peer);
  // For closing. The peer's channel must be gone.
  void discard(Peer& peer) noexcept;

 private:
  friend class Operation;
  static constexpr unsigned kLoadShift = 32;
  static constexpr size_t kMaxAwaitedBytes = size_t{2} << 20;
  static constexpr uint32_t kBytesPerAnswer = 128;

  static uint8_t load_of(size_t size);
  void update_express(Peer& peer) const;
  static void apply(Operation& operation, Operation::Step step);
  void on_unusual_receipt(Peer& peer, Receipt receipt, int error, int device_status) noexcept;
  void answer_oldest(Peer& peer, int error);
  // True if anything went.
  bool issue_lane(Peer& peer, List<Operation, InLane>& lane);
  void issue_all_lanes(Peer& peer);
  void arm_nudge();
  void on_nudge();
  void start_watching(Peer& peer);
  void on_watchdog();

  Reporter& reporter_;
  Traffic traffic_;
  Host& host_;
  // Peers that are ready, and have queued work that may be able to go.
  List<Peer, Stalled> stalled_;
  // Those that cost nothing until their channel has news. Those with only bulk data are in no list.
  List<Peer, Stalled> blocked_;
  HashIndex<Operation, Cancellable, &Operation::context> cancellable_;
  List<Peer, Watched> watched_;
  Pool<AwaitedAck> awaited_acks_;
  std::unordered_map<uint32_t, Operation*> named_;
  uint32_t last_id_ = 0;
  ssize_t pinned_for_offers_ = 0;
  const ssize_t offer_pin_limit_;

  // Queued work must leave even if the application makes no further call.
  Timer nudge_;
  Clock::duration nudge_delay_;
  bool nudge_armed_ = false;
  Timer watchdog_;
};

template <class Post>
bool Outbox::post_bulk(Peer& peer, Operation* operation, size_t size, Post post) {
  const uint8_t load = load_of(size);
  if (!has_bulk_room(peer) || !post(receipt_to(operation, load))) return false;
  peer.bulk_load += load;
  peer.transfers_have_turn = false;
  return true;
}

}  // namespace lazyverbs
