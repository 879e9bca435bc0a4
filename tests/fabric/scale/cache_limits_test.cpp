// What the cache of registrations may cost an application.
#include <criterion/criterion.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <list>
#include <optional>

#include "fabric/scale/confinement.hpp"
#include "fabric/scale/large_transfers.hpp"
#include "support/kernel_counts.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"
#include "support/user.hpp"

using namespace scale;

namespace {

void expect_at_most_kept(LargeTransfers& transfers, size_t limit) {
  std::list<MappedPages> buffers(2 * limit / kPagesSize);
  transfers.expect_caching(buffers.front());
  for (const MappedPages& pages : buffers) {
    CHECK(transfers.carries(pages, Role::Written));
    CHECK_LE(transfers.cached_bytes(), limit);
  }
}

}  // namespace

Test(cache, keeps_no_more_than_its_setting) {
  set_setting("FI_LAZYVERBS_MR_CACHE", std::to_string(3 * kPagesSize));
  LargeTransfers transfers;
  expect_at_most_kept(transfers, 3 * kPagesSize);
}

Test(cache, keeps_no_more_than_half_of_the_lockable_memory) {
  require_device();
  // Root can pin past the limit.
  require_root();
  set_soft_limit(RLIMIT_MEMLOCK, 6 * kPagesSize);
  LargeTransfers transfers;
  expect_at_most_kept(transfers, 3 * kPagesSize);
}

Test(cache, keeps_nothing_when_it_is_off) {
  set_setting("FI_LAZYVERBS_MR_CACHE", "0");
  LargeTransfers transfers;
  CHECK_EQ(transfers.stale_roles(MappedPages()), "");
  CHECK_EQ(transfers.cached_bytes(), 0);
}

Test(cache, makes_room_when_pinning_fails) {
  require_device();

  LargeTransfers transfers;
  const MappedPages cached;
  const MappedPages wanted;
  size_t pinned = 0;
  wait_until("just that buffer to be kept", [&] {
    transfers.expect_caching(cached);
    pinned = pinned_bytes();
    return transfers.cached_bytes() == kPagesSize;
  });
  set_soft_limit(RLIMIT_MEMLOCK, pinned);
  const Registration region(transfers.pair.a, wanted.data(), kPagesSize);
  // The key says whether it has an rkey.
  CHECK_EQ(region.remote(0, 0).key >> 51U & 1U, 1);

  // Now there is no room to be made, which shows that the limit binds.
  const Registration unpinned(transfers.pair.a, cached.data(), kPagesSize);
  CHECK_EQ(unpinned.remote(0, 0).key >> 51U & 1U, 0);
  CHECK_EQ(pinned_bytes(), pinned);
  CHECK_EQ(transfers.stale_roles(cached), "");
}

Test(cache, empties_at_rest_without_a_call_and_at_once_on_closing) {
  LargeTransfers transfers;
  const MappedPages pages;
  transfers.expect_caching(pages);
  CHECK_EQ(transfers.stale_roles(pages), "");
  transfers.pair.a.set_polling(Polling::Paused);
  transfers.pair.b.set_polling(Polling::Paused);
  wait_until("the cache to empty", [&] { return transfers.cached_bytes() == 0; });

  transfers.pair.a.set_polling(Polling::Read);
  transfers.pair.b.set_polling(Polling::Read);
  CHECK_EQ(transfers.stale_roles(pages), "");
  transfers.pair.a.endpoint.close();
  transfers.pair.b.endpoint.close();
  // The region of the transfers is still open.
  CHECK_EQ(pinned_bytes(), kPagesSize);
}

Test(cache, a_mapping_that_was_partly_sent_can_still_be_moved) {
  struct Middle : Pages {
    explicit Middle(void* whole) { data_ = static_cast<char*>(whole) + kPagesSize; }
  };
  LargeTransfers transfers;
  void* whole =
      mmap(nullptr, 3 * kPagesSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(whole != MAP_FAILED);
  transfers.expect_caching(Middle(whole));
  whole = mremap(whole, 3 * kPagesSize, 64 * kPagesSize, MREMAP_MAYMOVE);
  CHECK(whole != MAP_FAILED);
  CHECK_EQ(transfers.stale_roles(Middle(whole)), "");
  CHECK_EQ(munmap(whole, 64 * kPagesSize), 0);
}

Test(cache, unmapping_does_not_hang_once_the_fabric_is_closed) {
  const MappedPages pages;
  std::optional<IdleChild> child;
  {
    LargeTransfers transfers;
    transfers.expect_caching(pages);
    child.emplace(Via::SystemCall);
  }
  CHECK_EQ(munmap(pages.data(), kPagesSize), 0);
  CHECK(pages.try_to_map_again());
}
