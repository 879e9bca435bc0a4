#pragma once

#include <array>
#include <bit>
#include <optional>

#include "transport/iface.hpp"
#include "transport/shm/fifo_pair.hpp"

namespace lazyverbs::shm {

// Finds which of an endpoint's FIFO pairs have records, at a cost that does not grow with their
// number.
//
// Writers ring a doorbell, except to the one FIFO pair that has been busiest of late. That is
// polled directly, which spares its messages an atomic and the transfer of a second cache line.
class Poller : Immovable {
 public:
  explicit Poller(const IfaceParams& params) : params_(params) {}
  ~Poller();

  // Makes the doorbell, at the first call that succeeds. All that follows needs it.
  [[nodiscard]] int open();
  bool is_open() const { return static_cast<bool>(doorbell_file_); }
  const Fd& doorbell_file() const { return doorbell_file_; }
  const Fd& doorbell_event() const { return doorbell_.event(); }

  MrMapView& mr_map() const { return params_.mr_map; }
  IfaceEvents& events() const { return params_.events; }

  Pool<FifoPair::Pending>& pending_pool() { return pending_pool_; }
  unsigned next_bit() { return next_bit_++ % Doorbell::kBits; }
  uint32_t affordable_ring_size() const { return Segment::affordable_ring_size(ring_bytes_); }
  // A ring counts from when its size is proposed to the peer.
  void reserve(uint32_t ring_size) { ring_bytes_ += ring_size; }
  void release(uint32_t ring_size) { ring_bytes_ -= ring_size; }
  void add(FifoPair& fifos) { pairs_[fifos.own_bit()].push_back(fifos); }
  void remove(FifoPair& fifos);

  bool has_events() const { return polled_reader_->has_record() || doorbell_.rung() != 0; }
  // A template, so that the user's handlers are inlined.
  template <class Events>
  void dispatch(Events& events);
  // Has the next dispatch() look at this FIFO pair.
  void attend_to(const FifoPair& fifos) const { doorbell_.ring(fifos.own_bit()); }
  // Makes the doorbell's event report the next record. Poll afterwards.
  void rearm();

  void note_completions_of(FifoPair& fifos) {
    if (!fifos.ListNode<WithCompletions>::attached()) with_completions_.push_back(fifos);
  }
  bool owes_completions() const { return !with_completions_.empty(); }
  // False if there were none.
  bool deliver_completions();

 private:
  static constexpr RingReader kSilence{};

  template <class Events>
  [[gnu::noinline]] void answer_doorbell(Events& events);
  void consider_polling(FifoPair& fifos);
  void stop_polling();

  const RingReader* polled_reader_ = &kSilence;
  FifoPair* polled_ = nullptr;
  Doorbell doorbell_;
  List<FifoPair, WithCompletions> with_completions_;
  // How often in a row one FIFO pair has been the only one with records.
  const FifoPair* candidate_ = nullptr;
  unsigned streak_ = 0;
  // The bit of the FIFO pair that was polled until a moment ago.
  std::optional<unsigned> cooling_bit_;

  const IfaceParams& params_;
  std::array<List<FifoPair, OnBit>, Doorbell::kBits> pairs_;
  unsigned next_bit_ = 0;
  size_t ring_bytes_ = 0;
  Pool<FifoPair::Pending> pending_pool_;
  Fd doorbell_file_;
  std::optional<Timer> second_look_;
  std::unique_ptr<FdHandler> automatic_progress_;
};

template <class Events>
[[gnu::always_inline]] inline void Poller::dispatch(Events& events) {
  if (polled_reader_->has_record()) {
    streak_ = 0;
    polled_->read_records(events);
  }
  if (doorbell_.rung() != 0) answer_doorbell(events);
}

template <class Events>
void Poller::answer_doorbell(Events& events) {
  for (uint64_t rung = doorbell_.take(); rung != 0; rung &= rung - 1) {
    const auto bit = static_cast<unsigned>(std::countr_zero(rung));
    for (FifoPair& fifos : pairs_[bit]) {
      fifos.on_doorbell();
      if (&fifos == polled_ || !fifos.reader().has_record()) continue;
      if (fifos.read_records(events)) doorbell_.ring(bit);
      consider_polling(fifos);
    }
  }
}

}  // namespace lazyverbs::shm
