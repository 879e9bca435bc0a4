// The completion queue against a plain queue.
#include "cq/completion_queue.hpp"

#include <criterion/criterion.h>

#include <deque>

#include "support/check.hpp"
#include "support/random.hpp"
#include "unit/heap.hpp"

using namespace lazyverbs;
using namespace support;

namespace {

CqEntry nth_completion(uint64_t n) {
  return {reinterpret_cast<void*>(n), n + 1, n + 2, reinterpret_cast<void*>(n + 3), n + 4, n + 5};
}

class Model final : ProgressSource {
 public:
  Model(size_t entry_size, uint64_t seed)
      : ProgressSource({always_dispatch, [](ProgressSource& self,
                                            int) noexcept { static_cast<Model&>(self).drive(); }}),
        entry_size_(entry_size),
        random_(seed),
        queue_(entry_size) {
    queue_.attach(*this);
  }

  void run() {
    for (int step = 0; step < 3000; ++step) {
      // Bursts make the ring grow from wherever its head is.
      if (random_.one_in(10)) produce(random_.below(random_.one_in(30) ? 600 : 4));
      if (random_.one_in(3)) take_error();
      read();
      CHECK_EQ(queue_.empty(), expected_.empty());
    }
  }

 private:
  struct Item {
    uint64_t n;
    bool failed;
  };

  void drive() noexcept {
    driven_ = true;
    if (random_.one_in(2)) produce(random_.below(6));
  }
  void prepare_to_sleep() noexcept override {}

  void produce(uint64_t count) {
    for (; count != 0; --count) {
      const Item item = expected_.emplace_back(Item{produced_ += 8, random_.one_in(40)});
      if (item.failed) {
        queue_.push_error({.entry = nth_completion(item.n), .error = -FI_ETRUNC});
      } else {
        queue_.push(nth_completion(item.n), item.n);
      }
    }
  }

  void read() {
    constexpr size_t kMost = 16;
    std::array<CqEntry, kMost + 1> entries{};
    std::array<fi_addr_t, kMost + 1> sources{};
    const size_t count = random_.below(kMost + 1);
    const bool with_sources = random_.one_in(3);
    driven_ = false;
    const ssize_t result = with_sources ? queue_.read_staged(entries.data(), count, sources.data())
                                        : queue_.read(entries.data(), count);

    decltype(entries) right_entries{};
    decltype(sources) right_sources{};
    size_t taken = 0;
    for (; taken < count && !expected_.empty() && !expected_.front().failed; ++taken) {
      const CqEntry entry = nth_completion(expected_.front().n);
      std::memcpy(reinterpret_cast<char*>(right_entries.data()) + taken * entry_size_, &entry,
                  entry_size_);
      if (with_sources) right_sources[taken] = expected_.front().n;
      expected_.pop_front();
    }
    if (taken == 0 && expected_.empty()) {
      CHECK_EQ(result, -FI_EAGAIN);
    } else {
      CHECK_EQ(result, taken == 0 && expected_.front().failed ? -FI_EAVAIL : ssize_t(taken));
    }
    CHECK(std::memcmp(entries.data(), right_entries.data(), sizeof entries) == 0);
    CHECK(sources == right_sources);
    // Only a backlog excuses a read from making progress.
    CHECK(driven_ || (count != 0 && !expected_.empty()));
  }

  void take_error() {
    const auto failure = queue_.take_error();
    CHECK_EQ(failure.has_value(), !expected_.empty() && expected_.front().failed);
    if (!failure) return;
    CHECK_EQ(failure->error, -FI_ETRUNC);
    CHECK_EQ(failure->entry.tag, nth_completion(expected_.front().n).tag);
    expected_.pop_front();
  }

  const size_t entry_size_;
  Random random_;
  CompletionQueue queue_;
  std::deque<Item> expected_;
  uint64_t produced_ = 0;
  bool driven_ = false;
};

}  // namespace

Test(completion_queue, keeps_order_in_every_format) {
  for (const size_t size : {sizeof(fi_cq_entry), sizeof(fi_cq_msg_entry), sizeof(fi_cq_data_entry),
                            sizeof(fi_cq_tagged_entry)}) {
    for (uint64_t seed = 1; seed <= 8; ++seed) {
      const Note size_note("entry size", size);
      const Note seed_note("seed", seed);
      Model(size, seed).run();
    }
  }
}

Test(completion_queue, needs_no_memory_within_its_reserve) {
  constexpr uint64_t kSize = 1000;
  CompletionQueue queue(sizeof(CqEntry));
  CHECK(queue.reserve(kSize));
  // Off its start, the ring has wrapped around whenever it spreads.
  CqEntry entry{};
  queue.push(entry);
  CHECK_EQ(queue.read(&entry, 1), 1);
  for (const uint64_t errors_every : {kSize, uint64_t{3}, uint64_t{1}}) {
    unit::heap().exhausted = true;
    for (uint64_t n = 0; n < kSize; ++n) {
      n % errors_every == 0 ? queue.push_error({.entry = nth_completion(n), .error = -FI_EIO})
                            : queue.push(nth_completion(n));
    }
    unit::heap().exhausted = false;
    for (uint64_t n = 0; n < kSize; ++n) {
      CHECK_EQ(queue.read(&entry, 1), n % errors_every == 0 ? -FI_EAVAIL : 1);
      if (n % errors_every == 0) entry = queue.take_error().value_or(CqError()).entry;
      CHECK_EQ(entry.tag, nth_completion(n).tag);
    }
    CHECK(queue.empty());
  }
}

Test(completion_queue, reports_what_it_drops_for_want_of_memory) {
  constexpr size_t kCount = 1000;
  CompletionQueue queue(sizeof(CqEntry));
  for (uint64_t n = 0; n < kCount; ++n) {
    queue.push(nth_completion(n));
    unit::heap().exhausted = true;
  }
  unit::heap().exhausted = false;

  CqEntry entry{};
  uint64_t kept = 0;
  while (queue.read(&entry, 1) == 1) CHECK_EQ(entry.tag, nth_completion(kept++).tag);
  CHECK(kept > 0 && kept < kCount);
  CHECK_EQ(queue.read(&entry, 1), -FI_EAVAIL);
  CHECK_EQ(queue.take_error().value_or(CqError()).error, -FI_EOVERRUN);
  CHECK_EQ(queue.read(&entry, 1), -FI_EAGAIN);
  queue.push(nth_completion(0));
  CHECK_EQ(queue.read(&entry, 1), 1);
}
