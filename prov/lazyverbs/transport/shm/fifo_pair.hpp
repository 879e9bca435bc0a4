#pragma once

#include <unistd.h>
#include <deque>
#include <new>
#include <vector>

#include "transport/iface.hpp"
#include "transport/shm/doorbell.hpp"
#include "transport/shm/segment.hpp"
#include "util/list.hpp"
#include "util/liveness_word.hpp"
#include "util/pool.hpp"

namespace lazyverbs::shm {

class Poller;

// List tags.
struct OnBit;
struct WithCompletions;

// The body of a request.
struct Access {
  RemoteMemory target;
  uint64_t size;
  // For a Fetch: where the initiator has the bytes.
  uint64_t source;
};

// The traffic of one connection: packets, and reads and writes of regions. The target's own CPU
// checks and serves those, in order with the packets. fifo_pair_rma.cpp has that part,
// fifo_pair_cma.cpp the copies across processes, and fifo_pair_fallback.cpp what takes their place.
//
// The posting calls give false if there is no room, or if the FIFO pair has failed.
class alignas(kCacheLine) FifoPair final : public Cma,
                                           public ShortQueue,
                                           public ListNode<OnBit>,
                                           public ListNode<WithCompletions> {
 public:
  static constexpr TransportId kTransport = FI_LAZYVERBS_LINK_SHM;
  static constexpr size_t kMaxShort = kMinPacketHeader + kMaxPacketPayload;
  static constexpr size_t kMaxSmall = kOneLine;
  static constexpr bool kCompletesAtOnce = true;
  static constexpr bool kNeedsRkeys = false;
  static constexpr bool kBatches = false;
  static constexpr int kBatch = 16;

  class Owner {
   public:
    // Nothing more can be posted. With `discard`, nothing more is to be read either.
    virtual void on_broken(int error, bool discard) noexcept = 0;
    // The FIFO pair waits for the peer to read. `is_absent` says that it will not unless woken.
    virtual void on_waiting(bool is_absent) noexcept = 0;

   protected:
    ~Owner() = default;
  };

  // Something posted whose completion is still to be delivered.
  struct Pending {
    enum class Step : uint8_t {
      Done,
      Refused,
      Writing,
      WritingByKey,
      Reading,
      Checking,
      Queued,
      Copying,
      Rechecking,
      Faulted
    };
    Completion comp;
    Step step = Step::Done;
    // Whether `source` counts against kMaxCmaBytes.
    bool is_cma_packet = false;
    // What the peer is to copy from us.
    AddressRange source{};
    MutableBytes into{};
    RemoteMemory from{};
    Pending* next = nullptr;
    Pending* next_asked = nullptr;

    bool has_ended() const { return step <= Step::Refused; }
  };

  struct Parts {
    Segment segment;
    Doorbell peer_doorbell;
    PeerLiveness peer_liveness;
    unsigned own_bit;
    unsigned peer_bit;
    pid_t peer_process;
  };

  FifoPair(Poller& poller, Owner& owner, Route& route, Parts parts);
  ~FifoPair();

  // Call it once the peer has mapped the segment. Posting is possible from then on.
  void open();
  // Tells the peer that we have let go of all that it could read with CMA.
  void close();

  // The short path: one record, which is complete as soon as it is published.
  [[gnu::always_inline]] bool has_short_room(size_t size, bool /*tracked*/) const {
    return writer_.fits(size) && is_short_ && !peer_is_gone();
  }
  template <class Pack>
  [[gnu::always_inline]] int send_short(size_t size, Completion /*comp*/, Pack pack) {
    std::byte* const body = writer_.body();
    pack(body);
    publish(body, size, RecordKind::Packet);
    if (size > kOneLine) prepare_next_reply(span_of(size));
    return 0;
  }

  bool has_put_room(size_t size) const {
    return writer_.fits(sizeof(Access) + size) && is_open_ && has_pending_room() &&
           pool_.has_spare() && backlog_.empty() && !peer_is_deferring() && !peer_is_gone();
  }
  [[gnu::always_inline]] int put_short(Bytes from, RemoteMemory to, Completion comp,
                                       RecordKind kind = RecordKind::Write) {
    using enum Pending::Step;
    asked_.push_back(take_pending(comp, kind == RecordKind::Write ? Writing : WritingByKey));
    std::byte* const body = writer_.body();
    new (body) Access{to, from.size(), 0};
    copy_bytes(body + sizeof(Access), from.data(), from.size());
    publish(body, sizeof(Access) + from.size(), kind);
    wait_for_peer();
    return 0;
  }
  [[gnu::always_inline]] void put_short_by_key(Bytes from, RemoteMemory to, Completion comp) {
    put_short(from, to, comp, RecordKind::KeyedWrite);
  }

  [[nodiscard]] bool send(Bytes header, IoSlice payload, Completion comp);
  // As a request, so that a peer which does not answer it is woken.
  [[nodiscard]] bool send_solicited(Bytes header, IoSlice payload) {
    return request(RecordKind::ServedPacket, header, payload,
                   {.comp = {}, .step = Pending::Step::Writing});
  }
  // With `direct`, the bytes are copied across processes; without, they go through the ring.
  [[nodiscard]] bool get(MutableBytes into, bool direct, RemoteMemory from, Completion comp);
  [[nodiscard]] bool put(IoSlice from, bool direct, RemoteMemory to, Completion comp);
  [[nodiscard]] bool get_exposed(MutableBytes into, uint64_t address, Completion comp);

  bool suits_cma(size_t size) const override;
  bool peer_can_cma() const { return peer_ctl_.can_cma.load(std::memory_order_relaxed) != 0; }
  bool send_cma(Bytes packet, Bytes payload, Completion comp) override;
  int read_cma(uint64_t address, MutableBytes into) override;
  void request_copy(uint64_t address, size_t size) override { begin_copy({address, size}); }
  bool is_reading() const { return checking_ != 0; }

  bool can_cma() const { return can_cma_; }

  // As Ep::flush(). A packet is at the peer once it is in the ring.
  bool flush(FlushMark& mark) const {
    if (!mark) mark = pending_taken_;
    return backlog_.empty() &&
           (pending_.empty() || static_cast<int32_t>(pending_dropped_ - *mark) >= 0);
  }
  bool is_waiting() const;
  bool is_copying() const { return copies_ && !copies_->transfers.empty(); }
  // It changes whenever the peer reads or answers.
  uint64_t peer_activity() const {
    return peer_ctl_.read.load() + answers_ + (copies_ ? copies_->answers : 0);
  }

  // Handles a batch of records. True if there may be more.
  template <class Events>
  bool read_records(Events& events);
  // A doorbell may also mean that the peer has made room, or that we have more to copy.
  void on_doorbell() {
    if (wants_room_) [[unlikely]]
      look_for_room();
    if (queued_reads_ != 0) [[unlikely]]
      continue_reading();
  }
  // For Ep::notify_on_progress().
  void notify_on_progress() { wants_progress_ = true; }
  void stop_reading() { reader_.stop(); }
  void deliver_completions(IfaceEvents& events);
  // After close() and the last drain: ends all that is still pending.
  void fail_pending(IfaceEvents& events, int error);

  unsigned own_bit() const { return own_bit_; }
  const RingReader& reader() const { return reader_; }
  FifoCtl& own_ctl() const { return segment_.own_ctl(); }
  bool peer_has_refused() const { return peer_ctl_.refused.load() != 0; }

 private:
  // As the depth of a send queue.
  static constexpr size_t kMaxPending = 128;
  // This bounds what is on its way when the peer throttles us.
  static constexpr size_t kMaxCmaBytes = size_t{1} << 20;

  // The target of an RMA write may watch its last byte, so only messages are copied by both sides.
  enum class Copier : uint8_t { Reader, Both };
  struct CopiedRecord {
    RecordKind kind;
    std::vector<std::byte> body;
  };
  // The bytes of a read of ours, of the peer's Fetch, or else of its EagerCma.
  struct Copy {
    uint64_t address;
    size_t size;
    Pending* read = nullptr;
    // If the bytes are in a region.
    std::optional<uint64_t> key{};
    std::optional<RemoteMemory> fetched_to{};
    size_t asked = 0;
    size_t arrived = 0;
    bool has_gaps = false;
  };
  struct Copies {
    std::deque<Copy> transfers;
    size_t unanswered = 0;
    uint64_t answers = 0;
    std::deque<CopiedRecord> deferred;
    size_t deferred_bytes = 0;
  };

  [[gnu::always_inline]] bool peer_is_gone() const {
    return peer_ctl_.closed.load(std::memory_order_relaxed) != 0 || peer_liveness_.has_stopped();
  }
  bool peer_is_deferring() const {
    return peer_ctl_.deferring.load(std::memory_order_relaxed) != 0;
  }
  bool has_pending_room() const { return pending_taken_ - pending_dropped_ < kMaxPending; }
  // The pool must have a spare record. A read's fields are left as they were.
  [[gnu::always_inline]] Pending& take_pending(Completion comp, Pending::Step step) {
    Pending& pending = pool_.take();
    pending.comp = comp;
    pending.step = step;
    pending.is_cma_packet = false;
    pending.source = {};
    pending_.push_back(pending);
    ++pending_taken_;
    is_short_ = false;
    return pending;
  }
  [[gnu::always_inline]] void publish(std::byte* body, size_t size, RecordKind kind) {
    writer_.publish(body, kind, size);
    if (peer_ctl_.polling.load(std::memory_order_relaxed) == 0) ring_peer();
  }
  [[gnu::noinline]] void ring_peer() const noexcept;
  [[gnu::noinline]] void prepare_next_reply(size_t span) noexcept;
  bool may_post();
  bool may_put(size_t size);
  bool make_room(size_t size);
  void wait_for_peer();
  void put_record(RecordKind kind, Bytes header, IoSlice payload);
  void put_or_backlog(RecordKind kind, Bytes body);
  void send_backlog();
  void look_for_room();
  void report_progress() noexcept;
  Pending& add_pending(const Pending& contents);
  void drop_oldest_pending();
  void note_completions();
  void release_room();
  void refuse_record();

  void start_cma();
  void stop_cma(int error);
  void continue_reading() noexcept;
  int try_cma(uint64_t address, MutableBytes into, Copier copier);
  int copy_together(uint64_t address, MutableBytes into);
  bool may_offer();
  void on_copy_offered();
  bool has_given(AddressRange range) const;
  int on_cma_failed(int error, size_t size);

  bool request(RecordKind kind, Bytes header, IoSlice bytes, const Pending& pending);
  void on_other_record(RecordWord word) noexcept;
  // Those that give a bool give false if the peer broke the protocol.
  bool on_record(RecordKind kind, Bytes body);
  template <RecordKind Kind>
  bool on_write(Bytes body);
  bool on_refused();
  bool on_request(RecordKind kind, Bytes body);
  void on_fetch(const Access& access, MutableBytes target);
  void refuse_request();
  void on_served_packet(Bytes packet);
  bool on_served(uint32_t count);
  bool on_answer(const Bytes* contents);
  void check_region_again(Pending& read, bool is_whole);
  void answer_served() noexcept;
  void give_up_for_memory() noexcept;

  bool is_deferring() const { return packet_bound_ == 0; }
  void begin_copy(const Copy& transfer) noexcept;
  void request_copies();
  bool on_copy_request(RecordKind kind, Bytes body);
  bool on_copy_data(Bytes bytes);
  bool defer(RecordKind kind, Bytes body);
  bool stop_deferring();

  RingWriter writer_;
  // Open, and with no completion that a new one would overtake.
  bool is_short_ = false;
  bool is_open_ = false;
  bool can_cma_ = false;
  bool could_cma_ = false;
  // Whether we take the peer's offers to write, and make our own.
  bool can_write_ = false;
  bool can_offer_ = false;
  bool wants_room_ = false;
  bool wants_progress_ = false;
  FifoCtl& peer_ctl_;
  PeerLiveness peer_liveness_;
  RingReader reader_;
  // A packet below this size goes straight to the transport's user.
  size_t packet_bound_ = kMaxPacket + 1;
  // The reader's position at which the peer is next told of it.
  uint64_t release_at_;
  // The reader's and the writer's position after our last reply of several lines.
  uint64_t replied_at_ = 0;
  uint64_t reply_end_ = 0;
  // What send() has put in the ring since the last completion.
  size_t sent_span_ = 0;
  // Requests that we have served and not yet answered.
  uint32_t served_ = 0;
  Route& route_;

  Poller& poller_;
  Owner& owner_;
  Segment segment_;
  Doorbell peer_doorbell_;
  const unsigned own_bit_;
  const unsigned peer_bit_;
  const pid_t peer_process_;
  const pid_t own_process_ = getpid();

  Pool<Pending>& pool_;
  Fifo<Pending> pending_;
  uint32_t pending_taken_ = 0;
  uint32_t pending_dropped_ = 0;
  // Those with a request out, in the order of the requests.
  Fifo<Pending, &Pending::next_asked> asked_;
  size_t queued_reads_ = 0;
  SharedCopy shared_copy_;
  // Records of our own that found no room.
  std::deque<CopiedRecord> backlog_;
  std::unique_ptr<Copies> copies_;
  // Reads whose bytes are still to be copied from the peer.
  size_t checking_ = 0;
  size_t cma_bytes_ = 0;
  uint64_t answers_ = 0;
  uint64_t requests_seen_ = 0;
};

template <class Events>
[[gnu::always_inline]] inline bool FifoPair::read_records(Events& events) {
  // A reply often follows, and taking its line lasts about as long as getting to it. Behind a
  // longer
  // record, the peer's polling would take the line back first.
  constexpr size_t kSoonAnswered = kOneLine + 2 * kLine;
  const size_t first_size = reader_.peek().size();
  if (first_size > kOneLine) reader_.prefetch(first_size);
  if (first_size <= kSoonAnswered) writer_.prepare();
  int left = kBatch;
  for (RecordWord word = reader_.peek(); reader_.begins_record(word); word = reader_.peek()) {
    if (word.packet_size() < packet_bound_) [[likely]] {
      events.on_packet(route_, reader_.take(word.packet_size()));
    } else {
      on_other_record(word);
    }
    // A writer that is ahead of us needs the room now, not after the batch.
    if (reader_.has_passed(release_at_)) [[unlikely]]
      release_room();
    if (--left == 0) break;
  }
  if (served_ != 0) [[unlikely]]
    answer_served();
  if (wants_progress_) [[unlikely]]
    report_progress();
  return left == 0;
}

}  // namespace lazyverbs::shm
