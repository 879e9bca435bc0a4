// Transfers that bring a region's descriptor, and entries of the cache that overlap.
#include <criterion/criterion.h>
#include <sys/mman.h>

#include "fabric/scale/confinement.hpp"
#include "fabric/scale/large_transfers.hpp"
#include "fabric/site/stats.hpp"
#include "support/kernel_counts.hpp"
#include "support/ports.hpp"

using namespace scale;

namespace {

void open_region(Node& node, const Pages& pages, Owned<fid_mr>& region) {
  CHECK_EQ(fi_mr_reg(node.domain.get(), pages.data(), kPagesSize,
                     FI_SEND | FI_RECV | FI_READ | FI_WRITE, 0, 0, 0, region.out(), nullptr),
           0);
}

void replace_pages(const Pages& pages) {
  CHECK(mmap(pages.data(), kPagesSize, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == pages.data());
}

}  // namespace

Test(descriptors, spare_registering_anew_where_the_kernel_cannot_watch) {
  require_device();
  forbid_userfaultfd();
  LargeTransfers transfers;
  const MappedPages pages;
  Owned<fid_mr> region;
  open_region(transfers.pair.a, pages, region);
  for (const Role role : kEveryRole) {
    const uint64_t hits = site::stats_of(transfers.pair.a.domain).cache_hits;
    wait_until("a hit", [&] {
      CHECK(transfers.carries(pages, role, fi_mr_desc(region.get())));
      return site::stats_of(transfers.pair.a.domain).cache_hits > hits;
    });
  }
  // Without the descriptor nothing is promised, as when a library's own cache has gone stale.
  replace_pages(pages);
  CHECK_EQ(transfers.stale_roles(pages), "");

  void* closed = fi_mr_desc(region.get());
  region.close();
  CHECK_EQ(transfers.cached_bytes(), 0);
  for (void* desc : {closed, static_cast<void*>(&transfers)}) {
    for (const Role role : kEveryRole) CHECK(transfers.carries(pages, role, desc));
    CHECK_EQ(transfers.cached_bytes(), 0);
  }
}

Test(descriptors, a_local_region_opens_no_device) {
  require_device();
  Node node(with_rma());
  const MappedPages pages;
  Owned<fid_mr> region;
  open_region(node, pages, region);
  CHECK(fi_mr_desc(region.get()) != nullptr);
  CHECK_EQ(open_contexts(), 0);
}

Test(descriptors, overlapping_transfers_share_one_registration) {
  struct Window : Pages {
    explicit Window(char* start) { data_ = start; }
  };
  constexpr size_t kStep = kPagesSize / 4;
  LargeTransfers transfers;
  auto* whole = static_cast<char*>(
      mmap(nullptr, 2 * kPagesSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  CHECK(whole != MAP_FAILED);
  transfers.expect_caching(Window(whole));
  for (size_t offset = kStep; offset <= kPagesSize; offset += kStep) {
    CHECK(transfers.carries(Window(whole + offset), Role::Written));
    CHECK_LE(transfers.cached_bytes(), offset + kPagesSize);
  }
  CHECK_EQ(munmap(whole, 2 * kPagesSize), 0);
}
