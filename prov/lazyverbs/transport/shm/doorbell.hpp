// How writers tell an endpoint which of its rings to read, so that it need not poll them all.
#pragma once

#include "transport/shm/ring.hpp"
#include "util/shared_file.hpp"

namespace lazyverbs::shm {

// A view of an endpoint's doorbell: its own, or a peer's.
class Doorbell {
 public:
  static constexpr unsigned kBits = 64;

  Doorbell() = default;
  // `event` is an eventfd, if the endpoint ever sleeps.
  static Result<Doorbell> map(const Fd& file, Fd event);

  const Fd& event() const { return event_; }

  void ring(unsigned bit) const {
    page_->rung.fetch_or(uint64_t{1} << bit);
    if (uint64_t armed = page_->armed.load(); armed != 0) {
      // In this order, so that a writer that stops between the two keeps no other from waking it.
      raise_event(event_);
      page_->armed.compare_exchange_strong(armed, 0);
    }
  }

  // For its owner.
  uint64_t rung() const { return page_->rung.load(std::memory_order_relaxed); }
  uint64_t take() const { return page_->rung.exchange(0); }
  bool is_armed() const { return page_->armed.load(std::memory_order_relaxed) != 0; }
  // Makes the event quiet until the next ring. Poll afterwards.
  void arm() {
    clear_event(event_);
    page_->armed.store(++armings_);
    // Keeps the relaxed load in rung() from passing that store.
    page_->rung.fetch_or(0);
  }

 private:
  struct Page {
    SharedWord rung;
    // Not zero while the event is to be raised, and different each time.
    SharedWord armed;
  };

  Page* page_ = nullptr;
  Mapping memory_;
  Fd event_;
  uint64_t armings_ = 0;
};

inline Result<Doorbell> Doorbell::map(const Fd& file, Fd event) {
  auto memory = map_shared_page(file, Mapping::kReadWrite);
  if (!memory) return memory.failure();
  // A pipe or a socket could block us, or raise SIGPIPE.
  if (event && (!is_anonymous_inode(event) || make_nonblocking(event.get()) != 0)) {
    return Failure{-FI_EINVAL};
  }
  Doorbell doorbell;
  doorbell.memory_ = memory.take();
  doorbell.page_ = reinterpret_cast<Page*>(doorbell.memory_.data());
  doorbell.event_ = std::move(event);
  return doorbell;
}

}  // namespace lazyverbs::shm
