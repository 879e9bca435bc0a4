// Tagged messages between two FI_EP_RDM endpoints of the provider in FI_PROVIDER, on its first two
// domains, or twice on its only one.
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>

#include "../common/rdm.h"
#include "probe.h"

struct End {
  struct RdmDomain domain;
  struct RdmEndpoint endpoint;
  struct fid_ep* scalable;
  fi_addr_t peer;
  struct fi_context2 contexts[WindowSize];
};

static struct fi_info* offers;
static struct End sender, receiver;
static struct fid_mr* target;

ALWAYS_INLINE int take_completions(struct End* end) {
  struct fi_cq_tagged_entry entries[PollBatch];
  const ssize_t count = fi_cq_read(end->endpoint.cq, entries, PollBatch);
  if (count == -FI_EAGAIN) return 0;
  if (count < 0) rdm_fail_read(end->endpoint.cq, count);
  return (int)count;
}

static inline void post_receive_at(struct End* end, uint64_t* word, uint64_t tag) {
  CALL(fi_trecv, end->endpoint.receiving, word, sizeof *word, NULL, end->peer, tag, 0,
       &end->contexts[tag]);
}

static inline void post_receive(uint64_t* word, uint64_t tag) {
  post_receive_at(&receiver, word, tag);
}

static inline ssize_t try_inject(struct End* end, const uint64_t* word, uint64_t tag) {
  return fi_tinject(end->endpoint.ep, word, sizeof *word, end->peer, tag);
}

static inline ssize_t try_send(const uint64_t* word, uint64_t tag, enum SendKind kind) {
  if (kind == Inject) return try_inject(&sender, word, tag);
  return fi_tsend(sender.endpoint.ep, word, sizeof *word, NULL, sender.peer, tag,
                  &sender.contexts[tag]);
}

#include "crowd.h"
#include "fabric_window.h"

static struct fi_info* offer_on_second_domain(void) {
  for (struct fi_info* offer = offers->next; offer; offer = offer->next) {
    if (offer->addr_format == offers->addr_format &&
        strcmp(offer->domain_attr->name, offers->domain_attr->name) != 0) {
      return offer;
    }
  }
  return offers;
}

static void open_end(struct End* end, struct fi_info* offer) {
  end->domain = rdm_open_domain(offer, 0);
  end->scalable = offer->caps & FI_NAMED_RX_CTX ? rdm_open_scalable(&end->domain, 2) : NULL;
  end->endpoint = end->scalable ? rdm_open_contexts(&end->domain, end->scalable, 1)
                                : rdm_open_endpoint(&end->domain);
}

static void close_endpoint(struct End* end) {
  rdm_close_endpoint(&end->endpoint);
  if (end->scalable) CALL(fi_close, &end->scalable->fid);
}

static void learn_peer(struct End* end, const struct End* peer) {
  char name[RdmNameSize];
  rdm_get_name(&peer->endpoint, name);
  end->peer = rdm_insert(&end->domain, name);
  if (end->scalable) end->peer = fi_rx_addr(end->peer, 1, RdmContextBits);
}

static void register_window(struct Window* window) {
  CALL(fi_mr_reg, receiver.domain.domain, window->in, sizeof window->in, FI_REMOTE_WRITE, 0, 0, 0,
       &target, NULL);
}

static const char* open_path(struct Window* window, struct Setup setup) {
  static const enum fi_threading models[] = {FI_THREAD_DOMAIN, FI_THREAD_COMPLETION,
                                             FI_THREAD_ENDPOINT, FI_THREAD_SAFE};
  offers = rdm_find_offers(
      FI_DIRECTED_RECV | (setup.rma ? FI_RMA : 0) | (setup.scalable ? FI_NAMED_RX_CTX : 0),
      models[setup.threading], setup.delivery_complete ? FI_DELIVERY_COMPLETE : 0);
  // Without FI_MR_ALLOCATED it would need userfaultfd, which valgrind does not have.
  if (!offers) abort();
  for (struct fi_info* offer = offers; offer && setup.key == OwnKey; offer = offer->next)
    offer->domain_attr->mr_mode = FI_MR_ALLOCATED;
  open_end(&sender, offers);
  open_end(&receiver, offer_on_second_domain());
  learn_peer(&sender, &receiver);
  learn_peer(&receiver, &sender);
  target = NULL;
  if (setup.key != ProviderKey) register_window(window);
  return offers->fabric_attr->prov_name;
}

static void close_path(void) {
  crowd_end();
  close_endpoint(&sender);
  close_endpoint(&receiver);
  if (target) CALL(fi_close, &target->fid);
  rdm_close_domain(&sender.domain);
  rdm_close_domain(&receiver.domain);
  fi_freeinfo(offers);
}

