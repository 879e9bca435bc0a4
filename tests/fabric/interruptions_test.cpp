// A thread in the provider meets an exit, a cancellation or a signal.
#include <criterion/criterion.h>
#include <pthread.h>
#include <rdma/fi_tagged.h>

#include <csignal>
#include <functional>

#include "fabric/onesided/support/counter.hpp"
#include "fabric/onesided/support/pacing.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"
#include "support/wait_object.hpp"

using namespace onesided;

namespace {

// std::thread would not say how its thread has ended.
class Thread {
 public:
  explicit Thread(std::function<void()> body) : body_(std::move(body)) {
    const auto run = [](void* self) -> void* {
      static_cast<Thread*>(self)->body_();
      return nullptr;
    };
    CHECK_EQ(pthread_create(&thread_, nullptr, run, this), 0);
  }

  [[nodiscard]] pthread_t id() const { return thread_; }
  // Does that until the thread has ended, and gives its result.
  void* join(Callback<void()> meanwhile) const {
    void* result = nullptr;
    wait_until("a thread to end", [&] {
      meanwhile();
      return pthread_tryjoin_np(thread_, &result) == 0;
    });
    return result;
  }

 private:
  std::function<void()> body_;
  pthread_t thread_{};
};

// An endpoint with an object for each blocking call.
struct Sleeper {
  explicit Sleeper(fi_threading threading)
      : node(with_rma({.threading = threading, .wait = FI_WAIT_UNSPEC}), FI_WAIT_UNSPEC) {
    fi_eq_attr attributes{};
    attributes.wait_obj = FI_WAIT_UNSPEC;
    CHECK_EQ(fi_eq_open(node.fabric.get(), &attributes, events.out(), nullptr), 0);
  }

  static constexpr size_t kCalls = 4;
  ssize_t block(size_t call) {
    fi_cq_tagged_entry entry{};
    fi_addr_t source = 0;
    uint32_t type = 0;
    fid_cq* cq = node.rx().handle().get();
    if (call == 0) return fi_cq_sread(cq, &entry, 1, nullptr, -1);
    if (call == 1) return fi_cq_sreadfrom(cq, &entry, 1, &source, nullptr, -1);
    if (call == 2) return fi_eq_sread(events.get(), &type, &entry, sizeof entry, -1, 0);
    return fi_cntr_wait(node.reads.get(), 1, -1);
  }

  CountedNode node;
  Owned<fid_eq> events;
};

[[noreturn]] void exit_beside_busy_threads(Channel& /*parent*/) {
  auto& pair = *new Pair({.threading = FI_THREAD_SAFE});
  pair.flush();
  static std::atomic<uint64_t> received;
  std::thread([&pair] {
    for (;;) fi_tinject(pair.a.ep(), "", 0, pair.to_b, 0);
  }).detach();
  std::thread([&pair] {
    for (fi_cq_tagged_entry entry{};; ++received) {
      fi_trecv(pair.b.ep(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, 0, 0, nullptr);
      while (fi_cq_read(pair.b.rx().handle().get(), &entry, 1) != 1) continue;
    }
  }).detach();
  while (received < 100) usleep(1000);
  // The C library flushes its streams after all destructors, so the threads get time to crash.
  const auto linger = [](void*, const char*, size_t size) {
    usleep(100000);
    return static_cast<ssize_t>(size);
  };
  std::fputc('x', fopencookie(nullptr, "w", {nullptr, linger, nullptr, nullptr}));
  std::exit(EXIT_SUCCESS);
}

// The usual waits sleep, and so are cancellation points themselves.
template <class Work>
void spin_until_complete(const Work& work) {
  while (!work.has_completed()) poll_all();
}

}  // namespace

Test(interruptions, exit_is_clean_while_other_threads_send_and_poll) {
  PeerProcess(&exit_beside_busy_threads).join();
}

Test(interruptions, a_blocking_call_can_be_cancelled_and_leaves_everything_working) {
  for (const fi_threading threading : {FI_THREAD_SAFE, FI_THREAD_DOMAIN}) {
    Sleeper sleeper(threading);
    Node other({.port = 1});
    const fi_addr_t there = other.insert(sleeper.node.name());
    for (size_t call = 0; call < Sleeper::kCalls; ++call) {
      const Note note("call", call);
      {
        const Pause pause(sleeper.node);
        const Thread thread([&] { sleeper.block(call); });
        // Half of the time it is asleep by then, and else it has yet to call.
        if (threading == FI_THREAD_SAFE) usleep(20000);
        CHECK_EQ(pthread_cancel(thread.id()), 0);
        CHECK(thread.join([] {}) == PTHREAD_CANCELED);
      }
      flush(other, there, sleeper.node);
    }
    // The wait object must not count on those threads to take its wake-up.
    fid* queue = sleeper.node.rx().handle().fid();
    const Pause pause(sleeper.node);
    wait_until("the descriptor to go quiet", [&] {
      return fi_trywait(sleeper.node.fabric.get(), &queue, 1) == 0 && !becomes_readable(queue, 0);
    });
  }
}

// Not over verbs, where Soft-RoCE's driver posts with a write(), which is a cancellation point.
Test(shm_interruptions, no_other_call_is_a_cancellation_point) {
  require_shared_memory();
  bool got_through = false;
  const Thread thread([&] {
    {
      Pair pair(with_rma({.wait = FI_WAIT_FD}));
      // Only now, because libfabric's own providers have some in fi_getinfo.
      pthread_cancel(pthread_self());
      Region region(pair.b, kRendezvousSize);
      for (const size_t size : {kInlineSize, size_t{40000}, kRendezvousSize}) {
        const Receive receive(pair.b, {.size = size});
        const Send send(pair.a, pair.to_b, {.size = size});
        const Write write(pair.a, pair.to_b, region.piece(0, size));
        spin_until_complete(receive);
        spin_until_complete(send);
        spin_until_complete(write);
        receive.expect(send);
        write.expect_done();
      }
      fi_addr_t unused = 0;
      CHECK_EQ(fi_av_insertsvc(pair.a.av.get(), "localhost", "1", &unused, 0, nullptr), 1);
    }
    got_through = true;
    pthread_testcancel();
  });
  CHECK(thread.join([] {}) == PTHREAD_CANCELED);
  CHECK(got_through);
}

Test(interruptions, a_signal_ends_a_blocking_read_but_not_a_counters_wait) {
  static std::atomic<int> signals;
  // With SA_RESTART, as a profiler's handler has it.
  std::signal(SIGUSR1, [](int) { ++signals; });
  Sleeper sleeper(FI_THREAD_SAFE);
  for (size_t call = 0; call < Sleeper::kCalls; ++call) {
    const Note note("call", call);
    const bool is_counter = call + 1 == Sleeper::kCalls;
    signals = 0;
    ssize_t result = 1;
    const Thread thread([&] { result = sleeper.block(call); });
    thread.join([&] {
      pthread_kill(thread.id(), SIGUSR1);
      if (is_counter && signals > 20) CHECK_EQ(fi_cntr_set(sleeper.node.reads.get(), 1), 0);
    });
    CHECK_EQ(result, is_counter ? 0 : -FI_EAGAIN);
  }
}
