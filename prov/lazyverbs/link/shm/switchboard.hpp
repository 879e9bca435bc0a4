#pragma once

#include <array>
#include <bit>
#include <optional>

#include "link/environment.hpp"
#include "link/shm/conduit.hpp"

namespace lazyverbs::shm {

// Finds which of an endpoint's conduits have news, at a cost that does not grow with their number.
//
// Writers ring a bell, except to the one conduit that has been busiest of late. That is polled
// directly, which spares its messages an atomic and the transfer of a second cache line.
class Switchboard : Immovable {
 public:
  explicit Switchboard(const LinkEnvironment& environment) : environment_(environment) {}
  ~Switchboard();

  // Makes the bell, at the first call that succeeds. All that follows needs it.
  [[nodiscard]] int open();
  bool is_open() const { return static_cast<bool>(bell_file_); }
  const Descriptor& bell_file() const { return bell_file_; }
  const Descriptor& bell_event() const { return bell_.event(); }

  LinkEvents& events() const { return environment_.events; }

  unsigned next_bit() { return next_bit_++ % Bell::kBits; }
  uint32_t affordable_ring_size() const { return Segment::affordable_ring_size(ring_bytes_); }
  // A size that has been offered counts until there is a conduit.
  void reserve(uint32_t ring_size) { ring_bytes_ += ring_size; }
  void release(uint32_t ring_size) { ring_bytes_ -= ring_size; }
  void add(Conduit& conduit, uint32_t ring_size);
  void remove(Conduit& conduit, uint32_t ring_size);

  bool has_news() const { return polled_reader_->has_record() || bell_.is_rung(); }
  // How many dispatches are sure to take all that is in the rings now.
  static constexpr unsigned kDispatchesToCatchUp = Segment::kLargestRing / kLine / Conduit::kBatch;
  // A template, so that the user's handlers are inlined.
  template <class Events>
  void dispatch(Events& events);
  // Has the next dispatch() look at this conduit.
  void attend_to(const Conduit& conduit) const { bell_.ring(conduit.own_bit()); }
  // Makes the bell's event report the next record. Poll afterwards.
  void rearm();

  void has_receipts(Conduit& conduit) {
    if (!conduit.ListNode<WithReceipts>::attached()) with_receipts_.push_back(conduit);
  }
  bool owes_receipts() const { return !with_receipts_.empty(); }
  // False if there were none.
  bool deliver_receipts();

 private:
  static constexpr RingReader kSilence{};

  template <class Events>
  [[gnu::noinline]] void answer_bell(Events& events);
  void consider_polling(Conduit& conduit);
  void stop_polling();

  const RingReader* polled_reader_ = &kSilence;
  Conduit* polled_ = nullptr;
  Bell bell_;
  List<Conduit, WithReceipts> with_receipts_;
  // How often in a row one conduit has had the only news.
  const Conduit* candidate_ = nullptr;
  unsigned streak_ = 0;
  // The bit of the conduit that was polled until a moment ago.
  std::optional<unsigned> cooling_bit_;

  const LinkEnvironment& environment_;
  std::array<List<Conduit, OnBit>, Bell::kBits> conduits_;
  unsigned next_bit_ = 0;
  size_t ring_bytes_ = 0;
  Descriptor bell_file_;
  std::optional<Timer> second_look_;
  std::unique_ptr<Watch> automatic_progress_;
};

template <class Events>
[[gnu::always_inline]] inline void Switchboard::dispatch(Events& events) {
  if (polled_reader_->has_record()) {
    streak_ = 0;
    polled_->drain(events);
  }
  if (bell_.is_rung()) answer_bell(events);
}

template <class Events>
void Switchboard::answer_bell(Events& events) {
  for (uint64_t rung = bell_.take(); rung != 0; rung &= rung - 1) {
    const auto bit = static_cast<unsigned>(std::countr_zero(rung));
    for (Conduit& conduit : conduits_[bit]) {
      conduit.on_bell();
      if (&conduit == polled_ || !conduit.reader().has_record()) continue;
      if (conduit.drain(events)) bell_.ring(bit);
      consider_polling(conduit);
    }
  }
}

}  // namespace lazyverbs::shm
