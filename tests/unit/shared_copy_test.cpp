// A sender's write never lands after the receiver has gone on, wherever the sender is held up.
#include "transport/shm/shared_copy.hpp"

#include <criterion/criterion.h>
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "support/buffer.hpp"
#include "support/files.hpp"
#include "support/process.hpp"
#include "support/progress.hpp"
#include "support/random.hpp"
#include "transport/shm/cma.hpp"
#include "util/settings.hpp"

using namespace lazyverbs;
using namespace lazyverbs::shm;
using namespace support;

namespace {

constexpr size_t kSize = size_t{64} << 10;

// A child that claims every offer, and calls `between` before it writes.
class Sender : public Process {
 public:
  explicit Sender(void (*between)(Sender&)) {
    define_settings();
    CHECK(static_cast<void*>(shared_) != MAP_FAILED);
    allow_cma();
    // A test keeps root's capabilities in reserve, and /proc hides the calls of such a process.
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    __user_cap_data_struct sets[2] = {};
    CHECK_EQ(syscall(SYS_capget, &header, sets), 0);
    for (auto& half : sets) half.permitted = half.effective;
    CHECK_EQ(syscall(SYS_capset, &header, sets), 0);
    const pid_t parent = getpid();
    pid_ = fork();
    if (pid_ != 0) return;
    become_child_of(parent);
    for (CopyOffer& offer = shared_->offer;; std::this_thread::yield()) {
      const auto bytes = offer.wanted();
      if (!bytes || !offer.claim(*bytes, getpid())) continue;
      between(*this);
      CHECK_EQ(offer.write(parent, *bytes), 0);
      ++shared_->writes;
    }
  }
  ~Sender() {
    kill();
    munmap(shared_, sizeof *shared_);
  }

  CopyOffer& offer() const { return shared_->offer; }
  uint64_t address() const { return reinterpret_cast<uintptr_t>(source.data()); }
  void await_claim() const {
    wait_until("the claim", [&] { return offer().state != CopyOffer::kOpen; });
  }
  void await_writes(int count) const {
    wait_until("the write", [&] { return shared_->writes == count; });
  }
  std::atomic<bool>& may_go_on() const { return shared_->may_go_on; }

  const std::string source = pattern(1, kSize);

