// Without FI_MR_ALLOCATED a region is a range of addresses, whatever pages are there at the time.
#include <criterion/criterion.h>
#include <sys/mman.h>

#include <list>

#include "fabric/onesided/support/atomic.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "fabric/scale/pages.hpp"
#include "fabric/site/stats.hpp"
#include "support/ports.hpp"
#include "support/progress.hpp"
#include "support/user.hpp"

using namespace onesided;
using scale::kPagesSize;

namespace {

// The first call of either side is the write itself, so nothing else can have warned the initiator.
void expect_access_to(Pair& pair, const fi_rma_iov& remote, char* memory) {
  for (const size_t size : {size_t{8}, remote.len}) {
    const size_t offset = (remote.len - size) / 2;
    const fi_rma_iov piece{remote.addr + offset, size, remote.key};
    const std::string written = pattern(fresh_seed(), size);
    CHECK_EQ(put(pair.a, pair.to_b, piece, written), 0);
    pair.flush();
    CHECK(std::string(memory + offset, size) == written);
    const std::string stored = pattern(fresh_seed(), size);
    stored.copy(memory + offset, size);
    CHECK(get(pair.a, pair.to_b, piece) == stored);
  }
}

void expect_no_access_to(Pair& pair, const fi_rma_iov& remote) {
  for (const size_t size : {size_t{8}, remote.len}) {
    const Piece piece{{remote.addr + remote.len - size, size, remote.key}};
    CHECK_EQ(Write(pair.a, pair.to_b, piece).await(), FI_EACCES);
    CHECK_EQ(Read(pair.a, pair.to_b, piece).await(), FI_EACCES);
  }
  const Piece word{{remote.addr + remote.len - 8, 8, remote.key}};
  CHECK_EQ(Atomic(pair.a, pair.to_b, word, fetch_add(1)).await(), FI_EACCES);
}

}  // namespace

Test(remapping, a_range_is_reached_while_it_is_mapped) {
  Pair pair(in_mode(0));
  const scale::MappedPages pages;
  CHECK_EQ(munmap(pages.data(), kPagesSize), 0);
  const Registration region(pair.b, pages.data(), kPagesSize);
  const fi_rma_iov whole = region.remote(0, kPagesSize);
  for (int round = 0; round < 2; ++round) {
    expect_no_access_to(pair, whole);
    CHECK(pages.try_to_map_again());
    expect_access_to(pair, whole, pages.data());
    CHECK_EQ(munmap(pages.data(), kPagesSize), 0);
  }
}

// By then the target no longer asks the kernel about each access.
Test(remapping, memory_that_has_been_much_used_is_refused_once_it_is_gone) {
  Pair pair(in_mode(0));
  const scale::MappedPages pages;
  const Registration region(pair.b, pages.data(), kPagesSize);
  const auto use = [&] {
    for (int i = 0; i < 40; ++i)
      CHECK_EQ(Atomic(pair.a, pair.to_b, Piece{region.remote(0, 8)}, add(1)).await(), 0);
  };
  use();
  CHECK_EQ(mprotect(pages.data(), kPagesSize, PROT_NONE), 0);
  CHECK_EQ(fi_mr_refresh(region.get(), nullptr, 0, 0), 0);
  expect_no_access_to(pair, region.remote(0, kPagesSize));
  CHECK_EQ(mprotect(pages.data(), kPagesSize, PROT_READ | PROT_WRITE), 0);
  use();
  CHECK_EQ(munmap(pages.data(), kPagesSize), 0);
  expect_no_access_to(pair, region.remote(0, kPagesSize));
}

Test(remapping, a_write_that_ends_in_a_gap_changes_nothing) {
  Pair pair(in_mode(0));
  const scale::MappedPages pages;
  constexpr size_t kKept = 64 * kKiB;
  CHECK_EQ(munmap(pages.data() + kKept, kPagesSize - kKept), 0);
  const Registration region(pair.b, pages.data(), kPagesSize);
  const std::string before(pages.data(), kKept);
  // With the mapped part unknown to the initiator, and then known.
  for (int round = 0; round < 2; ++round) {
    expect_no_access_to(pair, region.remote(0, kPagesSize));
    CHECK(get(pair.a, pair.to_b, region.remote(0, kKept)) == before);
  }
}

