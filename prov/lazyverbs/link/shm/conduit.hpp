#pragma once

#include <deque>
#include <vector>

#include "base/list.hpp"
#include "link/shm/bell.hpp"
#include "link/shm/pulse.hpp"
#include "link/shm/segment.hpp"
#include "memory/region.hpp"

namespace lazyverbs::shm {

class Switchboard;

// List tags.
struct OnBit;
struct WithReceipts;

// The body of a request.
struct Access {
  RemoteMemory target;
  uint64_t size;
  // For a Fetch: where the initiator has the bytes.
  uint64_t source;
};

// The traffic of one connection: packets, and reads and writes of regions. The target's own CPU
// checks and serves those, in order with the packets. conduit_requests.cpp has that part, and
// conduit_borrowing.cpp what happens when a copy across processes fails.
//
// The posting calls give false if there is no room, or if the conduit has failed.
class Conduit : public ListNode<OnBit>, public ListNode<WithReceipts> {
 public:
  static constexpr int kBatch = 16;

  class Owner {
   public:
    // Nothing more can be posted. With `discard`, nothing more is to be read either.
    virtual void on_broken(int error, bool discard) noexcept = 0;
    // The conduit waits for the peer to read. `is_absent` says that it will not unless woken.
    virtual void on_waiting(bool is_absent) noexcept = 0;

   protected:
    ~Owner() = default;
  };

  struct Parts {
    Segment segment;
    Bell peer_bell;
    PeerPulse peer_pulse;
    unsigned own_bit;
    unsigned peer_bit;
    pid_t peer_process;
  };

  Conduit(Switchboard& board, Owner& owner, Route& route, const RegionTable& regions, Parts parts);
  ~Conduit();

  // Call it once the peer has mapped the segment. Posting is possible from then on.
  void open();
  // Tells the peer that we have let go of all that it could pull.
  void close();

  // The fast path: a packet that is complete as soon as it is published.
  bool has_express_room(size_t size) const {
    return writer_.fits(size) && is_express_ && !peer_is_gone();
  }
  std::byte* body() const { return writer_.body(); }
  [[gnu::always_inline]] void publish(std::byte* body, size_t size,
                                      RecordKind kind = RecordKind::Packet) {
    writer_.publish(body, kind, size);
    if (peer_post_.polling.load(std::memory_order_relaxed) == 0) ring_peer();
  }

  [[nodiscard]] bool send(Bytes header, IoSlice payload, Receipt receipt);
  [[nodiscard]] bool lend(Bytes packet, Bytes lent, Receipt receipt);
  // With `direct`, the bytes are pulled across; without, they go through the ring.
  [[nodiscard]] bool read(MutableBytes into, bool direct, RemoteMemory from, Receipt receipt);
  [[nodiscard]] bool write(IoSlice from, bool direct, RemoteMemory to, Receipt receipt);
  // -FI_EPERM if the bytes must be borrowed instead. With any other error, the conduit has failed.
  [[nodiscard]] int pull_from_peer(uint64_t address, MutableBytes into);
  // For the Loan in hand.
  void borrow_slowly(uint64_t address, size_t size) {
    begin_borrowing({.from = {address, 0}, .size = size});
  }
  bool is_reading() const { return checking_ != 0; }

  bool can_pull() const { return can_pull_; }
  bool peer_can_pull() const { return peer_post_.can_pull.load(std::memory_order_relaxed) != 0; }

  // Whether the peer has all that was posted. A packet is there once it is in the ring.
  bool is_flushed() const { return pending_.empty() && backlog_.empty(); }
  bool is_waiting() const;
  bool is_borrowing() const { return borrowing_ && !borrowing_->transfers.empty(); }
  // It changes whenever the peer reads or answers.
  uint64_t peer_activity() const {
    return peer_post_.read.load() + answers_ + (borrowing_ ? borrowing_->answers : 0);
  }

  // Handles a batch of records. True if there may be more.
  template <class Events>
  bool drain(Events& events);
  // A bell may also mean that the peer has made room.
  void on_bell() {
    if (wants_room_) [[unlikely]] {
      look_for_room();
    }
  }
  // For Channel::request_news().
  void request_news() { wants_news_ = true; }
  void stop_reading() { reader_.stop(); }
  void deliver_receipts(LinkEvents& events);
  // After close() and the last drain: ends all that is still pending.
  void fail_pending(LinkEvents& events, int error);

  unsigned own_bit() const { return own_bit_; }
  const RingReader& reader() const { return reader_; }
  Post& own_post() const { return segment_.own_post(); }
  bool peer_has_refused() const { return peer_post_.refused.load() != 0; }

 private:
  // As the depth of a send queue.
  static constexpr size_t kMaxPending = 128;
  // This bounds what is on its way when the peer throttles us.
  static constexpr size_t kMaxLent = size_t{1} << 20;

