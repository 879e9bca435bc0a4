// Shows what a process holds, as the kernel counts it, at each step of using a libfabric provider.
//   usage: FI_PROVIDER=NAME contexts
// The message goes between two endpoints of one domain, so the figures cover both of its ends.
#include <glob.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { PostedReceives = 16, MessageSize = 64, DeadlineSeconds = 60 };

static void die(const char* what, const char* why) {
  fprintf(stderr, "contexts: %s: %s\n", what, why);
  exit(EXIT_FAILURE);
}

static void check(const char* call, ssize_t result) {
  if (result < 0) die(call, fi_strerror((int)-result));
}
#define CALL(function, ...) check(#function, function(__VA_ARGS__))

// Each open verbs context is a descriptor of a uverbs device.
static int count_contexts(void) {
  glob_t descriptors;
  if (glob("/proc/self/fd/*", 0, NULL, &descriptors) != 0) die("/proc/self/fd", "cannot list it");
  int count = 0;
  for (size_t i = 0; i < descriptors.gl_pathc; i++) {
    char target[64] = "";
    if (readlink(descriptors.gl_pathv[i], target, sizeof target - 1) < 0) continue;
    if (strstr(target, "/dev/infiniband/uverbs") == target) count++;
  }
  globfree(&descriptors);
  return count;
}

static long pinned_kib(void) {
  static const char kField[] = "VmPin:";
  FILE* status = fopen("/proc/self/status", "re");
  if (!status) die("/proc/self/status", "cannot read it");
  long kib = -1;
  for (char line[256]; kib < 0 && fgets(line, sizeof line, status);) {
    if (strstr(line, kField) == line) kib = strtol(line + strlen(kField), NULL, 10);
  }
  fclose(status);
  if (kib < 0) die("/proc/self/status", "it has no VmPin");
  return kib;
}

static void report(const char* step) {
  printf("%-24s %8d %12ld\n", step, count_contexts(), pinned_kib());
}

static struct fi_info* find_provider(void) {
  struct fi_info *hints = fi_allocinfo(), *info = NULL;
  if (!hints) die("fi_allocinfo", "out of memory");
  hints->caps = FI_TAGGED;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  CALL(fi_getinfo, FI_VERSION(1, 17), NULL, NULL, 0, hints, &info);
  fi_freeinfo(hints);
  return info;
}

static struct fid_ep* open_endpoint(struct fid_domain* domain, struct fi_info* info,
                                    struct fid_av* av, struct fid_cq* cq) {
  struct fid_ep* endpoint = NULL;
  CALL(fi_endpoint, domain, info, &endpoint, NULL);
  CALL(fi_ep_bind, endpoint, &av->fid, 0);
  CALL(fi_ep_bind, endpoint, &cq->fid, FI_TRANSMIT | FI_RECV);
  CALL(fi_enable, endpoint);
  return endpoint;
}

static fi_addr_t address_of(struct fid_ep* endpoint, struct fid_av* av) {
  char name[256];
  size_t size = sizeof name;
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  CALL(fi_getname, &endpoint->fid, name, &size);
  if (fi_av_insert(av, name, 1, &address, 0, NULL) != 1) die("fi_av_insert", "name refused");
  return address;
}

// Returns the number of completions read: 0 or 1.
static int poll_once(struct fid_cq* cq, time_t deadline) {
  struct fi_cq_entry entry;
  const ssize_t result = fi_cq_read(cq, &entry, 1);
  if (result == 1) return 1;
  if (result == -FI_EAVAIL) {
    struct fi_cq_err_entry error = {0};
    CALL(fi_cq_readerr, cq, &error, 0);
    die("the message", fi_strerror(error.err));
  }
  if (result != -FI_EAGAIN) check("fi_cq_read", result);
  if (time(NULL) > deadline) die("the message", "timed out");
  return 0;
}

// Returns when the send and its receive are both complete.
static void deliver(struct fid_ep* sender, fi_addr_t to, struct fid_cq* cq, const char* message) {
  const time_t deadline = time(NULL) + DeadlineSeconds;
  struct fi_context2 context;
  ssize_t result = 0;
  while ((result = fi_tsend(sender, message, MessageSize, NULL, to, 0, &context)) == -FI_EAGAIN) {
    poll_once(cq, deadline);
  }
  check("fi_tsend", result);
  for (int completions = 0; completions < 2;) completions += poll_once(cq, deadline);
}

int main(void) {
  struct fi_info* info = find_provider();
  printf("%s on %s\n", info->fabric_attr->prov_name, info->domain_attr->name);
  printf("%-24s %8s %12s\n", "after", "contexts", "pinned KiB");
  report("fi_getinfo");

  struct fid_fabric* fabric = NULL;
  struct fid_domain* domain = NULL;
  CALL(fi_fabric, info->fabric_attr, &fabric, NULL);
  CALL(fi_domain, fabric, info, &domain, NULL);
  report("fi_domain");

  struct fi_av_attr av_attributes = {.type = FI_AV_TABLE};
  struct fi_cq_attr cq_attributes = {.format = FI_CQ_FORMAT_CONTEXT};
  struct fid_av* av = NULL;
  struct fid_cq* cq = NULL;
  CALL(fi_av_open, domain, &av_attributes, &av, NULL);
  CALL(fi_cq_open, domain, &cq_attributes, &cq, NULL);
  struct fid_ep* sender = open_endpoint(domain, info, av, cq);
  struct fid_ep* receiver = open_endpoint(domain, info, av, cq);
  const fi_addr_t destination = address_of(receiver, av);
  report("fi_enable, fi_getname");

  char inboxes[PostedReceives][MessageSize] = {0};
  struct fi_context2 contexts[PostedReceives];
  for (uint64_t tag = 0; tag < PostedReceives; tag++) {
    CALL(fi_trecv, receiver, inboxes[tag], MessageSize, NULL, FI_ADDR_UNSPEC, tag, 0,
         &contexts[tag]);
  }
  report("posting receives");

  const char message[MessageSize] = "the first message";
  deliver(sender, destination, cq, message);
  if (memcmp(inboxes[0], message, MessageSize) != 0) die("the message", "it arrived changed");
  report("the first message");

  CALL(fi_close, &sender->fid);
  CALL(fi_close, &receiver->fid);
  CALL(fi_close, &cq->fid);
  CALL(fi_close, &av->fid);
  CALL(fi_close, &domain->fid);
  CALL(fi_close, &fabric->fid);
  fi_freeinfo(info);
  report("closing");
  return EXIT_SUCCESS;
}
