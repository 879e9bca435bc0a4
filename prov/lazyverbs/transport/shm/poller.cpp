#include "transport/shm/poller.hpp"
#include "transport/shm/cma.hpp"
#include "util/settings.hpp"

#include <sys/eventfd.h>

namespace lazyverbs::shm {

Poller::~Poller() {
  if (doorbell_event()) params_.reporter.unwatch(doorbell_event().get());
}

int Poller::open() {
  if (is_open()) return 0;
  auto file = create_shared_file(page_size());
  if (!file) return file.error();
  if (const int error = forbid_further_seals(*file)) return error;
  Fd event;
  if (params_.is_waited_for) {
    event = Fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!event) return last_error();
  }
  auto doorbell = Doorbell::map(*file, std::move(event));
  if (!doorbell) return doorbell.error();
  second_look_.emplace(params_.executor, [this] {
    if (const auto bit = std::exchange(cooling_bit_, std::nullopt)) doorbell_.ring(*bit);
  });

  const int descriptor = doorbell->event().get();
  if (params_.automatic_progress) {
    auto handler = FdHandler::create(params_.executor, descriptor, [this] {
      rearm();
      params_.events.drain();
    });
    if (!handler) return handler.error();
    automatic_progress_ = handler.take();
  } else if (const int error = descriptor >= 0 ? params_.reporter.watch(descriptor) : 0) {
    return error;
  }
  if (settings().cross_process_copy) allow_cma();
  doorbell_ = doorbell.take();
  doorbell_file_ = file.take();
  // From birth, either the doorbell is armed or its event is readable.
  rearm();
  params_.events.on_iface_opened();
  return 0;
}

void Poller::remove(FifoPair& fifos) {
  if (&fifos == polled_) {
    polled_ = nullptr;
    polled_reader_ = &kSilence;
  }
  fifos.ListNode<OnBit>::detach();
  fifos.ListNode<WithCompletions>::detach();
}

void Poller::consider_polling(FifoPair& fifos) {
  constexpr unsigned kStreakToPoll = 4;
  if (std::exchange(candidate_, &fifos) != &fifos) streak_ = 0;
  // Whoever may be asleep needs the doorbell.
  if (++streak_ < kStreakToPoll || cooling_bit_ || doorbell_.is_armed()) return;
  stop_polling();
  polled_ = &fifos;
  polled_reader_ = &fifos.reader();
  fifos.own_ctl().polling.store(1, std::memory_order_relaxed);
}

// Writers pay for no fence, so one may have seen the flag still set while its record is not yet
// visible here. That takes nanoseconds to settle, and a second look makes up for it.
void Poller::stop_polling() {
  using namespace std::chrono_literals;
  if (polled_ == nullptr) return;
  const unsigned bit = polled_->own_bit();
  std::exchange(polled_, nullptr)->own_ctl().polling.store(0);
  polled_reader_ = &kSilence;
  doorbell_.ring(bit);
  // An earlier second look is either done, or made now.
  if (const auto earlier = std::exchange(cooling_bit_, bit)) doorbell_.ring(*earlier);
  if (second_look_) second_look_->arm(5ms);
}

void Poller::rearm() {
  if (!doorbell_event()) return;
  streak_ = 0;
  stop_polling();
  doorbell_.arm();
}

bool Poller::deliver_completions() {
  if (!owes_completions()) return false;
  while (owes_completions()) with_completions_.pop_front().deliver_completions(params_.events);
  return true;
}

}  // namespace lazyverbs::shm
