#include "fabric.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "gpu.h"

// From libfabric 1.20. lazyverbs takes them with any version.
enum { SharedMemoryPermitted = 11 };
static const uint64_t kDmabufFlag = (uint64_t)1 << 40;
typedef struct {
  int fd;
  uint64_t offset;
  size_t len;
  void* base_addr;
} Dmabuf;

enum { DeadlineSeconds = 60 };

static void check(const char* call, ssize_t result) {
  if (result >= 0) return;
  fprintf(stderr, "gpu_check: %s: %s\n", call, fi_strerror((int)-result));
  exit(Failed);
}
#define CALL(function, ...) check(#function, function(__VA_ARGS__))

void open_domain(Pair* pair) {
  struct fi_info* hints = fi_allocinfo();
  if (!hints) check("fi_allocinfo", -FI_ENOMEM);
  hints->caps = FI_TAGGED | FI_RMA | FI_HMEM | FI_LOCAL_COMM | FI_REMOTE_COMM;
  hints->ep_attr->type = FI_EP_RDM;
  hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
  hints->domain_attr->mr_mode = FI_MR_HMEM | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  hints->fabric_attr->prov_name = strdup("lazyverbs");
  CALL(fi_getinfo, FI_VERSION(1, 17), NULL, NULL, 0, hints, &pair->info);
  fi_freeinfo(hints);
  printf("lazyverbs on %s\n", pair->info->domain_attr->name);

  struct fi_av_attr av_attributes = {.type = FI_AV_TABLE};
  struct fi_cq_attr cq_attributes = {.format = FI_CQ_FORMAT_CONTEXT};
  CALL(fi_fabric, pair->info->fabric_attr, &pair->fabric, NULL);
  CALL(fi_domain, pair->fabric, pair->info, &pair->domain, NULL);
  CALL(fi_av_open, pair->domain, &av_attributes, &pair->av, NULL);
  CALL(fi_cq_open, pair->domain, &cq_attributes, &pair->cq, NULL);
}

void close_domain(Pair* pair) {
  CALL(fi_close, &pair->cq->fid);
  CALL(fi_close, &pair->av->fid);
  CALL(fi_close, &pair->domain->fid);
  CALL(fi_close, &pair->fabric->fid);
  fi_freeinfo(pair->info);
}

void open_ends(Pair* pair, bool permits_shared_memory) {
  for (int i = 0; i < 2; i++) {
    char name[FI_NAME_MAX];
    size_t size = sizeof name;
    CALL(fi_endpoint, pair->domain, pair->info, &pair->ends[i], NULL);
    struct fid_ep* end = pair->ends[i];
    if (!permits_shared_memory) {
      CALL(fi_setopt, &end->fid, FI_OPT_ENDPOINT, SharedMemoryPermitted, &permits_shared_memory,
           sizeof permits_shared_memory);
    }
    CALL(fi_ep_bind, end, &pair->av->fid, 0);
    CALL(fi_ep_bind, end, &pair->cq->fid, FI_TRANSMIT | FI_RECV);
    CALL(fi_enable, end);
    CALL(fi_getname, &end->fid, name, &size);
    if (fi_av_insert(pair->av, name, 1, &pair->addresses[i], 0, NULL) != 1)
      check("fi_av_insert", -FI_EINVAL);
  }
}

void close_ends(Pair* pair) {
  for (int i = 0; i < 2; i++) CALL(fi_close, &pair->ends[i]->fid);
}

bool is_busy(Pair* pair, const char* call, ssize_t result) {
  if (result != -FI_EAGAIN) return check(call, result), false;
  fi_cq_read(pair->cq, NULL, 0);
  return true;
}

void await_completions(Pair* pair, int count) {
  const time_t deadline = time(NULL) + DeadlineSeconds;
  while (count != 0) {
    struct fi_cq_entry entry;
    const ssize_t result = fi_cq_read(pair->cq, &entry, 1);
    if (result == -FI_EAVAIL) {
      struct fi_cq_err_entry error = {0};
      CALL(fi_cq_readerr, pair->cq, &error, 0);
      check("a transfer", -error.err);
    }
    if (result != -FI_EAGAIN) check("fi_cq_read", result);
    if (time(NULL) > deadline) check("a transfer", -FI_ETIMEDOUT);
    count -= result == 1;
  }
}

int register_region(Pair* pair, Region* region, size_t size, enum fi_hmem_iface iface, int dmabuf) {
  const struct iovec by_address = {region->start, size};
  const Dmabuf by_dmabuf = {dmabuf, 0, size, region->start};
  const struct fi_mr_attr attributes = {
      .mr_iov = dmabuf < 0 ? &by_address : (const struct iovec*)&by_dmabuf,
      .iov_count = 1,
      .access = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE,
      .iface = iface};
  region->is_on_gpu = iface != FI_HMEM_SYSTEM;
  return fi_mr_regattr(pair->domain, &attributes, dmabuf < 0 ? 0 : kDmabufFlag, &region->mr);
}
