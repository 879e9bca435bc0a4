// Moves bytes to and from a GPU through lazyverbs, and compares them by the vendor's own copies.
// scripts/gpu-check builds and runs it, and says what its exit statuses mean.
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fabric.h"
#include "gpu.h"

// An allocation is one large page of the GPU's. A transfer starts at an odd place in it.
enum { Allocation = 2 << 20, Offset = 67, Largest = 1 << 20 };
// Inline, one packet, several, and a rendezvous.
static const size_t kSizes[] = {1, 3000, 40000, Largest};

typedef enum { Expected, Unexpected, Write, Read, Ways } Way;
static const char* const kWayNames[] = {"an expected message", "an unexpected message", "a write",
                                        "a read"};

static void store(const Region* region, const char* bytes, size_t size) {
  if (region->is_on_gpu) {
    gpu_write(region->start, bytes, size);
  } else {
    memcpy(region->start, bytes, size);
  }
}

static void load(const Region* region, char* bytes, size_t size) {
  if (region->is_on_gpu) {
    gpu_read(bytes, region->start, size);
  } else {
    memcpy(bytes, region->start, size);
  }
}

// The first end has `from`, and the second `to`.
static void move(Pair* pair, Way way, const Region* from, const Region* to, size_t size) {
  struct fid_ep *first = pair->ends[0], *second = pair->ends[1];
  char *out = from->start + Offset, *in = to->start + Offset;
  void *out_desc = fi_mr_desc(from->mr), *in_desc = fi_mr_desc(to->mr);

  if (way == Write) {
    POST(pair, fi_write, first, out, size, out_desc, pair->addresses[1], (uintptr_t)in,
         fi_mr_key(to->mr), NULL) {}
  } else if (way == Read) {
    POST(pair, fi_read, second, in, size, in_desc, pair->addresses[0], (uintptr_t)out,
         fi_mr_key(from->mr), NULL) {}
  } else {
    if (way == Expected) POST(pair, fi_trecv, second, in, size, in_desc, 0, 1, 0, NULL) {
      }
    POST(pair, fi_tsend, first, out, size, out_desc, pair->addresses[1], 1, NULL) {}
    if (way == Unexpected) {
      // Messages keep their order, so the first has arrived when this one has.
      POST(pair, fi_trecv, second, NULL, 0, NULL, 0, 2, 0, NULL) {}
      POST(pair, fi_tinject, first, NULL, 0, pair->addresses[1], 2) {}
      await_completions(pair, 1);
      POST(pair, fi_trecv, second, in, size, in_desc, 0, 1, 0, NULL) {}
    }
    await_completions(pair, 1);
  }
  await_completions(pair, 1);

  // The adapter's writes may still be on their way over PCIe, and this read waits for them.
  char byte = 0;
  POST(pair, fi_read, second, &byte, 1, NULL, pair->addresses[1], (uintptr_t)in, fi_mr_key(to->mr),
       NULL) {}
  await_completions(pair, 1);
}

static bool arrives_whole(Pair* pair, Way way, const Region* from, const Region* to, size_t size) {
  static char sent[Largest + (2 * Offset)], expected[sizeof sent], found[sizeof sent];
  static unsigned serial;
  const size_t span = size + (size_t)(2 * Offset);
  serial++;
  for (size_t i = 0; i < span; i++) sent[i] = (char)(1 + ((i + serial) % 251));
  memset(expected, 0, span);
  store(from, sent, span);
  store(to, expected, span);

  move(pair, way, from, to, size);
  memcpy(expected + Offset, sent + Offset, size);
  load(to, found, span);
  if (memcmp(found, expected, span) == 0) return true;
  printf("FAILED: %s of %zu bytes from the %s to the %s\n", kWayNames[way], size,
         from->is_on_gpu ? "GPU" : "host", to->is_on_gpu ? "GPU" : "host");
  return false;
}

static void check_transfers(Pair* pair, const char* naming, const Region gpu[2],
                            const Region* host) {
  const Region* const placements[][2] = {{&gpu[0], &gpu[1]}, {&gpu[0], host}, {host, &gpu[1]}};
  for (int shares_memory = 0; shares_memory < 2; shares_memory++) {
    int count = 0;
    open_ends(pair, shares_memory);
    for (size_t place = 0; place < sizeof placements / sizeof *placements; place++) {
      for (size_t size = 0; size < sizeof kSizes / sizeof *kSizes; size++) {
        for (Way way = Expected; way < Ways; way++, count++) {
          if (!arrives_whole(pair, way, placements[place][0], placements[place][1], kSizes[size]))
            exit(Failed);
        }
      }
    }
    close_ends(pair);
    printf("%s, as %s: %d transfers arrived whole\n", naming,
           shares_memory ? "within a node" : "between nodes", count);
  }
}

// Gives whether the memory could be registered in that way.
static bool check_naming(Pair* pair, enum fi_hmem_iface iface, bool by_dmabuf, const Region* host) {
  const char* naming = by_dmabuf ? "by dma-buf" : "by address";
  const char* refusal = NULL;
  Region gpu[2] = {0};
  for (int i = 0; i < 2 && !refusal; i++) {
    gpu[i].start = gpu_allocate(Allocation);
    const int dmabuf = by_dmabuf ? gpu_export(gpu[i].start, Allocation) : -1;
    if (by_dmabuf && dmabuf < 0) {
      refusal = "the GPU's driver exports none";
      break;
    }
    const int result = register_region(pair, &gpu[i], Allocation, iface, dmabuf);
    if (result != 0) refusal = fi_strerror(-result);
    if (by_dmabuf) close(dmabuf);
  }

  if (refusal) {
    printf("%s: cannot register: %s\n", naming, refusal);
  } else {
    check_transfers(pair, naming, gpu, host);
  }
  for (int i = 0; i < 2; i++) {
    if (gpu[i].mr) fi_close(&gpu[i].mr->fid);
  }
  return !refusal;
}

int main(void) {
  static char host_bytes[Largest + (2 * Offset)];
  setvbuf(stdout, NULL, _IOLBF, 0);
  const enum fi_hmem_iface iface = gpu_open();
  Pair pair = {0};
  open_domain(&pair);
  Region host = {.start = host_bytes};
  if (register_region(&pair, &host, sizeof host_bytes, FI_HMEM_SYSTEM, -1) != 0) {
    puts("FAILED: host memory cannot be registered");
    return Failed;
  }

  const bool by_dmabuf = check_naming(&pair, iface, true, &host);
  const bool by_address = check_naming(&pair, iface, false, &host);
  fi_close(&host.mr->fid);
  close_domain(&pair);
  puts(by_dmabuf || by_address ? "passed" : "FAILED: the adapter cannot reach the GPU");
  return by_dmabuf || by_address ? EXIT_SUCCESS : Failed;
}