static void move_batch(struct Window* window) {
  struct Due due = {.sends = WindowSize, .receives = WindowSize};
  struct iovec word = {.iov_len = sizeof(uint64_t)};
  struct fi_msg_tagged message = {.msg_iov = &word, .iov_count = 1, .addr = sender.peer};
  for (uint64_t i = 0; i < WindowSize; i++) post_receive(&window->in[i], i);
  for (uint64_t i = 0; i < WindowSize; i++) {
    const uint64_t flags = i < WindowSize - 1 ? FI_COMPLETION | FI_MORE : FI_COMPLETION;
    word.iov_base = &window->out[i];
    message.tag = i;
    message.context = &sender.contexts[i];
    while (must_retry(fi_tsendmsg(sender.endpoint.ep, &message, flags), &due)) continue;
  }
  finish_window(due.sends, due.receives);
}

static void write_window(struct Window* window) {
  struct Due due = {.sends = WindowSize};
  const bool by_address = receiver.domain.offer->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
  const uint64_t key = fi_mr_key(target), base = by_address ? (uintptr_t)window->in : 0;
  for (uint64_t i = 0; i < WindowSize; i++) {
    ssize_t result = 0;
    do {
      result = fi_write(sender.endpoint.ep, &window->out[i], sizeof(uint64_t), NULL, sender.peer,
                        base + i * sizeof(uint64_t), key, &sender.contexts[i]);
    } while (must_retry(result, &due));
  }
  finish_writes(window, due.sends);
}

static inline void pass_word(struct End* from, struct End* to, struct Window* window, uint64_t i) {
  struct Due due = {0};
  post_receive_at(to, &window->in[i], i);
  while (must_retry(try_inject(from, &window->out[i], i), &due)) continue;
  let_message_settle();
  while (!take_completions(to)) {
    take_completions(from);
    let_message_settle();
  }
}

static void ping_pong(struct Window* window) {
  for (uint64_t i = 0; i < WindowSize; i += 2) {
    pass_word(&sender, &receiver, window, i);
    pass_word(&receiver, &sender, window, i + 1);
  }
}

static void post_other_receives(void) {
  static struct fi_context2 contexts[OtherMessages];
  static uint64_t word;
  for (uint64_t i = 0; i < OtherMessages; i++) {
    CALL(fi_trecv, receiver.endpoint.ep, &word, sizeof word, NULL, receiver.peer, WindowSize + i, 0,
         &contexts[i]);
  }
}

// Messages keep their order, so all have arrived once the next window has.
static void send_other_messages(void) {
  struct Due due = {0};
  for (uint64_t i = 0; i < OtherMessages; i++) {
    while (must_retry(try_inject(&sender, &i, WindowSize + i), &due)) usleep(1000);
    if (i % PollBatch == 0) take_completions(&receiver);
  }
}

static char crowd_names[CrowdSize][RdmNameSize];
static fi_addr_t crowd[CrowdSize];

static void send_to_crowd(void) {
  enum { SendsToEach = 10 };
  static struct fi_context2 contexts[SendsToEach];
  crowd_start(crowd_names);
  for (int peer = 0; peer < CrowdSize; peer++) {
    struct Due due = {.sends = SendsToEach};
    crowd[peer] = rdm_insert(&sender.domain, crowd_names[peer]);
    for (int i = 0; i < SendsToEach; i++) {
      while (must_retry(
          fi_tsend(sender.endpoint.ep, crowd, sizeof *crowd, NULL, crowd[peer], 0, &contexts[i]),
          &due))
        usleep(1000);
    }
    while ((due.sends -= take_completions(&sender)) > 0) usleep(1000);
  }
}

// With the tags of the window, and ahead of its receives.
static void post_for_crowd(void) {
  static struct fi_context2 contexts[CrowdSize][WindowSize];
  for (int peer = 0; peer < CrowdSize; peer++) {
    const fi_addr_t from = rdm_insert(&receiver.domain, crowd_names[peer]);
    for (uint64_t tag = 0; tag < WindowSize; tag++) {
      CALL(fi_trecv, receiver.endpoint.ep, NULL, 0, NULL, from, tag, 0, &contexts[peer][tag]);
    }
  }
}

static void stop_and_fill_crowd(void) {
  // An inject is refused when the ring is full. A send of several packets then waits for it.
  enum { FillerSize = 12288, InjectSize = 1024 };
  static struct fi_context2 contexts[CrowdSize];
  static const char filler[FillerSize];
  crowd_pause();
  for (int peer = 0; peer < CrowdSize; peer++) {
    while (fi_tinject(sender.endpoint.ep, filler, InjectSize, crowd[peer], 0) == 0) continue;
    CALL(fi_tsend, sender.endpoint.ep, filler, FillerSize, NULL, crowd[peer], 0, &contexts[peer]);
  }
}

const struct Path path = {.open = open_path,
                          .close = close_path,
                          .move_window = move_window,
                          .move_batch = move_batch,
                          .register_window = register_window,
                          .write_window = write_window,
                          .ping_pong = ping_pong,
                          .poll_empty = poll_empty,
                          .post_other_receives = post_other_receives,
                          .send_other_messages = send_other_messages,
                          .serve_crowd = crowd_serve,
                          .send_to_crowd = send_to_crowd,
                          .post_for_crowd = post_for_crowd,
                          .stop_and_fill_crowd = stop_and_fill_crowd};
