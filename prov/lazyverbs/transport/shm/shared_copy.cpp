#include "transport/shm/shared_copy.hpp"

#include <sched.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <chrono>
#include <string>
#include <utility>

#include "util/files.hpp"
#include "util/result.hpp"
#include "util/settings.hpp"

namespace lazyverbs::shm {
namespace {

static_assert(sizeof(CopyOffer::Target) == sizeof(iovec) && offsetof(iovec, iov_base) == 0);

constexpr unsigned kLongestPause = 63;

// A sender that is this much later than the receiver has probably lost its processor.
std::chrono::nanoseconds patience_for(size_t size) {
  return std::chrono::nanoseconds(200000 + size);
}
// Waiting for it may take a time slice, so it is then left alone for about ten.
unsigned pause_after_waiting(size_t size) {
  return static_cast<unsigned>((size_t{128} << 20) / size);
}

// True only if the thread is surely not within process_vm_writev. A stop takes effect only on the
// way into or out of the kernel. A thread that runs shows no call, and may be in any.
bool is_outside_write(pid_t process, pid_t thread) noexcept try {
  if (syscall(SYS_tgkill, process, thread, 0) != 0 && errno == ESRCH) return true;
  const std::string task = "/proc/" + std::to_string(process) + "/task/" + std::to_string(thread);
  const std::string state = line_after(task + "/status", "State:\t");
  if (state.find_first_of("TtZX") == 0) return true;
  const std::string call = line_after(task + "/syscall", "");
  return !call.empty() && call != "running" &&
         !call.starts_with(std::to_string(SYS_process_vm_writev) + ' ');
} catch (const std::bad_alloc&) {
  return false;
}

}  // namespace

std::optional<AddressRange> CopyOffer::wanted() const {
  if (state.load(std::memory_order_acquire) != kOpen) return std::nullopt;
  const uintptr_t begin = source.load(std::memory_order_relaxed);
  const AddressRange bytes{begin, begin + targets[0].size.load(std::memory_order_relaxed)};
  if (bytes.end <= begin || bytes.size() > SharedCopy::kLargest) return std::nullopt;
  return bytes;
}

bool CopyOffer::claim(AddressRange bytes, pid_t thread) {
  if (pid_t open = kOpen; !state.compare_exchange_strong(open, thread)) return false;
  // It may be a later offer than the one that was looked at.
  if (source.load() == bytes.begin && targets[0].size.load() == bytes.size()) return true;
  state.compare_exchange_strong(thread, kNone);
  return false;
}

int CopyOffer::write(pid_t receiver, AddressRange bytes) {
  pid_t thread = state.load(std::memory_order_relaxed);
  uint8_t yes = 1;
  const std::array<iovec, 2> parts{
      {{reinterpret_cast<void*>(bytes.begin), bytes.size()}, {&yes, sizeof yes}}};
  const auto* into = reinterpret_cast<const iovec*>(targets.data());
  const int error = process_vm_writev(receiver, parts.data(), 2, into, 2, 0) < 0 ? last_error() : 0;
  // If the receiver has seen `is_written`, its next offer may be open already.
  state.compare_exchange_strong(thread, kNone);
  return error;
}

bool SharedCopy::can_watch_senders() {
  std::array<char, 16> own{};
  return readlink("/proc/self", own.data(), own.size() - 1) > 0 &&
         std::to_string(getpid()) == own.data() && access("/proc/self/syscall", F_OK) == 0;
}

MutableBytes SharedCopy::offer(uint64_t address, MutableBytes into) {
  if (pause_ != 0) {
    --pause_;
    return {};
  }
  if (is_revoked_ && offer_.state.load() != CopyOffer::kNone) return {};
  is_revoked_ = false;
  // From the start of a cache line, so that the two never write the same one.
  const auto base = reinterpret_cast<uintptr_t>(into.data());
  const size_t kept = ((base + into.size() / kShares * (kShares - share_)) & ~uintptr_t{63}) - base;
  const MutableBytes part = into.subspan(kept);
  offered_ = part.size();
  constexpr auto kRelaxed = std::memory_order_relaxed;
  offer_.source.store(address + kept, kRelaxed);
  offer_.targets[0].base.store(base + kept, kRelaxed);
  offer_.targets[0].size.store(part.size(), kRelaxed);
  offer_.targets[1].base.store(reinterpret_cast<uintptr_t>(&offer_.is_written), kRelaxed);
  offer_.targets[1].size.store(sizeof offer_.is_written, kRelaxed);
  offer_.is_written.store(0, kRelaxed);
  offer_.state.store(CopyOffer::kOpen, std::memory_order_release);
  return part;
}

int SharedCopy::finish() noexcept {
  pid_t thread = CopyOffer::kOpen;
  const bool was_early = offer_.is_written.load(std::memory_order_acquire) != 0;
  if (!was_early && offer_.state.compare_exchange_strong(thread, CopyOffer::kNone))
    return back_off(0);
  if (!was_early) {
    const auto deadline = std::chrono::steady_clock::now() + patience_for(offered_);
    for (;;) {
      const bool has_left = thread <= 0 || offer_.state.load(std::memory_order_acquire) != thread;
      if (offer_.is_written.load(std::memory_order_acquire) != 0) break;
      if (has_left) return back_off(0);
      if (std::chrono::steady_clock::now() > deadline) return revoke(thread);
    }
  }
  // Towards the share with which both finish together.
  share_ = std::clamp(was_early ? share_ + 1 : share_ - 1, kShares / 4, kShares * 3 / 4);
  next_pause_ = 0;
  return 0;
}

// A call that begins after these stores writes nothing, so only one that has begun is waited for.
int SharedCopy::revoke(pid_t thread) noexcept {
  is_revoked_ = true;
  offer_.targets[1].size.store(0);
  offer_.targets[0].size.store(0);
  // In steps, so that a job that is suspended as a whole does not find its time up.
  constexpr std::chrono::nanoseconds kLongestStep = std::chrono::milliseconds(100);
  std::chrono::nanoseconds left = settings().connect_timeout;
  auto before = std::chrono::steady_clock::now();
  while (offer_.is_written.load() == 0 && offer_.state.load() == thread &&
         !is_outside_write(sender_, thread)) {
    const auto now = std::chrono::steady_clock::now();
    left -= std::min<std::chrono::nanoseconds>(now - std::exchange(before, now), kLongestStep);
    if (left.count() < 0) return -FI_ETIMEDOUT;
    sched_yield();
  }
  return back_off(pause_after_waiting(offered_));
}

int SharedCopy::back_off(unsigned least) {
  pause_ = std::max(next_pause_, least);
  next_pause_ = std::min(2 * next_pause_ + 1, kLongestPause);
  return -FI_EAGAIN;
}

}  // namespace lazyverbs::shm
