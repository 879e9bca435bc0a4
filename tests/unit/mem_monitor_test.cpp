// The watch over memory that has kept registrations, on the kernel's real userfaultfd.
#include <criterion/criterion.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>

#include <list>
#include <thread>

#include "fabric/scale/confinement.hpp"
#include "fabric/scale/pages.hpp"
#include "mr/mem_monitor.hpp"
#include "support/check.hpp"

using namespace lazyverbs;
using namespace std::chrono_literals;
using scale::IdleChild;
using scale::kPagesSize;
using scale::MappedPages;
using scale::Pages;
using scale::Via;
using support::Note;

namespace {

AddressRange range_of(const Pages& pages, size_t offset = 0, size_t size = kPagesSize) {
  const auto start = reinterpret_cast<uintptr_t>(pages.data()) + offset;
  return {start, start + size};
}

// The application's own.
class Userfaultfd {
 public:
  [[nodiscard]] bool follow(AddressRange range) const {
    uffdio_register request{{range.begin, range.size()}, UFFDIO_REGISTER_MODE_WP, 0};
    return is_usable_ && ioctl(file_.get(), UFFDIO_REGISTER, &request) == 0;
  }

 private:
  Fd file_{static_cast<int>(syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY))};
  uffdio_api api_{UFFD_API, 0, 0};
  bool is_usable_ = ioctl(file_.get(), UFFDIO_API, &api_) == 0;
};

void eventually(const char* what, const std::function<bool()>& holds) {
  const Note note(what);
  for (const auto deadline = Clock::now() + 60s; !holds(); std::this_thread::sleep_for(1ms)) {
    CHECK(Clock::now() < deadline);
  }
}

// Uses a watch as a cache does.
struct Watcher {
  Watcher() {
    if (!Userfaultfd().follow(range_of(MappedPages()))) support::skip("needs userfaultfd");
    CHECK(drain());
  }

  bool drain() {
    return watch.drain(position, [&](AddressRange range) { told.push_back(range); });
  }
  // What it has been told before then no longer counts.
  bool keeps(AddressRange range) {
    const bool is_kept = drain() && watch.watch(range);
    told.clear();
    return is_kept;
  }
  bool would_reuse(AddressRange range) {
    return drain() &&
           std::ranges::none_of(told, [&](AddressRange each) { return each.overlaps(range); });
  }

  MemMonitor watch;
  uint64_t position = 0;
  std::vector<AddressRange> told;
};

void expect_every_change_told() {
  Watcher watcher;
  const MappedPages bystander;
  CHECK(watcher.keeps(range_of(bystander)));
  for (const scale::Change& change : scale::all_changes()) {
    const Note note(change.name);
    const std::unique_ptr<Pages> pages = change.make_pages();
    std::memset(pages->data(), 1, kPagesSize);
    CHECK(watcher.keeps(range_of(*pages)));
    CHECK(watcher.would_reuse(range_of(*pages)));
    change.apply(*pages);
    CHECK(!watcher.would_reuse(range_of(*pages, kPagesSize / 2, 1)));
    CHECK(watcher.would_reuse(range_of(bystander)));
  }
}

}  // namespace

Test(mem_monitor, tells_of_every_change) { expect_every_change_told(); }

Test(mem_monitor, follows_what_takes_the_place_of_changed_memory) {
  Watcher watcher;
  const std::vector<scale::Change> changes = scale::changes_to_mappings();
  const std::list<MappedPages> buffers(changes.size());
  auto pages = buffers.begin();
  for (const scale::Change& change : changes) {
    CHECK(watcher.keeps(range_of(*pages)));
    change.apply(*pages++);
  }
  for (const MappedPages& each : buffers) {
    eventually("it is kept again", [&] { return watcher.keeps(range_of(each)); });
    changes.front().apply(each);
    CHECK(!watcher.would_reuse(range_of(each, kPagesSize / 2, 1)));
  }
}

Test(mem_monitor, keeps_nothing_without_userfaultfd) {
  scale::forbid_userfaultfd();
  MemMonitor watch;
  uint64_t position = 0;
  for (int i = 0; i < 2; ++i) CHECK(!watch.drain(position, [](AddressRange) {}));
}

Test(mem_monitor, refuses_memory_that_it_cannot_answer_for) {
  Watcher watcher;
  const Fd file(memfd_create("pages", MFD_CLOEXEC));
  CHECK_EQ(ftruncate(file.get(), kPagesSize), 0);
  CHECK(!watcher.keeps(range_of(MappedPages(MAP_SHARED, file.get()))));
  CHECK(!watcher.keeps(range_of(MappedPages(MAP_PRIVATE, file.get()))));
  CHECK(!watcher.keeps(range_of(MappedPages(MAP_SHARED | MAP_ANONYMOUS, -1))));

  const MappedPages partly_shared;
  CHECK(mmap(partly_shared.data() + (kPagesSize / 3), 1, PROT_READ, MAP_SHARED | MAP_FIXED,
             file.get(), 0) != MAP_FAILED);
  CHECK(!watcher.keeps(range_of(partly_shared)));

  const MappedPages with_gap;
  CHECK_EQ(munmap(with_gap.data() + (kPagesSize / 3), 1), 0);
  CHECK(!watcher.keeps(range_of(with_gap)));

  const MappedPages taken;
  const Userfaultfd own;
  CHECK(own.follow(range_of(taken)));
  CHECK(!watcher.keeps(range_of(taken)));
}

Test(mem_monitor, refuses_system_v_memory) {
  Watcher watcher;
  const int segment = shmget(IPC_PRIVATE, kPagesSize, 0600);
  if (segment < 0) support::skip("needs System V shared memory");
  void* start = shmat(segment, nullptr, 0);
  CHECK_EQ(shmctl(segment, IPC_RMID, nullptr), 0);
  CHECK(!watcher.keeps(AddressRange::of({static_cast<std::byte*>(start), kPagesSize})));
  CHECK_EQ(shmdt(start), 0);
}

