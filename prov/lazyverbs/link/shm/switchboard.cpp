#include "link/shm/switchboard.hpp"
#include "base/settings.hpp"
#include "link/shm/peer_memory.hpp"

#include <sys/eventfd.h>

namespace lazyverbs::shm {

Switchboard::~Switchboard() {
  if (bell_event()) environment_.reporter.unwatch(bell_event().get());
}

int Switchboard::open() {
  if (is_open()) return 0;
  auto file = create_shared_file(page_size());
  if (!file) return file.error();
  if (const int error = forbid_further_seals(*file)) return error;
  Descriptor event;
  if (environment_.is_waited_for()) {
    event = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!event) return last_error();
  }
  auto bell = Bell::map(*file, std::move(event));
  if (!bell) return bell.error();
  second_look_.emplace(environment_.executor, [this] {
    if (const auto bit = std::exchange(cooling_bit_, std::nullopt)) bell_.ring(*bit);
  });

  const int descriptor = bell->event().get();
  if (environment_.automatic_progress) {
    auto watch = Watch::create(environment_.executor, descriptor, [this] {
      rearm();
      environment_.events.catch_up();
    });
    if (!watch) return watch.error();
    automatic_progress_ = watch.take();
  } else if (const int error = descriptor >= 0 ? environment_.reporter.watch(descriptor) : 0) {
    return error;
  }
  if (settings().cross_process_copy) allow_pulls();
  bell_ = bell.take();
  bell_file_ = file.take();
  // From birth, either the bell is armed or its event is readable.
  rearm();
  environment_.events.on_link_opened();
  return 0;
}

void Switchboard::add(Conduit& conduit, uint32_t ring_size) {
  conduits_[conduit.own_bit()].push_back(conduit);
  ring_bytes_ += ring_size;
}

void Switchboard::remove(Conduit& conduit, uint32_t ring_size) {
  if (&conduit == polled_) {
    polled_ = nullptr;
    polled_reader_ = &kSilence;
  }
  conduit.ListNode<OnBit>::detach();
  conduit.ListNode<WithReceipts>::detach();
  ring_bytes_ -= ring_size;
}

void Switchboard::consider_polling(Conduit& conduit) {
  constexpr unsigned kStreakToPoll = 4;
  if (std::exchange(candidate_, &conduit) != &conduit) streak_ = 0;
  // Whoever may be asleep needs the bell.
  if (++streak_ < kStreakToPoll || cooling_bit_ || bell_.is_armed()) return;
  stop_polling();
  polled_ = &conduit;
  polled_reader_ = &conduit.reader();
  conduit.own_post().polling.store(1, std::memory_order_relaxed);
}

// Writers pay for no fence, so one may have seen the flag still set while its record is not yet
// visible here. That takes nanoseconds to settle, and a second look makes up for it.
void Switchboard::stop_polling() {
  using namespace std::chrono_literals;
  if (polled_ == nullptr) return;
  const unsigned bit = polled_->own_bit();
  std::exchange(polled_, nullptr)->own_post().polling.store(0);
  polled_reader_ = &kSilence;
  bell_.ring(bit);
  // An earlier second look is either done, or made now.
  if (const auto earlier = std::exchange(cooling_bit_, bit)) bell_.ring(*earlier);
  if (second_look_) second_look_->arm(5ms);
}

void Switchboard::rearm() {
  if (!bell_event()) return;
  streak_ = 0;
  stop_polling();
  bell_.arm();
}

bool Switchboard::deliver_receipts() {
  if (!owes_receipts()) return false;
  while (owes_receipts()) with_receipts_.pop_front().deliver_receipts(environment_.events);
  return true;
}

}  // namespace lazyverbs::shm
