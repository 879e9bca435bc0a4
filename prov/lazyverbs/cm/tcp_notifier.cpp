#include "cm/tcp_notifier.hpp"

#include <thread>

#include "util/settings.hpp"

namespace lazyverbs {
namespace {

// Time for one lost packet.
constexpr std::chrono::milliseconds kLongestCall{1500};

}  // namespace

TcpNotifier::Notice::Notice(TcpNotifier& notifier, const Address& local, const Address& remote,
                            uint64_t key)
    : notifier_(notifier),
      local_(local),
      remote_(remote),
      key_(key),
      deadline_(Clock::now() + settings().connect_timeout),
      unsent_(notifier.unsent_.take()) {}

bool TcpNotifier::Notice::start() {
  call_ends_ = Clock::now() + kLongestCall;
  TcpCall::Owner& owner = *this;
  return without_exceptions([&] {
           call_ = std::make_unique<TcpCall>(notifier_.executor_, owner);
           return call_->connect(local_, remote_, kLongestCall);
         }) == 0;
}

void TcpNotifier::Notice::on_connected(int error) {
  if (error == -FI_ETIMEDOUT) return;
  if (error != 0 || call_->send({.kind = TcpMsg::Kind::Disconnect, .key = key_}) != 0)
    return finish();
  unsent_.reset();
}

void TcpNotifier::Notice::on_answer(Result<TcpMsg> /*answer*/) { finish(); }

void TcpNotifier::Notice::finish() {
  unsent_.reset();
  call_.reset();
  notifier_.timer_.arm({});
}

TcpNotifier::TcpNotifier(AsyncThread& async_thread)
    : executor_{async_thread}, timer_(executor_, [this] { serve(); }) {}

TcpNotifier::~TcpNotifier() {
  const BiasedLock::Guard guard(*executor_.lock);
  timer_.cancel();
  under_way_.clear();
}

void TcpNotifier::tell(const Address& local, const Address& remote, uint64_t key) noexcept {
  without_exceptions([&] {
    const std::lock_guard guard(mutex_);
    // Before those that are repeated, whose peers are probably dead.
    waiting_.emplace_front(*this, local, remote, key);
    return 0;
  });
  timer_.arm({});
}

void TcpNotifier::linger() const {
  using namespace std::chrono_literals;
  const Clock::time_point deadline = Clock::now() + 200ms;
  while (unsent_.count() != 0 && Clock::now() < deadline) std::this_thread::sleep_for(200us);
}

void TcpNotifier::serve() {
  constexpr size_t kMostUnderWay = 16;
  const Clock::time_point now = Clock::now();
  Notices again;
  for (auto next = under_way_.begin(); next != under_way_.end();) {
    const auto notice = next++;
    if (notice->is_calling(now)) continue;
    notice->hang_up();
    if (notice->is_to_be_repeated(now)) {
      again.splice(again.end(), under_way_, notice);
    } else {
      under_way_.erase(notice);
    }
  }
  Notices fresh;
  {
    const std::lock_guard guard(mutex_);
    waiting_.splice(waiting_.end(), again);
    while (!waiting_.empty() && under_way_.size() + fresh.size() < kMostUnderWay)
      fresh.splice(fresh.end(), waiting_, waiting_.begin());
  }
  const bool has_room_again = fresh.remove_if([](Notice& notice) { return !notice.start(); }) != 0;
  under_way_.splice(under_way_.end(), fresh);
  if (has_room_again || !under_way_.empty())
    timer_.arm(has_room_again ? Clock::duration::zero() : kLongestCall / 4);
}

}  // namespace lazyverbs
