// How writers tell an endpoint which of its rings to read, so that it need not poll them all.
#pragma once

#include "link/shm/ring.hpp"
#include "link/shm/shared_file.hpp"

namespace lazyverbs::shm {

// A view of an endpoint's bell: its own, or a peer's.
class Bell {
 public:
  static constexpr unsigned kBits = 64;

  Bell() = default;
  // `event` is an eventfd, if the endpoint ever sleeps.
  static Result<Bell> map(const Descriptor& file, Descriptor event);

  const Descriptor& event() const { return event_; }

  void ring(unsigned bit) const {
    page_->rung.fetch_or(uint64_t{1} << bit);
    if (uint64_t nap = page_->nap.load(); nap != 0) {
      // In this order, so that a writer that stops between the two keeps no other from waking it.
      raise_event(event_);
      page_->nap.compare_exchange_strong(nap, 0);
    }
  }

  // For its owner.
  bool is_rung() const { return page_->rung.load(std::memory_order_relaxed) != 0; }
  uint64_t take() const { return page_->rung.exchange(0); }
  bool is_armed() const { return page_->nap.load(std::memory_order_relaxed) != 0; }
  // Makes the event quiet until the next ring. Poll afterwards.
  void arm() {
    clear_event(event_);
    page_->nap.store(++naps_);
    // Keeps the relaxed load in is_rung() from passing that store.
    page_->rung.fetch_or(0);
  }

 private:
  struct Page {
    SharedWord rung;
    // Not zero while the event is to be raised, and different each time.
    SharedWord nap;
  };

  Page* page_ = nullptr;
  Mapping memory_;
  Descriptor event_;
  uint64_t naps_ = 0;
};

inline Result<Bell> Bell::map(const Descriptor& file, Descriptor event) {
  auto memory = map_shared_page(file, Mapping::kReadWrite);
  if (!memory) return memory.failure();
  // A pipe or a socket could block us, or raise SIGPIPE.
  if (event && (!is_anonymous_inode(event) || make_nonblocking(event.get()) != 0)) {
    return Failure{-FI_EINVAL};
  }
  Bell bell;
  bell.memory_ = memory.take();
  bell.page_ = reinterpret_cast<Page*>(bell.memory_.data());
  bell.event_ = std::move(event);
  return bell;
}

}  // namespace lazyverbs::shm