Test(remapping, an_access_reaches_the_new_pages_after_every_kind_of_change) {
  Pair pair(in_mode(0));
  for (const scale::Change& change : scale::changes_to_mappings()) {
    const Note note(change.name);
    const std::unique_ptr<scale::Pages> pages = change.make_pages();
    const Registration region(pair.b, pages->data(), kPagesSize);
    expect_access_to(pair, region.remote(0, kPagesSize), pages->data());
    change.apply(*pages);
    expect_access_to(pair, region.remote(0, kPagesSize), pages->data());
  }
}

Test(remapping, one_region_can_be_the_whole_address_space) {
  static char in_data[64] = {1};
  char on_stack[64] = {};
  std::string on_heap(64, 'h');
  const scale::MappedPages anonymous;
  const scale::MappedPages shared(MAP_SHARED | MAP_ANONYMOUS, -1);
  for (const int mode : {0, FI_MR_VIRT_ADDR | FI_MR_PROV_KEY}) {
    Pair pair(in_mode(mode));
    const Registration all(pair.b, nullptr, SIZE_MAX);
    const auto at = [&](const void* start, size_t size) {
      return all.remote(reinterpret_cast<uintptr_t>(start), size);
    };
    for (char* memory : {in_data, on_stack, on_heap.data()})
      expect_access_to(pair, at(memory, 64), memory);
    for (char* memory : {anonymous.data(), shared.data()})
      expect_access_to(pair, at(memory, kPagesSize), memory);
    // No pin of it would be safe.
    const uint64_t pinned = site::stats_of(pair.b.domain).pinned_bytes;
    const scale::MappedPages untouched;
    expect_access_to(pair, at(untouched.data(), 64), untouched.data());
    CHECK_EQ(site::stats_of(pair.b.domain).pinned_bytes, pinned);
    expect_no_access_to(pair, at(nullptr, 4096));
    expect_no_access_to(pair, all.remote(SIZE_MAX - 4096, 4096));
    const char* const constant = "constant";
    CHECK_EQ(get(pair.a, pair.to_b, at(constant, 8)), constant);
    CHECK_EQ(put(pair.a, pair.to_b, at(constant, 8), "12345678"), FI_EACCES);
  }
}

Test(remapping, what_cannot_be_pinned_is_served_in_order_with_what_can) {
  Pair pair(in_mode(0));
  const scale::MappedPages served(MAP_SHARED | MAP_ANONYMOUS, -1);
  const Registration data(pair.b, served.data(), kPagesSize);
  Region flag(pair.b, 8);
  for (int round = 0; round < 5; ++round) {
    const std::string bytes = pattern(fresh_seed(), round % 2 == 0 ? kPagesSize : 8);
    const fi_rma_iov remote = data.remote(0, bytes.size());
    fi_context2 context{};
    CHECK_EQ(retry_while_busy([&] {
               return fi_write(pair.a.ep(), bytes.data(), bytes.size(), nullptr, pair.to_b,
                               remote.addr, remote.key, &context);
             }),
             0);
    const Write after(pair.a, pair.to_b, flag.whole());
    // Only the initiator is polled, so the adapter would get far ahead.
    wait_until("the flag",
               [&] { return pair.b.set_polling(Polling::Paused), flag.is_as_recorded(); });
    CHECK(std::string(served.data(), bytes.size()) == bytes);
    pair.b.set_polling(Polling::Read);
    after.expect_done();
    pair.a.tx().expect_done(&context, FI_RMA | FI_WRITE);
  }
}

