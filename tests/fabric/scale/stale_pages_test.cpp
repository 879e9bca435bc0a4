// A kept registration never stands in for memory whose pages have changed since.
#include <criterion/criterion.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "fabric/scale/confinement.hpp"
#include "fabric/scale/large_transfers.hpp"
#include "faults/support/scale.hpp"
#include "support/log_capture.hpp"
#include "support/ports.hpp"
#include "support/progress.hpp"

using namespace scale;

namespace {

// One change for each test would hide how many are affected.
void expect_fresh_pages_after(LargeTransfers& transfers, const std::vector<Change>& changes) {
  std::string stale;
  for (const Change& change : changes) {
    const Note note(change.name);
    const std::unique_ptr<Pages> pages = change.make_pages();
    CHECK_EQ(transfers.stale_roles(*pages), "");
    change.apply(*pages);
    const std::string roles = transfers.stale_roles(*pages);
    if (!roles.empty()) stale += "\n" + change.name + ":" + roles;
  }
  CHECK_EQ(stale, "");
}

std::vector<Change> some_changes() {
  const std::vector<Change> all = changes_to_mappings();
  std::vector<Change> some;
  for (const uint64_t nth : faults::choose(all.size(), 3)) some.push_back(all[nth - 1]);
  return some;
}

class MemoryFile {
 public:
  MemoryFile() { CHECK_EQ(ftruncate(file_, kPagesSize), 0); }
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile() { close(file_); }

  [[nodiscard]] int get() const { return file_; }
  void punch() const {
    CHECK_EQ(fallocate(file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, kPagesSize), 0);
  }
  void empty_and_extend() const {
    CHECK_EQ(ftruncate(file_, 0), 0);
    CHECK_EQ(ftruncate(file_, kPagesSize), 0);
  }

 private:
  int file_ = memfd_create("pages", MFD_CLOEXEC);
};

}  // namespace

Test(cache, no_change_leaves_stale_pages) {
  LargeTransfers transfers;
  transfers.expect_caching(MappedPages());
  expect_fresh_pages_after(transfers, all_changes());
}

Test(cache, without_userfaultfd_nothing_is_kept) {
  require_device();
  forbid_userfaultfd();
  capture_log();
  LargeTransfers transfers;
  expect_fresh_pages_after(transfers, some_changes());
  CHECK_EQ(transfers.cached_bytes(), 0);
  CHECK(take_log().find("registrations are not cached") != std::string::npos);
}

Test(cache, a_fork_leaves_the_parent_on_its_pages) {
  LargeTransfers transfers;
  const MappedPages pages;
  transfers.expect_caching(pages);
  for (const Via via : kBothWays) {
    CHECK_EQ(transfers.stale_roles(pages), "");
    const IdleChild child(via);
    CHECK_EQ(transfers.stale_roles(pages), "");
  }
}

// The kernel backs these with its one page of zeros, until they are written.
Test(cache, pages_that_were_first_sent_untouched_are_not_stale) {
  LargeTransfers transfers;
  const MappedPages pages;
  Pair& pair = transfers.pair;
  std::string received(kPagesSize, 'x');
  CHECK_EQ(fi_recv(pair.b.ep(), received.data(), kPagesSize, nullptr, pair.to_a, &received), 0);
  CHECK_EQ(fi_send(pair.a.ep(), pages.data(), kPagesSize, nullptr, pair.to_b, &pair), 0);
  CHECK_EQ(-pair.a.tx().take(&pair).error, 0);
  CHECK_EQ(-pair.b.rx().take(&received).error, 0);
  CHECK(received == std::string(kPagesSize, '\0'));
  CHECK(transfers.carries(pages, Role::Sent));
}

Test(cache, memory_that_others_can_take_away_is_not_stale) {
  LargeTransfers transfers;
  const MemoryFile file;
  const MappedPages shared(MAP_SHARED, file.get());
  const MappedPages copied(MAP_PRIVATE, file.get());
  for (const MappedPages* pages : {&shared, &copied}) {
    CHECK_EQ(transfers.stale_roles(*pages), "");
    file.punch();
    CHECK_EQ(transfers.stale_roles(*pages), "");
    file.empty_and_extend();
    CHECK_EQ(transfers.stale_roles(*pages), "");
  }

  const MappedPages anonymous(MAP_SHARED | MAP_ANONYMOUS, -1);
  CHECK_EQ(transfers.stale_roles(anonymous), "");
  void* alias = mremap(anonymous.data(), 0, kPagesSize, MREMAP_MAYMOVE);
  CHECK(alias != MAP_FAILED);
  CHECK_EQ(madvise(alias, kPagesSize, MADV_REMOVE), 0);
  CHECK_EQ(munmap(alias, kPagesSize), 0);
  CHECK_EQ(transfers.stale_roles(anonymous), "");
}

Test(cache, a_change_is_not_lost_among_more_than_the_log_holds) {
  LargeTransfers transfers;
  const MappedPages pages;
  const MappedPages noisy;
  transfers.expect_caching(noisy);
  CHECK_EQ(transfers.stale_roles(pages), "");
  changes_to_mappings().front().apply(pages);
  for (int i = 0; i < 300; ++i) CHECK_EQ(madvise(noisy.data(), 1, MADV_DONTNEED), 0);
  CHECK_EQ(transfers.stale_roles(pages), "");
}

Test(cache, other_threads_change_memory_during_transfers) {
  struct Slot {
    std::unique_ptr<Pages> pages = std::make_unique<MappedPages>();
    std::atomic<bool> is_being_changed = false;
  };
  const std::vector<Change> changes = changes_to_mappings();
  const size_t rounds = faults::is_full_run() ? 10 * changes.size() : changes.size() / 2;
  LargeTransfers transfers;
  Slot slots[2];
  transfers.expect_caching(*slots[0].pages);
  const auto change_repeatedly = [&](size_t index) {
    for (size_t round = 0; round < rounds; ++round) {
      slots[index].is_being_changed.wait(false);
      const IdleChild child(kBothWays[round % 2]);
      changes[((2 * round) + index) % changes.size()].apply(*slots[index].pages);
      slots[index].is_being_changed = false;
    }
  };
  const std::jthread threads[] = {std::jthread(change_repeatedly, 0),
                                  std::jthread(change_repeatedly, 1)};
  for (size_t round = 0; round <= rounds; ++round) {
    const Note note("round", round);
    for (Slot& slot : slots) {
      wait_until("the other thread", [&] { return !slot.is_being_changed; });
      CHECK_EQ(transfers.stale_roles(*slot.pages), "");
      // A patch does not merge with a followed mapping, and mremap cannot span the two.
      slot.pages = std::make_unique<MappedPages>();
      CHECK_EQ(transfers.stale_roles(*slot.pages), "");
      slot.is_being_changed = true;
      slot.is_being_changed.notify_one();
    }
  }
}

Test(cache, an_address_is_used_again_before_its_unmapping_has_returned) {
  LargeTransfers transfers;
  const MappedPages pages;
  transfers.expect_caching(pages);
  for (size_t round = 0; round < (faults::is_full_run() ? 400U : 16U); ++round) {
    const Note note("round", round);
    const Role role = kEveryRole[round % std::size(kEveryRole)];
    CHECK(transfers.carries(pages, role));
    const std::jthread other([&] { CHECK_EQ(munmap(pages.data(), kPagesSize), 0); });
    while (!pages.try_to_map_again()) continue;
    CHECK(transfers.carries(pages, role));
  }
}
