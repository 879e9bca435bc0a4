// Three threads of one domain take turns, while lackey traces their accesses to memory. Two have a
// pair of endpoints each, and the third inserts addresses and registers memory.
#include <netinet/in.h>
#include <pthread.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>
#include <valgrind/valgrind.h>

#include "../common/rdm.h"

enum {
  Pairs = 2,
  Threads = Pairs + 1,
  LargestSize = 128 << 10,
  WarmUpRounds = 8,
  PollsToKeep = 1100
};

struct Pair {
  struct RdmEndpoint from, to;
  fi_addr_t destination, source;
  struct fid_mr *out_region, *in_region;
  struct fi_context2 contexts[2];
  char *out, *in;
};

static struct RdmDomain domain;
static pthread_barrier_t turn;
static atomic_bool is_tracing;

// Parks the provider's own thread, whose accesses would pass for another's.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"))) int epoll_wait(int epoll, struct epoll_event* events,
                                                      int room, int timeout) {
  const int count = epoll_pwait(epoll, events, room, timeout, NULL);
  while (is_tracing) pause();
  return count;
}

static int take_completions(const struct RdmEndpoint* endpoint) {
  struct fi_cq_tagged_entry entries[2];
  const ssize_t count = fi_cq_read(endpoint->cq, entries, 2);
  if (count < 0 && count != -FI_EAGAIN) rdm_fail_read(endpoint->cq, count);
  return count < 0 ? 0 : (int)count;
}

static void finish(const struct Pair* pair, int due) {
  for (int polls = 1; (due -= take_completions(&pair->from) + take_completions(&pair->to)) > 0;
       polls++) {
    if (polls % 8 == 0) usleep(20000);
  }
}

static struct fid_mr* register_memory(void* start, size_t size) {
  struct fid_mr* region = NULL;
  CALL(fi_mr_reg, domain.domain, start, size, FI_SEND | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE,
       0, 0, 0, &region, NULL);
  return region;
}

static struct Pair* open_pair(void) {
  struct Pair* pair = allocate(sizeof *pair);
  char name[RdmNameSize];
  pair->from = rdm_open_endpoint(&domain);
  pair->to = rdm_open_endpoint(&domain);
  rdm_get_name(&pair->to, name);
  pair->destination = rdm_insert(&domain, name);
  rdm_get_name(&pair->from, name);
  pair->source = rdm_insert(&domain, name);
  pair->out_region = register_memory(pair->out = allocate(LargestSize), LargestSize);
  pair->in_region = register_memory(pair->in = allocate(LargestSize), LargestSize);
  return pair;
}

static void move_one_of_each(struct Pair* pair) {
  static const size_t sizes[] = {8, 4096, 32 << 10, LargestSize};
  struct fid_ep* ep = pair->from.ep;
  void* descriptor = fi_mr_desc(pair->out_region);
  const uint64_t key = fi_mr_key(pair->in_region), address = (uintptr_t)pair->in;
  for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
    CALL(fi_trecv, pair->to.ep, pair->in, sizes[i], fi_mr_desc(pair->in_region), pair->source, 0, 0,
         &pair->contexts[0]);
    CALL(fi_tsend, ep, pair->out, sizes[i], descriptor, pair->destination, 0, &pair->contexts[1]);
    finish(pair, 2);
    CALL(fi_write, ep, pair->out, sizes[i], descriptor, pair->destination, address, key,
         pair->contexts);
    finish(pair, 1);
    CALL(fi_read, ep, pair->out, sizes[i], descriptor, pair->destination, address, key,
         pair->contexts);
    finish(pair, 1);
  }
  CALL(fi_atomic, ep, pair->out, 1, descriptor, pair->destination, address, key, FI_UINT64, FI_SUM,
       pair->contexts);
  finish(pair, 1);
}

static void change_the_domain(void) {
  static char memory[4096];
  static uint16_t port;
  struct sockaddr_in name;
  memcpy(&name, domain.offer->src_addr, sizeof name);
  for (int i = 0; i < 16; i++) {
    name.sin_port = htons(++port);
    rdm_insert(&domain, &name);
    CALL(fi_close, &register_memory(memory, sizeof memory)->fid);
  }
}

static void* take_part(void* index) {
  struct Pair* pair = NULL;
  for (size_t step = 0; step < 2 * (size_t)Threads; step++, pthread_barrier_wait(&turn)) {
    if (step % Threads != (size_t)index) continue;
    if (step < Pairs) {
      pair = open_pair();
      for (int round = 0; round < WarmUpRounds; round++) move_one_of_each(pair);
    }
    if (step < Threads) continue;
    is_tracing = true;
    pair ? move_one_of_each(pair) : change_the_domain();
    // For the others to fall asleep.
    usleep(200000);
    VALGRIND_PRINTF("begin %zu\n", (size_t)index);
    pair ? move_one_of_each(pair) : change_the_domain();
    VALGRIND_PRINTF("end\n");
  }
  return NULL;
}

int main(void) {
  pthread_t threads[Threads];
  domain = rdm_open_domain(
      rdm_routable_offer(rdm_find_offers(FI_DIRECTED_RECV | FI_RMA | FI_ATOMIC, FI_THREAD_SAFE, 0)),
      0);
  pthread_barrier_init(&turn, NULL, Threads);
  for (size_t i = 0; i < Threads; i++) {
    if (pthread_create(&threads[i], NULL, take_part, (void*)i))
      fail("a thread", "it does not start");
  }
  for (size_t i = 0; i < Threads; i++) pthread_join(threads[i], NULL);
  return EXIT_SUCCESS;
}
