// Opens UCX contexts and workers over the transports in UCX_TLS.
#pragma once

#include <ucp/api/ucp.h>

#include "support.h"

static inline void check(const char* call, ucs_status_t status) {
  if (status != UCS_OK) fail(call, ucs_status_string(status));
}
#define CALL(function, ...) check(#function, function(__VA_ARGS__))

static inline ucp_context_h ucx_open_context(uint64_t features) {
  const ucp_params_t parameters = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = features};
  ucp_context_h context = NULL;
  CALL(ucp_init, &parameters, NULL, &context);
  return context;
}

static inline ucp_worker_h ucx_open_worker(ucp_context_h context, ucs_thread_mode_t mode) {
  const ucp_worker_params_t parameters = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                          .thread_mode = mode};
  ucp_worker_attr_t granted = {.field_mask = UCP_WORKER_ATTR_FIELD_THREAD_MODE};
  ucp_worker_h worker = NULL;
  CALL(ucp_worker_create, context, &parameters, &worker);
  CALL(ucp_worker_query, worker, &granted);
  if (granted.thread_mode < mode) fail("ucp_worker_create", "this UCX is built without threads");
  return worker;
}

static inline ucp_ep_h ucx_connect(ucp_worker_h worker, const void* address) {
  const ucp_ep_params_t parameters = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
                                      .address = address};
  ucp_ep_h endpoint = NULL;
  CALL(ucp_ep_create, worker, &parameters, &endpoint);
  return endpoint;
}
