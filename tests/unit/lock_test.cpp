// The lock of a worker.
#include <criterion/criterion.h>

#include <atomic>
#include <thread>
#include <vector>

#include "support/check.hpp"
#include "util/biased_lock.hpp"

using namespace lazyverbs;
using namespace support;
using namespace std::chrono_literals;

namespace {

using Callers = BiasedLock::Callers;

// Whoever is not alone in a visit fails the test.
class Visits {
 public:
  void add(bool lingers) {
    const uint64_t before = count_;
    if (lingers) std::this_thread::yield();
    CHECK(count_ == before);
    count_ = before + 1;
  }
  [[nodiscard]] uint64_t count() const { return count_; }

 private:
  // Not atomic: a locked instruction would supply the fence that the lock must do without.
  volatile uint64_t count_ = 0;
};

// One thread passes each of the gates, for as long as two others take the lock. So the two kinds
// meet however the threads are scheduled.
void check_exclusion(const std::vector<BiasedLock::Gate*>& gates) {
  constexpr int kHolds = 500;
  Visits visits;
  std::atomic<uint64_t> passes = 0;
  std::atomic<size_t> passing = 0;
  std::atomic<int> holding = 2;
  const auto pass_repeatedly = [&](BiasedLock::Gate* gate) {
    uint64_t count = 0;
    for (++passing; holding.load(std::memory_order_relaxed) != 0;) {
      const BiasedLock::FastGuard guard(*gate);
      visits.add(++count % 1024 == 0);
    }
    passes += count;
  };
  const auto hold_repeatedly = [&](bool only_tries) {
    while (passing != gates.size()) std::this_thread::yield();
    for (int held = 0; held < kHolds;) {
      std::this_thread::sleep_for(1us);
      if (!only_tries) {
        const BiasedLock::Guard guard(*gates.front()->lock());
        visits.add(held++ % 8 == 0);
      } else if (const BiasedLock::TryGuard guard(*gates.back()->lock()); guard) {
        visits.add(held++ % 8 == 0);
      }
    }
    --holding;
  };
  std::vector<std::thread> threads;
  threads.reserve(gates.size() + 2);
  for (const bool only_tries : {false, true}) threads.emplace_back(hold_repeatedly, only_tries);
  for (BiasedLock::Gate* gate : gates) threads.emplace_back(pass_repeatedly, gate);
  for (std::thread& thread : threads) thread.join();
  CHECK(visits.count() == passes + 2 * kHolds);
}

BiasedLock::Gate make_gate(Callers callers) {
  return {std::make_shared<BiasedLock>(), BiasedLock::prepare_for(callers)};
}

}  // namespace

Test(lock, excludes_guards_from_a_serialised_caller) {
  BiasedLock::Gate gate = make_gate(Callers::Serialised);
  check_exclusion({&gate});
}

Test(lock, excludes_everyone_among_concurrent_callers) {
  BiasedLock::Gate gate = make_gate(Callers::Concurrent);
  check_exclusion({&gate, &gate});
}

Test(lock, excludes_the_callers_of_merged_locks_from_each_other) {
  BiasedLock::Gate gates[] = {make_gate(Callers::SerialisedPerGate),
                              make_gate(Callers::SerialisedPerGate),
                              make_gate(Callers::Concurrent)};
  BiasedLock::merge(gates[2].lock(), gates[1].lock());
  BiasedLock::merge(gates[0].lock(), gates[2].lock());
  check_exclusion({&gates[0], &gates[1], &gates[2]});
}

Test(lock, takes_the_bias_from_a_thread_whose_lock_is_merged) {
  for (int round = 0; round < 50; ++round) {
    BiasedLock::Gate older = make_gate(Callers::SerialisedPerGate);
    BiasedLock::Gate younger = make_gate(Callers::SerialisedPerGate);
    Visits visits;
    std::atomic<int> passes = 0;
    std::atomic<bool> is_over = false;
    std::thread caller([&] {
      while (!is_over) {
        const BiasedLock::FastGuard guard(younger);
        visits.add(++passes % 16 == 0);
      }
    });
    while (passes < 100) std::this_thread::yield();
    BiasedLock::merge(older.lock(), younger.lock());
    for (int i = 0; i < 100; ++i) {
      const BiasedLock::FastGuard guard(older);
      visits.add(i % 16 == 0);
    }
    is_over = true;
    caller.join();
    CHECK_EQ(visits.count(), passes + 100);
  }
}