Test(mem_monitor, waits_for_pages_that_are_being_dropped) {
  Watcher watcher;
  const MappedPages pages;
  CHECK(watcher.keeps(range_of(pages)));
  const Clock::time_point before = Clock::now();
  CHECK_EQ(madvise(pages.data(), 1, MADV_DONTNEED), 0);
  CHECK(watcher.keeps(range_of(pages, kPagesSize / 2, 100)));
  eventually("it is kept again", [&] { return watcher.keeps(range_of(pages)); });
  CHECK(Clock::now() - before >= 1s);
}

Test(mem_monitor, does_not_split_a_mapping) {
  Watcher watcher;
  const MappedPages pages;
  CHECK(watcher.keeps(range_of(pages, kPagesSize / 3, kPagesSize / 3)));
  CHECK(mremap(pages.data(), kPagesSize, 2 * kPagesSize, 0) == pages.data());
  CHECK_EQ(munmap(pages.data() + kPagesSize, kPagesSize), 0);
}

Test(mem_monitor, loses_no_change_when_the_log_overflows) {
  Watcher watcher;
  const MappedPages noisy;
  CHECK(watcher.keeps(range_of(noisy)));
  // Around the size of the log.
  for (const int later_changes : {254, 255, 256, 257, 1000}) {
    const Note note("later changes", static_cast<uint64_t>(later_changes));
    const MappedPages pages;
    // Twice, because the new mapping must not pass for one that is followed already.
    for (const int noise : {later_changes, 0}) {
      eventually("it is kept", [&] { return watcher.keeps(range_of(pages)); });
      scale::changes_to_mappings().front().apply(pages);
      for (int i = 0; i < noise; ++i) CHECK_EQ(madvise(noisy.data(), 1, MADV_DONTNEED), 0);
      CHECK(!watcher.would_reuse(range_of(pages)));
    }
  }
}

Test(mem_monitor, is_never_behind_a_thread_that_reuses_an_address) {
  Watcher watcher;
  const MappedPages pages;
  for (int round = 0; round < 500; ++round) {
    CHECK(watcher.keeps(range_of(pages)));
    const std::jthread other([&] { CHECK_EQ(munmap(pages.data(), kPagesSize), 0); });
    while (!pages.try_to_map_again()) std::this_thread::yield();
    CHECK(!watcher.would_reuse(range_of(pages)));
  }
}

Test(mem_monitor, goes_on_after_a_fork) {
  Watcher watcher;
  for (const Via via : scale::kBothWays) {
    const MappedPages pages;
    CHECK(watcher.keeps(range_of(pages)));
    const IdleChild child(via);
    CHECK(watcher.would_reuse(range_of(pages)));
    scale::changes_to_mappings().front().apply(pages);
    CHECK(!watcher.would_reuse(range_of(pages)));
  }
}

// The child has a copy of the descriptor, so closing ours releases nobody. The threads would hang.
Test(mem_monitor, leaves_no_thread_waiting_when_it_stops) {
  for (int round = 0; round < 200; ++round) {
    const MappedPages pages[3];
    Watcher watcher;
    for (const MappedPages& each : pages) CHECK(watcher.keeps(range_of(each)));
    std::optional<IdleChild> child(Via::SystemCall);
    std::atomic<bool> has_stopped = false;
    std::atomic<size_t> running = 0;
    std::vector<std::jthread> threads;
    for (const MappedPages& each : pages) {
      threads.emplace_back([&] {
        for (++running; !has_stopped;) madvise(each.data(), 1, MADV_DONTNEED);
        madvise(each.data(), 1, MADV_DONTNEED);
        --running;
      });
    }
    while (running != threads.size()) std::this_thread::yield();
    watcher.watch.stop();
    has_stopped = true;
    eventually("the threads end", [&] { return running == 0; });
    CHECK(!watcher.drain());
  }
}

Test(mem_monitor, a_change_waits_for_the_holds_on_its_pages_and_for_no_other) {
  for (const scale::Change& change : scale::changes_to_mappings()) {
    const Note note(change.name);
    Watcher watcher;
    const Fd event(eventfd(0, EFD_NONBLOCK));
    const std::unique_ptr<Pages> pages = change.make_pages();
    const MappedPages others;
    auto hold = watcher.watch.hold(range_of(*pages), event);
    const auto other_hold = watcher.watch.hold(range_of(others), event);
    CHECK(hold != nullptr && other_hold != nullptr);
    const uint64_t generation = watcher.watch.generation();

    std::atomic<bool> has_returned = false;
    std::thread changer([&] {
      change.apply(*pages);
      has_returned = true;
    });
    eventfd_t raised = 0;
    eventually("the hold to hear of it", [&] { return eventfd_read(event.get(), &raised) == 0; });
    CHECK(hold->has_changed());
    // Time for a thread that is not held to get away. Load cannot make this fail.
    std::this_thread::sleep_for(5ms);
    CHECK(!has_returned || hold->has_timed_out());
    CHECK(watcher.watch.generation() != generation);
    hold.reset();
    changer.join();
    CHECK(!other_hold->has_changed());
  }
}

Test(mem_monitor, a_hold_that_is_never_released_is_given_up) {
  Watcher watcher;
  const Fd event(eventfd(0, EFD_NONBLOCK));
  const MappedPages pages;
  const auto hold = watcher.watch.hold(range_of(pages), event);
  CHECK_EQ(madvise(pages.data(), kPagesSize, MADV_DONTNEED), 0);
  CHECK(hold->has_timed_out());
}
