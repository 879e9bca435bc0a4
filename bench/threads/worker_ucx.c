// Workers over UCX's tag interface, in one context.
#include <stdio.h>
#include <string.h>

#include "../common/ucx.h"
#include "worker.h"

struct Worker {
  ucp_worker_h worker;
  ucp_ep_h endpoint;
};

static ucp_context_h context;
static ucs_thread_mode_t mode;

void library_open(enum Threading threading) {
  const ucp_params_t parameters = {
      .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
      .features = UCP_FEATURE_TAG,
      .mt_workers_shared = threading != OneThread};
  CALL(ucp_init, &parameters, NULL, &context);
  mode = threading == AnyThread ? UCS_THREAD_MODE_MULTI : UCS_THREAD_MODE_SINGLE;
}

void library_report_version(void) {
  char version[64];
  snprintf(version, sizeof version, "UCX %s", ucp_get_version_string());
  report_version(version);
}

struct Worker* worker_open(char name[WorkerNameSize]) {
  struct Worker* worker = allocate(sizeof *worker);
  ucp_address_t* address = NULL;
  size_t size = 0;
  worker->worker = ucx_open_worker(context, mode);
  CALL(ucp_worker_get_address, worker->worker, &address, &size);
  if (size > WorkerNameSize) fail("the worker's address", "too long; set UCX_NET_DEVICES");
  memcpy(name, address, size);
  ucp_worker_release_address(worker->worker, address);
  return worker;
}

void worker_connect(struct Worker* worker, const char peer[WorkerNameSize]) {
  worker->endpoint = ucx_connect(worker->worker, peer);
}

void worker_progress(struct Worker* worker) { ucp_worker_progress(worker->worker); }

void worker_send(struct Worker* worker, uint64_t tag, const uint64_t* word) {
  static const ucp_request_param_t parameters = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                                 .memory_type = UCS_MEMORY_TYPE_HOST};
  void* request = ucp_tag_send_nbx(worker->endpoint, word, sizeof *word, tag, &parameters);
  if (UCS_PTR_IS_ERR(request)) check("sending", UCS_PTR_STATUS(request));
  if (request) ucp_request_free(request);
}

static void on_received(void* request, ucs_status_t status, const ucp_tag_recv_info_t* info,
                        void* receive) {
  (void)info;
  check("a receive", status);
  atomic_store_explicit(&((struct Receive*)receive)->is_done, true, memory_order_release);
  ucp_request_free(request);
}

void worker_receive(struct Worker* worker, uint64_t tag, struct Receive* receive) {
  const ucp_request_param_t parameters = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                          UCP_OP_ATTR_FIELD_USER_DATA |
                                                          UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                          .cb.recv = on_received,
                                          .user_data = receive,
                                          .memory_type = UCS_MEMORY_TYPE_HOST};
  void* request = ucp_tag_recv_nbx(worker->worker, &receive->word, sizeof receive->word, tag,
                                   UINT64_MAX, &parameters);
  if (UCS_PTR_IS_ERR(request)) check("receiving", UCS_PTR_STATUS(request));
  if (!request) atomic_store_explicit(&receive->is_done, true, memory_order_relaxed);
}

void worker_close(struct Worker* worker) { ucp_worker_destroy(worker->worker); }