Test(remapping, a_region_above_the_limit_on_locked_memory_is_served_by_the_processor) {
  Pair pair(in_mode(kBasicMode));
  transfer(pair, {});
  std::string memory(32 * kMiB, '\0');
  set_soft_limit(RLIMIT_MEMLOCK, 16 * kMiB);
  Owned<fid_mr> region;
  CHECK_EQ(fi_mr_reg(pair.b.domain.get(), memory.data(), memory.size(), kRemoteAccess, 0, 0, 0,
                     region.out(), nullptr),
           0);
  char* const start = &memory[memory.size() - kPagesSize];
  expect_access_to(pair, {reinterpret_cast<uintptr_t>(start), kPagesSize, fi_mr_key(region.get())},
                   start);
}

Test(remapping, changed_memory_is_pinned_again_later) {
  require_device();
  Pair pair(in_mode(0));
  const scale::MappedPages pages;
  const Registration region(pair.b, pages.data(), kPagesSize);
  const auto is_pinned_after = [&](uint64_t before) {
    return site::stats_of(pair.b.domain).pinned_bytes == before + kPagesSize;
  };
  transfer(pair, {});
  const uint64_t before = site::stats_of(pair.b.domain).pinned_bytes;
  expect_access_to(pair, region.remote(0, 64), pages.data());
  CHECK(is_pinned_after(before));
  CHECK_EQ(madvise(pages.data(), kPagesSize, MADV_DONTNEED), 0);
  wait_until("the old pages to be let go", [&] { return !is_pinned_after(before); });
  expect_access_to(pair, region.remote(0, 64), pages.data());
  CHECK(is_pinned_after(before));
}

Test(remapping, a_refresh_follows_pages_that_nothing_watches) {
  Pair pair(in_mode(FI_MR_ALLOCATED));
  const scale::MappedPages pages;
  const Registration region(pair.b, pages.data(), kPagesSize);
  expect_access_to(pair, region.remote(0, kPagesSize), pages.data());
  CHECK_EQ(madvise(pages.data(), kPagesSize, MADV_DONTNEED), 0);
  const iovec inside{pages.data(), kPagesSize};
  const iovec outside{pages.data() + 1, kPagesSize};
  CHECK_EQ(fi_mr_refresh(region.get(), &outside, 1, 0), -FI_EINVAL);
  CHECK_EQ(fi_mr_refresh(region.get(), &inside, 1, FI_SEND), -FI_EBADFLAGS);
  CHECK_EQ(fi_mr_refresh(region.get(), &inside, 1, 0), 0);
  expect_access_to(pair, region.remote(0, kPagesSize), pages.data());
  CHECK_EQ(fi_mr_refresh(region.get(), nullptr, 0, 0), 0);

  Node basic(in_mode(kBasicMode));
  CHECK_EQ(fi_mr_refresh(Region(basic, 8).get(), nullptr, 0, 0), -FI_ENOSYS);
}

// Each revocation empties the whole cache, and the change retires the extent that is being written.
Test(remapping, transfers_under_way_outlast_what_happens_to_other_memory) {
  constexpr size_t kSteady = 64 * kKiB;
  Pair pair(in_mode(0));
  const scale::MappedPages pages;
  const Registration region(pair.b, pages.data(), kPagesSize);
  for (int round = 0; round < 6; ++round) {
    const Note note("round", static_cast<uint64_t>(round));
    Region brief(pair.b, 8, kRemoteAccess, 1);
    Write(pair.a, pair.to_b, brief.whole()).expect_done();
    std::list<Write> writes;
    for (int i = 0; i < 40; ++i)
      writes.emplace_back(pair.a, pair.to_b, Piece{region.remote(0, i % 4 == 0 ? kSteady : 8)});
    brief.close();
    if (round == 3)
      CHECK_EQ(madvise(pages.data() + kSteady, kPagesSize - kSteady, MADV_DONTNEED), 0);
    for (const Write& write : writes) write.expect_done();
    expect_access_to(pair, region.remote(0, kPagesSize), pages.data());
  }
}
