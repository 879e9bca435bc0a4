#pragma once

#include <memory>
#include <unordered_map>

#include "cq/reporter.hpp"
#include "rdm/request.hpp"
#include "rdm/traffic.hpp"
#include "util/async_thread.hpp"
#include "util/hash_index.hpp"
#include "util/pool.hpp"

namespace lazyverbs {

// Everything on its way out of an endpoint: it queues work that an Ep cannot take yet, issues
// it in order as room appears, and ends it when a completion or a reply comes or the peer is lost.
class Outbox : Immovable {
 public:
  class Host {
   public:
    // Gives the peer an Ep.
    virtual void connect(Peer& peer) = 0;
    virtual bool drain() noexcept = 0;

   protected:
    ~Host() = default;
  };

  Outbox(const Executor& executor, Reporter& reporter, Host& host);

  Reporter& reporter() const { return reporter_; }
  Traffic& traffic() { return traffic_; }

  // The completion for an application's request. `flags` are the entry's, and FI_COMPLETION.
  Completion completion_for(void* context, uint64_t flags) const {
    if (reporter_.counts(flags)) return {context, flags | Completion::kTracked};
    if ((flags & FI_COMPLETION) != 0)
      return {context, flags | Completion::kTracked | Completion::kPlain};
    return {context, context != nullptr ? flags | Completion::kTracked : flags};
  }
  void complete(Completion completion) {
    reporter_.transmitted(completion.context, completion.unmarked_flags());
  }
  void report_failure(Peer& peer, Completion completion, int error, int device_status);

  // Gives up the peer's Ep. What it had sent may be lost too, and the application is told so.
  void abort_for_memory(Peer& peer) noexcept;

  // Whether a new request may go to the Ep now, without overtaking another.
  static bool is_clear(Peer& peer) {
    return peer.is_ready() && peer.pending(Pending::Ordered).empty();
  }
  // False if the caller should get -FI_EAGAIN rather than queue more.
  static bool takes_more(Peer& peer, bool copies);
  // Queues a new request of the application's, connecting if need be.
  void submit(std::unique_ptr<Request> request);
  // Takes over a request that a peer's packet began.
  void adopt(std::unique_ptr<Request> request);
  // For a request at the head of the ordered queue, which then finishes.
  static void hand_over(Request& from, std::unique_ptr<Request> to);
  // Puts a request in a queue, unless it is in one. It is issued at the next progress_pending().
  void schedule(Request& request, Pending pending);
  void send_control(Peer& peer, const PackedHeader& header, IoSlice payload = {});
  // False if the peer has asked for more answers than the protocol lets it leave unread.
  static bool may_reply(const Peer& peer);
  // Sends a packet, and completes `completion` when the peer answers, with the bytes for `result`.
  bool send_for_ack(Peer& peer, Bytes header, IoSlice payload, Completion completion,
                    const IoVec& result = {});

  // The two halves of that, for a caller that posts the packet itself.
  bool may_await(const Peer& peer) const {
    return awaited_acks_.has_spare() && peer.awaited_bytes < kMaxAwaitedBytes;
  }
  IoVec& await(Peer& peer, Completion completion) {
    AwaitedAck& awaited = awaited_acks_.take();
    awaited.completion = completion;
    awaited.result.assign(nullptr, 0);
    peer.awaited_acks.push_back(awaited);
    peer.awaited_bytes += kBytesPerAnswer;
    watch(peer);
    return awaited.result;
  }

  // RTSs may wait long, so they pin only a share of what the process may lock.
  bool may_pin_for_rts() const { return pinned_for_rts_ < rts_pin_limit_; }
  void note_pinned_for_rts(ssize_t bytes) { pinned_for_rts_ += bytes; }

  // Bulk traffic is rationed, so that small messages never queue behind much of it.
  static bool has_bulk_room(const Peer& peer);
  // Posts `size` bytes of it through `post`, with a completion that goes to `request` if given.
  template <class Post>
  static bool post_bulk(Peer& peer, Request* request, size_t size, Post post);
  static Completion completion_to(Request* request, uint32_t load = 0) {
    return {request, Completion::kTracked | Completion::kPrivate | uint64_t{load} << kLoadShift};
  }

  void on_completion(Peer& peer, Completion completion, int error, int device_status) {
    if ((completion.flags & Completion::kPrivate) == 0 && error == 0) [[likely]] {
      complete(completion);
    } else {
      on_unusual_completion(peer, completion, error, device_status);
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
  // With a listing of zero, the peer wants RTSs again.
  void on_flow_control(Peer& peer, uint32_t listing);
  // The peer's Ep has news, so its queued work may now go.
  void mark_stalled(Peer& peer);

  bool has_work() const { return !stalled_.empty(); }
  // Issues what can be issued.
  void progress_pending() noexcept;
  // Probes the peer now and then, for as long as anything waits for it.
  void watch(Peer& peer) {
    if (!peer.in<Watched>().attached()) start_watching(peer);
  }

  // Ends a request of which nothing has left yet, if there is one.
  void cancel(const void* context);
  // Whether closing would lose nothing that the application takes for sent.
  static bool is_flushed(Peer& peer);
  // For closing. The peer's Ep must be gone.
  void discard(Peer& peer) noexcept;

 private:
  friend class Request;
  static constexpr unsigned kLoadShift = 32;
  static constexpr size_t kMaxAwaitedBytes = size_t{2} << 20;
  static constexpr uint32_t kBytesPerAnswer = 128;

  static uint8_t load_of(size_t size);
  void update_short(Peer& peer) const;
  static void apply(Request& request, Request::Step step);
  void on_unusual_completion(Peer& peer, Completion completion, int error,
                             int device_status) noexcept;
  void answer_oldest(Peer& peer, int error);
  // True if anything went.
  bool progress_queue(Peer& peer, List<Request, InPending>& pending);
  void progress_peer(Peer& peer);
  void arm_retry();
  void on_retry();
  void start_watching(Peer& peer);
  void on_keepalive();

  Reporter& reporter_;
  Traffic traffic_;
  Host& host_;
  // Peers that are ready, and have queued work that may be able to go.
  List<Peer, Stalled> stalled_;
  // Those that cost nothing until their Ep has news. Those with only bulk data are in no list.
  List<Peer, Stalled> blocked_;
  HashIndex<Request, Cancellable, &Request::context> cancellable_;
  List<Peer, Watched> watched_;
  Pool<AwaitedAck> awaited_acks_;
  std::unordered_map<uint32_t, Request*> named_;
  uint32_t last_id_ = 0;
  ssize_t pinned_for_rts_ = 0;
  const ssize_t rts_pin_limit_;

  // Queued work must leave even if the application makes no further call.
  Timer retry_timer_;
  Clock::duration retry_delay_;
  bool is_retry_armed_ = false;
  Timer keepalive_timer_;
};

template <class Post>
bool Outbox::post_bulk(Peer& peer, Request* request, size_t size, Post post) {
  const uint8_t load = load_of(size);
  if (!has_bulk_room(peer) || !post(completion_to(request, load))) return false;
  peer.bulk_load += load;
  peer.transfers_have_turn = false;
  return true;
}

}  // namespace lazyverbs
