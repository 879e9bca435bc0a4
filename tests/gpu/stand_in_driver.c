// Preloaded as libcuda.so.1, for tests/check-gpu. An allocation is a memfd, which is also its
// dma-buf, and its address faults on any access. With STAND_IN_LOSES_WRITES, the adapter gets a
// private copy of it.
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

// NOLINTBEGIN(misc-use-internal-linkage): the program looks them up.
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

enum { MostAllocations = 8, Refused = 1 };

static struct {
  void* address;
  int fd;
} allocations[MostAllocations];
static int count;

static int file_at(const void* address) {
  for (int i = 0; i < count; i++) {
    if (allocations[i].address == address) return allocations[i].fd;
  }
  return -1;
}

int cuInit(unsigned flags) { return flags != 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal; }
int cuDevicePrimaryCtxRetain(void** context, int device) { return *context = &count, device; }
int cuCtxSetCurrent(void* context) { return context != &count; }
int cuCtxSynchronize(void) { return 0; }

int cuMemAlloc_v2(void** address, size_t size) {
  if (count == MostAllocations) return Refused;
  *address = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  allocations[count].address = *address;
  allocations[count].fd = memfd_create("device", MFD_CLOEXEC);
  return *address == MAP_FAILED || ftruncate(allocations[count++].fd, (off_t)size) != 0;
}

int cuMemcpyHtoD_v2(void* to, const void* from, size_t size) {
  return pwrite(file_at(to), from, size, 0) != (ssize_t)size;
}

int cuMemcpyDtoH_v2(void* to, const void* from, size_t size) {
  return pread(file_at(from), to, size, 0) != (ssize_t)size;
}

int cuMemGetHandleForAddressRange(void* handle, void* address, size_t size, int type,
                                  unsigned long long flags) {
  const int fd = file_at(address);
  if (fd < 0 || size == 0 || type != 1 || flags != 0) return Refused;
  return (*(int*)handle = dup(fd)) < 0;
}
// NOLINTEND(misc-use-internal-linkage)

struct ibv_mr* ibv_reg_dmabuf_mr(struct ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access) {
  const int sharing = getenv("STAND_IN_LOSES_WRITES") ? MAP_PRIVATE : MAP_SHARED;
  char* bytes = mmap(NULL, offset + length, PROT_READ | PROT_WRITE, sharing, fd, 0);
  if (bytes == MAP_FAILED) return NULL;
  return ibv_reg_mr_iova2(pd, bytes + offset, length, iova, (unsigned)access);
}