 private:
  struct Shared {
    CopyOffer offer;
    std::atomic<int> writes;
    std::atomic<bool> may_go_on;
  };
  Shared* shared_ = static_cast<Shared*>(
      mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
};

MutableBytes bytes_in(std::string& text) { return std::as_writable_bytes(std::span(text)); }

// The sender has claimed its part when `hold` is called, and does not get to write before
// `release`.
void expect_no_late_write(Sender& sender, Callback<void()> hold, Callback<void()> release) {
  std::string into(kSize, 0);
  SharedCopy copy(sender.offer(), sender.pid());
  CHECK(!copy.offer(sender.address(), bytes_in(into)).empty());
  sender.await_claim();
  hold();
  CHECK(!copy.finish());
  // A new target would get the old bytes.
  for (int i = 0; i < 20000; ++i) CHECK(copy.offer(sender.address(), bytes_in(into)).empty());
  release();
  sender.await_writes(1);
  CHECK(into == std::string(kSize, 0));
  CHECK(!copy.offer(sender.address(), bytes_in(into)).empty());
  sender.kill();
}

}  // namespace

Test(shared_copy, the_sender_writes_its_part_and_no_other_byte) {
  Sender sender([](Sender&) {});
  std::string into(kSize + 200, 0);
  const MutableBytes target = bytes_in(into).subspan(101, kSize);
  SharedCopy copy(sender.offer(), sender.pid());
  const size_t size = copy.offer(sender.address(), target).size();
  CHECK(size > kSize / 3 && size < kSize * 2 / 3);
  sender.await_writes(1);
  CHECK(copy.finish());
  CHECK(into == std::string(101 + kSize - size, 0) + sender.source.substr(kSize - size) +
                    std::string(99, 0));
}

Test(shared_copy, a_sender_that_does_not_poll_is_seldom_asked) {
  CopyOffer offer{};
  SharedCopy copy(offer, getpid());
  std::string into(kSize, 0);
  int offers = 0;
  for (int i = 0; i < 6400; ++i) {
    if (copy.offer(4096, bytes_in(into)).empty()) continue;
    ++offers;
    CHECK(!copy.finish());
    CHECK(!offer.wanted());
  }
  CHECK(offers >= 100 && offers <= 110);
}

Test(shared_copy, a_claim_of_an_earlier_offer_is_void) {
  CopyOffer offer{};
  SharedCopy copy(offer, getpid());
  std::string into(kSize, 0);
  copy.offer(4096, bytes_in(into));
  const AddressRange earlier = offer.wanted().value_or(AddressRange());
  CHECK(!copy.finish());
  CHECK(!copy.offer(8192, bytes_in(into)).empty());
  CHECK(!offer.claim(earlier, getpid()));
  CHECK(!copy.finish());
}

Test(shared_copy, a_stopped_sender_writes_nothing_afterwards) {
  Sender sender([](Sender&) { raise(SIGSTOP); });
  expect_no_late_write(sender, [&] { sender.await_stop(); }, [&] { sender.resume(); });
}

// As it looks in a frozen cgroup, or in a signal handler that blocks.
Test(shared_copy, a_sender_asleep_outside_its_call_writes_nothing_afterwards) {
  Sender sender([](Sender& self) {
    while (!self.may_go_on()) usleep(5000);
  });
  expect_no_late_write(sender, [] {}, [&] { sender.may_go_on() = true; });
}

Test(shared_copy, a_sender_that_a_tracer_holds_at_the_start_of_its_call_writes_nothing) {
  Sender sender([](Sender&) { raise(SIGSTOP); });
  const auto step_to_the_call = [&] {
    sender.await_stop();
    if (ptrace(PTRACE_SEIZE, sender.pid(), 0, PTRACE_O_TRACESYSGOOD) != 0) skip("needs ptrace");
    sender.resume();
    const std::string file = "/proc/" + std::to_string(sender.pid()) + "/syscall";
    for (int stops = 0;; ++stops) {
      CHECK_LE(stops, 100);
      CHECK_EQ(waitpid(sender.pid(), nullptr, 0), sender.pid());
      if (read_file(file).starts_with(std::to_string(SYS_process_vm_writev) + ' ')) return;
      CHECK_EQ(ptrace(PTRACE_SYSCALL, sender.pid(), 0, 0), 0);
    }
  };
  expect_no_late_write(sender, step_to_the_call,
                       [&] { CHECK_EQ(ptrace(PTRACE_DETACH, sender.pid(), 0, 0), 0); });
}

Test(shared_copy, a_sender_that_dies_is_not_waited_for) {
  Sender sender([](Sender&) { raise(SIGKILL); });
  std::string into(kSize, 0);
  SharedCopy copy(sender.offer(), sender.pid());
  copy.offer(sender.address(), bytes_in(into));
  sender.await_claim();
  CHECK(!copy.finish());
}

Test(shared_copy, a_sender_that_runs_may_be_writing_and_is_waited_for) {
  Sender sender([](Sender& self) {
    for (self.may_go_on() = true; self.may_go_on();) continue;
  });
  std::string into(kSize, 0);
  SharedCopy copy(sender.offer(), sender.pid());
  copy.offer(sender.address(), bytes_in(into));
  wait_until("the sender to spin", [&] { return sender.may_go_on().load(); });
  std::thread releaser([&] {
    while (sender.offer().targets[0].size != 0) std::this_thread::yield();
    usleep(50000);
    sender.may_go_on() = false;
  });
  CHECK(!copy.finish());
  CHECK(!sender.may_go_on());
  releaser.join();
  sender.await_writes(1);
  CHECK(into == std::string(kSize, 0));
}

Test(shared_copy, no_write_is_late_wherever_the_sender_stops) {
  Sender sender([](Sender&) {});
  Random random(1);
  std::string into(kSize, 0);
  for (int round = 0; round < 300; ++round) {
    SharedCopy copy(sender.offer(), sender.pid());
    const size_t size = copy.offer(sender.address(), bytes_in(into)).size();
    sender.await_claim();
    for (uint64_t spins = random.below(300); spins != 0; --spins) sender.may_go_on() = false;
    CHECK_EQ(::kill(sender.pid(), SIGSTOP), 0);
    if (copy.finish()) CHECK(into.ends_with(sender.source.substr(kSize - size)));
    into.assign(kSize, 0);
    sender.resume();
    wait_until("its call to end", [&] { return sender.offer().state == CopyOffer::kNone; });
    CHECK(into == std::string(kSize, 0));
  }
}
