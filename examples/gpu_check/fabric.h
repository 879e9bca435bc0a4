// Two endpoints of one domain, and regions of host and GPU memory. A failure ends the program.
#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <stdbool.h>

typedef struct {
  struct fi_info* info;
  struct fid_fabric* fabric;
  struct fid_domain* domain;
  struct fid_av* av;
  struct fid_cq* cq;
  struct fid_ep* ends[2];
  fi_addr_t addresses[2];
} Pair;

void open_domain(Pair* pair);
void close_domain(Pair* pair);
void open_ends(Pair* pair, bool permits_shared_memory);
void close_ends(Pair* pair);

// Polls once, if a call has given -FI_EAGAIN. Gives whether to repeat that call.
bool is_busy(Pair* pair, const char* call, ssize_t result);
#define POST(pair, function, ...) while (is_busy(pair, #function, function(__VA_ARGS__)))

void await_completions(Pair* pair, int count);

typedef struct {
  char* start;
  bool is_on_gpu;
  struct fid_mr* mr;
} Region;

// Gives what fi_mr_regattr does. Without a dma-buf, which is -1, it registers by address.
int register_region(Pair* pair, Region* region, size_t size, enum fi_hmem_iface iface, int dmabuf);
