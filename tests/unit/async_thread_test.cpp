// The async thread. lock_test.cpp has the lock that keeps it apart from the application.
#include <criterion/criterion.h>
#include <semaphore.h>
#include <sys/eventfd.h>

#include <csignal>
#include <thread>

#include "support/check.hpp"
#include "util/async_thread.hpp"

using namespace lazyverbs;
using namespace support;
using namespace std::chrono_literals;

namespace {

class Signal {
 public:
  Signal() { sem_init(&semaphore_, 0, 0); }
  void raise() { sem_post(&semaphore_); }
  void await() { CHECK_EQ(sem_wait(&semaphore_), 0); }

 private:
  sem_t semaphore_{};
};

struct Service {
  // Returns once every timer that was due has run.
  void settle() {
    Timer last(executor, [this] { signal.raise(); });
    last.arm(0s);
    signal.await();
  }

  Signal signal;
  AsyncThread async_thread;
  Executor executor{async_thread};
};

}  // namespace

Test(async_thread, runs_timers_in_the_order_of_their_latest_times) {
  Service service;
  std::string order;
  const auto timer = [&](char name) {
    return Timer(service.executor, [&order, name] { order += name; });
  };
  Timer a = timer('a'), b = timer('b'), c = timer('c'), cancelled = timer('x'), far = timer('y');
  // Times in the past, so that no scheduling can reorder them.
  c.arm(-4h);
  b.arm(-2h);
  a.arm(1h);
  cancelled.arm(-1h);
  far.arm(-1h);
  timer('z').arm(-1h);
  a.arm(-3h);
  c.arm(-1h);
  cancelled.cancel();
  far.arm(1h);
  CHECK_EQ(service.async_thread.start(), 0);
  CHECK_EQ(service.async_thread.start(), 0);
  service.settle();
  CHECK_EQ(order, "abc");
  // The thread now sleeps for the far timer, and must wake for a nearer one.
  b.arm(0s);
  service.settle();
  service.async_thread.stop();
  CHECK_EQ(order, "abcb");
}

Test(async_thread, lets_a_callback_rearm_and_destroy_its_timer) {
  Service service;
  int calls = 0;
  Clock::time_point due;
  std::unique_ptr<Timer> timer;
  timer = std::make_unique<Timer>(service.executor, [&] {
    CHECK(Clock::now() >= due);
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
    CHECK(sigismember(&blocked, SIGINT) == 1);
    due = Clock::now() + 2ms;
    timer->arm(2ms);
    if (++calls < 3) return;
    timer.reset();
    service.signal.raise();
    throw std::bad_alloc();
  });
  timer->arm(0s);
  CHECK_EQ(service.async_thread.start(), 0);
  service.signal.await();
  service.settle();
  CHECK_EQ(calls, 3);
}

Test(async_thread, never_calls_what_was_cancelled_under_the_lock) {
  Service service;
  const Fd readable(eventfd(1, EFD_NONBLOCK));
  int calls = 0;
  Timer timer(service.executor, [&] { ++calls; });
  CHECK_EQ(service.async_thread.start(), 0);
  for (int round = 0; round < 100; ++round) {
    {
      const BiasedLock::Guard guard(*service.executor.lock);
      std::unique_ptr<FdHandler> watch;
      if (round % 2 == 0) {
        timer.arm(0s);
      } else {
        watch = FdHandler::create(service.executor, readable.get(), [&] { ++calls; }).take();
      }
      // The thread may choose the task meanwhile, and wait for the lock.
      std::this_thread::sleep_for(200us);
      timer.cancel();
    }
    service.settle();
  }
  CHECK_EQ(calls, 0);
}

Test(async_thread, serves_other_locks_while_one_is_busy) {
  Service service;
  const Executor busy{service.async_thread};
  const Fd readable(eventfd(1, EFD_NONBLOCK));
  std::atomic<int> calls = 0;
  const auto note_call = [&] {
    ++calls;
    service.signal.raise();
  };
  Timer timer(busy, note_call);
  std::unique_ptr<FdHandler> handler;
  BiasedLock::Gate gate(busy.lock, BiasedLock::prepare_for(BiasedLock::Callers::Serialised));
  // The first call takes the mutex, and the later ones only pass the gate.
  for (int round = 0; round < 3; ++round) {
    {
      const BiasedLock::FastGuard opens_the_gate(gate);
    }
    {
      const BiasedLock::FastGuard long_call(gate);
      if (!handler) {
        handler = FdHandler::create(busy, readable.get(), [&] {
                    clear_event(readable);
                    note_call();
                  }).take();
      }
      raise_event(readable);
      timer.arm(0s);
      for (int i = 0; i < 10; ++i) service.settle();
      CHECK_EQ(calls.load(), 2 * round);
    }
    service.signal.await();
    service.signal.await();
  }
  service.async_thread.stop();
  CHECK_EQ(calls.load(), 6);
}

// The thread must find input and a wake-up in one batch, and be told to stop between the two.
Test(async_thread, stops_when_told_to_in_the_middle_of_a_batch) {
  cpu_set_t one_cpu{};
  CPU_SET(static_cast<unsigned>(sched_getcpu()), &one_cpu);
  CHECK_EQ(sched_setaffinity(0, sizeof one_cpu, &one_cpu), 0);
  for (int round = 0; round < 10; ++round) {
    Service service;
    const Fd input(eventfd(0, EFD_NONBLOCK));
    auto watch = FdHandler::create(service.executor, input.get(), [&] {
      clear_event(input);
      service.signal.raise();
      std::this_thread::sleep_for(10ms);
    });
    // From then on, waking the thread does not take the processor from this one.
    Timer timer(service.executor, [] {
      const sched_param none{};
      CHECK_EQ(sched_setscheduler(0, SCHED_BATCH, &none), 0);
    });
    timer.arm(0s);
    service.settle();
    std::this_thread::sleep_for(10ms);
    raise_event(input);
    timer.arm(1h);
    service.signal.await();
    service.async_thread.stop();
  }
}

Test(async_thread, calls_a_handler_for_as_long_as_there_is_input) {
  Service service;
  const Fd input(eventfd(0, EFD_NONBLOCK | EFD_SEMAPHORE));
  int calls = 0;
  auto watch = FdHandler::create(service.executor, input.get(), [&] {
    ++calls;
    clear_event(input);
    service.signal.raise();
  });
  CHECK(static_cast<bool>(watch));
  CHECK_EQ(eventfd_write(input.get(), 3), 0);
  for (int i = 0; i < 3; ++i) service.signal.await();
  service.settle();
  CHECK_EQ(FdHandler::create(service.executor, -1, [] {}).error(), -EBADF);
  service.async_thread.stop();
  CHECK_EQ(calls, 3);
}
