#include "transport/shm/shared_copy.hpp"

#include <sched.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <chrono>
#include <string>

#include "util/files.hpp"
#include "util/log.hpp"
#include "util/result.hpp"
#include "util/settings.hpp"

namespace lazyverbs::shm {
namespace {

static_assert(sizeof(CopyOffer::Target) == sizeof(iovec) && offsetof(iovec, iov_base) == 0);

using Clock = std::chrono::steady_clock;

constexpr unsigned kLongestPause = 63;
// A copy moves about 10 bytes in a nanosecond, so waiting then takes at most a fifth of the time.
constexpr size_t kPausePerNanosecondWaited = 40;

// A sender that is this much later than the receiver has probably lost its processor.
Clock::duration patience_for(size_t size) { return std::chrono::nanoseconds(200000 + size / 2); }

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
  // The kernel unpins the first target's pages before it writes the second, which is a full
  // barrier.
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
    pause_ -= std::min(pause_, into.size());
    return {};
  }
  if (is_revoked_ && offer_.state.load() != CopyOffer::kNone) return {};
  is_revoked_ = false;
  // From the start of a page, so that the two neither pin nor write the same one.
  const auto base = reinterpret_cast<uintptr_t>(into.data());
  const size_t kept =
      ((base + into.size() / kShares * (kShares - share_)) & ~uintptr_t{4095}) - base;
  const MutableBytes part = into.subspan(kept);
  size_ = into.size();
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

bool SharedCopy::finish() noexcept {
  const auto is_written = [this] { return offer_.is_written.load(std::memory_order_acquire) != 0; };
  const bool was_early = is_written();
  if (!was_early) {
    pid_t thread = CopyOffer::kOpen;
    const bool is_claimed =
        !offer_.state.compare_exchange_strong(thread, CopyOffer::kNone) && thread > 0;
    const Clock::time_point start = is_claimed ? Clock::now() : Clock::time_point();
    while (is_claimed && !is_written() && offer_.state.load() == thread) {
      if (Clock::now() - start < patience_for(size_)) continue;
      revoke(thread);
      const auto waited =
          std::min<std::chrono::nanoseconds>(Clock::now() - start, std::chrono::milliseconds(25));
      pause_ = static_cast<size_t>(waited.count()) * kPausePerNanosecondWaited;
      return false;
    }
    if (!is_written()) {
      pause_ = next_pause_ * size_;
      next_pause_ = std::min(2 * next_pause_ + 1, kLongestPause);
      return false;
    }
  }
  // Towards the share with which both finish together.
  share_ = std::clamp(was_early ? share_ + 1 : share_ - 1, kShares / 4, kShares * 3 / 4);
  next_pause_ = 0;
  return true;
}

// A call that begins after these stores writes nothing, so only one that has begun is waited for.
// That has no deadline, since to go on would be to let it write into memory that is in use again.
void SharedCopy::revoke(pid_t thread) noexcept {
  is_revoked_ = true;
  offer_.targets[1].size.store(0);
  offer_.targets[0].size.store(0);
  Clock::time_point warn_at = Clock::now() + settings().connect_timeout;
  while (offer_.is_written.load() == 0 && offer_.state.load() == thread &&
         !is_outside_write(sender_, thread)) {
    sched_yield();
    if (Clock::now() < warn_at) continue;
    warn_at = Clock::time_point::max();
    LV_WARN(EP_DATA,
            "process %d has not finished writing a message into this one after %g s, and is waited "
            "for; let it run or end it, or set FI_LAZYVERBS_SHARED_COPY=0",
            sender_, settings().connect_seconds());
  }
}

}  // namespace lazyverbs::shm