  // Something posted whose receipt is still to be delivered.
  struct Pending {
    enum class Step : uint8_t { Done, Writing, Reading, Checking, Copying, Rechecking, Faulted };
    Receipt receipt;
    Step step = Step::Done;
    MutableBytes into{};
    RemoteMemory from{};
    // What the peer is to copy from us, and whether that counts as lent.
    AddressRange source{};
    bool is_loan = false;
  };
  struct CopiedRecord {
    RecordKind kind;
    std::vector<std::byte> body;
  };
  // The bytes of a read of ours, of the peer's Fetch, or else of its Loan.
  struct Borrowed {
    RemoteMemory from;
    size_t size;
    Pending* read = nullptr;
    std::optional<RemoteMemory> fetched_to{};
    size_t asked = 0;
    size_t arrived = 0;
    bool has_gaps = false;
  };
  struct Borrowing {
    std::deque<Borrowed> transfers;
    size_t unanswered = 0;
    uint64_t answers = 0;
    std::deque<CopiedRecord> deferred;
    size_t deferred_bytes = 0;
  };

  bool peer_is_gone() const {
    return peer_post_.closed.load(std::memory_order_relaxed) != 0 || peer_pulse_.has_stopped();
  }
  [[gnu::noinline]] void ring_peer() const noexcept;
  bool may_post();
  bool may_put(size_t size);
  bool make_room(size_t size);
  void wait_for_peer();
  void put(RecordKind kind, Bytes header, IoSlice payload);
  void put_or_backlog(RecordKind kind, Bytes body);
  void send_backlog();
  void look_for_room();
  void give_news() noexcept;
  void add_pending(const Pending& pending);
  void note_receipts();
  void release_room();
  void refuse_record();

  bool request(RecordKind kind, Bytes header, IoSlice bytes, const Pending& pending);
  void stop_pulling(int error);
  int try_pull(uint64_t address, MutableBytes into);
  void on_pull_failed(int error, size_t size);
  void on_other_record(RecordWord word) noexcept;
  // Those that give a bool give false if the peer broke the protocol.
  bool on_record(RecordKind kind, Bytes body);
  bool on_request(RecordKind kind, Bytes body);
  void on_fetch(const Access& access, std::byte* target);
  void refuse_request();
  void on_loan(Bytes packet);
  bool on_answer(const Bytes* contents);
  void on_read_copied(Pending& read, bool is_whole);
  void answer_served() noexcept;
  void give_up_for_memory() noexcept;

  bool is_deferring() const { return packet_bound_ == 0; }
  void begin_borrowing(const Borrowed& transfer) noexcept;
  void ask_for_borrowed();
  bool on_borrow(Bytes body);
  bool on_borrowed(Bytes bytes);
  bool defer(RecordKind kind, Bytes body);
  bool stop_deferring();

  RingWriter writer_;
  // Open, and with no receipt that a new one would overtake.
  bool is_express_ = false;
  bool is_open_ = false;
  bool can_pull_ = false;
  bool could_pull_ = false;
  bool wants_room_ = false;
  bool wants_news_ = false;
  Post& peer_post_;
  PeerPulse peer_pulse_;
  RingReader reader_;
  // A packet below this size goes straight to the link's user.
  size_t packet_bound_ = kMaxPacket + 1;
  // The reader's position at which the peer is next told of it.
  uint64_t release_at_;
  // Requests that we have served and not yet answered.
  uint32_t served_ = 0;
  Route& route_;

  Switchboard& board_;
  Owner& owner_;
  const RegionTable& regions_;
  Segment segment_;
  Bell peer_bell_;
  const unsigned own_bit_;
  const unsigned peer_bit_;
  const pid_t peer_process_;

  std::deque<Pending> pending_;
  // Those with a request out, in the order of the requests.
  std::deque<Pending*> asked_;
  // Records of our own that found no room.
  std::deque<CopiedRecord> backlog_;
  std::unique_ptr<Borrowing> borrowing_;
  // Reads whose bytes are still to be pulled.
  size_t checking_ = 0;
  size_t lent_ = 0;
  uint64_t answers_ = 0;
  uint64_t requests_seen_ = 0;
};

template <class Events>
[[gnu::always_inline]] inline bool Conduit::drain(Events& events) {
  // A reply often follows, and this takes about as long as getting to it.
  writer_.prepare();
  int left = kBatch;
  for (RecordWord word = reader_.peek(); reader_.begins_record(word); word = reader_.peek()) {
    if (word.packet_size() < packet_bound_) [[likely]] {
      events.on_packet(route_, reader_.take(word.packet_size()));
    } else {
      on_other_record(word);
    }
    // A writer that is ahead of us needs the room now, not after the batch.
    if (reader_.position() >= release_at_) [[unlikely]] {
      release_room();
    }
    if (--left == 0) break;
  }
  if (served_ != 0) [[unlikely]] {
    answer_served();
  }
  if (wants_news_) [[unlikely]] {
    give_news();
  }
  return left == 0;
}

}  // namespace lazyverbs::shm
