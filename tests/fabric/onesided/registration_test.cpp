// What memory can be registered, and a region's raw key.
#include <criterion/criterion.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fabric/onesided/support/rma.hpp"

using namespace onesided;

namespace {

int status_of_registering(Node& node, void* start, size_t size, uint64_t access) {
  Owned<fid_mr> region;
  return fi_mr_reg(node.domain.get(), start, size, access, 0, 0, 0, region.out(), nullptr);
}

}  // namespace

Test(registration, memory_that_a_peer_could_not_touch_is_refused) {
  Node node(in_mode(kBasicMode));
  const auto page = static_cast<size_t>(getpagesize());
  for (const size_t size : {4 * page, 3 * kMiB}) {
    const Note note("size", size);
    char* const memory = static_cast<char*>(
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    const auto status = [&](uint64_t access) {
      return status_of_registering(node, memory + 1, size - 2, access);
    };
    CHECK_EQ(status(FI_REMOTE_WRITE), 0);
    CHECK_EQ(mprotect(memory + page, page, PROT_READ), 0);
    CHECK_EQ(status(FI_REMOTE_WRITE), -FI_EFAULT);
    CHECK_EQ(status(FI_REMOTE_READ), 0);
    CHECK_EQ(mprotect(memory + page, page, PROT_NONE), 0);
    CHECK_EQ(status(FI_REMOTE_READ), -FI_EFAULT);
    CHECK_EQ(munmap(memory + page, page), 0);
    CHECK_EQ(status(FI_REMOTE_READ), -FI_EFAULT);

    const int file = memfd_create("short", 0);
    CHECK_EQ(ftruncate(file, static_cast<off_t>(size - page)), 0);
    CHECK(mmap(memory, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) == memory);
    CHECK_EQ(status(FI_REMOTE_WRITE), -FI_EFAULT);
    close(file);
    munmap(memory, size);
  }
}

Test(registration, a_raw_key_maps_to_the_key) {
  Node node(in_mode(kBasicMode));
  uint64_t word = 0;
  Owned<fid_mr> region;
  CHECK_EQ(fi_mr_reg(node.domain.get(), &word, sizeof word, FI_REMOTE_READ, 0, 0, 0, region.out(),
                     nullptr),
           0);
  uint64_t base = 0;
  uint8_t raw[16];
  size_t size = 1;
  CHECK_EQ(fi_mr_raw_attr(region.get(), &base, raw, &size, 0), -FI_ETOOSMALL);
  CHECK_EQ(size, node.info->domain_attr->mr_key_size);
  CHECK_EQ(fi_mr_raw_attr(region.get(), &base, raw, &size, 0), 0);
  CHECK_EQ(base, reinterpret_cast<uintptr_t>(&word));
  uint64_t key = 0;
  CHECK_EQ(fi_mr_map_raw(node.domain.get(), base, raw, size, &key, 0), 0);
  CHECK_EQ(key, fi_mr_key(region.get()));
  CHECK_EQ(fi_mr_unmap_key(node.domain.get(), key), 0);
}
