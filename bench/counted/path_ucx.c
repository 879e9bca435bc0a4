// Tagged messages between two UCX workers. UCX has no inject: a small send completes at once.
#include "../common/ucx.h"
#include "probe.h"

struct End {
  ucp_worker_h worker;
  ucp_ep_h endpoint;
};

static const ucp_request_param_t plain;
static ucp_context_h context;
static struct End sender, receiver;
static ucp_mem_h target;
static ucp_rkey_h key;

static inline bool is_done(void** request) {
  if (!*request) return true;
  const ucs_status_t status =
      UCS_PTR_IS_ERR(*request) ? UCS_PTR_STATUS(*request) : ucp_request_check_status(*request);
  if (status == UCS_INPROGRESS) return false;
  check("a request", status);
  ucp_request_free(*request);
  *request = NULL;
  return true;
}

static inline void drain_workers(void) {
  while (ucp_worker_progress(receiver.worker)) continue;
  while (ucp_worker_progress(sender.worker)) continue;
}

static void connect_end(struct End* end, const struct End* peer) {
  ucp_address_t* address = NULL;
  size_t size = 0;
  CALL(ucp_worker_get_address, peer->worker, &address, &size);
  end->endpoint = ucx_connect(end->worker, address);
  ucp_worker_release_address(peer->worker, address);
}

static void expose(struct Window* window) {
  const ucp_mem_map_params_t parameters = {
      .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
      .address = window->in,
      .length = sizeof window->in};
  void* packed = NULL;
  size_t size = 0;
  CALL(ucp_mem_map, context, &parameters, &target);
  CALL(ucp_rkey_pack, context, target, &packed, &size);
  CALL(ucp_ep_rkey_unpack, sender.endpoint, packed, &key);
  ucp_rkey_buffer_release(packed);
}

static const char* open_path(struct Window* window, struct Setup setup) {
  const ucs_thread_mode_t mode =
      setup.threading == ThreadSafe ? UCS_THREAD_MODE_MULTI : UCS_THREAD_MODE_SINGLE;
  context = ucx_open_context(setup.rma ? UCP_FEATURE_TAG | UCP_FEATURE_RMA : UCP_FEATURE_TAG);
  sender = (struct End){.worker = ucx_open_worker(context, mode)};
  receiver = (struct End){.worker = ucx_open_worker(context, mode)};
  connect_end(&sender, &receiver);
  target = NULL;
  if (setup.rma) expose(window);
  return "ucx";
}

static void close_end(struct End* end) {
  void* request = end->endpoint ? ucp_ep_close_nbx(end->endpoint, &plain) : NULL;
  while (!is_done(&request)) drain_workers();
}

static void close_path(void) {
  if (target) ucp_rkey_destroy(key);
  close_end(&sender);
  close_end(&receiver);
  if (target) CALL(ucp_mem_unmap, context, target);
  ucp_worker_destroy(sender.worker);
  ucp_worker_destroy(receiver.worker);
  ucp_cleanup(context);
}

static inline void* post_receive(struct End* end, uint64_t* word, uint64_t tag) {
  return ucp_tag_recv_nbx(end->worker, word, sizeof *word, tag, UINT64_MAX, &plain);
}

static inline void* post_send(struct End* end, const uint64_t* word, uint64_t tag) {
  return ucp_tag_send_nbx(end->endpoint, word, sizeof *word, tag, &plain);
}

static void move_window(struct Window* window, enum SendKind kind) {
  (void)kind;
  void *receives[WindowSize], *sends[WindowSize];
  for (uint64_t i = 0; i < WindowSize; i++)
    receives[i] = post_receive(&receiver, &window->in[i], i);
  for (uint64_t i = 0; i < WindowSize; i++) sends[i] = post_send(&sender, &window->out[i], i);
  for (int done = 0; done < WindowSize;) {
    let_traffic_settle();
    drain_workers();
    while (done < WindowSize && is_done(&receives[done]) && is_done(&sends[done])) done++;
  }
}

static void write_window(struct Window* window) {
  const volatile uint64_t* last = &window->in[WindowSize - 1];
  void* writes[WindowSize];
  int done = 0;
  for (int i = 0; i < WindowSize; i++) {
    writes[i] = ucp_put_nbx(sender.endpoint, &window->out[i], sizeof(uint64_t),
                            (uintptr_t)&window->in[i], key, &plain);
  }
  do {
    let_traffic_settle();
    drain_workers();
    while (done < WindowSize && is_done(&writes[done])) done++;
  } while (done < WindowSize || *last != window->out[WindowSize - 1]);
}

static inline void pass_word(struct End* from, struct End* to, struct Window* window, uint64_t i) {
  void* receive = post_receive(to, &window->in[i], i);
  void* send = post_send(from, &window->out[i], i);
  for (;;) {
    let_message_settle();
    ucp_worker_progress(to->worker);
    if (is_done(&receive) && is_done(&send)) return;
    ucp_worker_progress(from->worker);
  }
}

static void ping_pong(struct Window* window) {
  if (!receiver.endpoint) connect_end(&receiver, &sender);
  for (uint64_t i = 0; i < WindowSize; i += 2) {
    pass_word(&sender, &receiver, window, i);
    pass_word(&receiver, &sender, window, i + 1);
  }
}

static void poll_empty(void) {
  for (int i = 0; i < Operations; i++) ucp_worker_progress(sender.worker);
}

const struct Path path = {.open = open_path,
                          .close = close_path,
                          .move_window = move_window,
                          .write_window = write_window,
                          .ping_pong = ping_pong,
                          .poll_empty = poll_empty};
