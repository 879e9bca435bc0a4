// The link over UCX's tag interface, on a single-threaded worker. UCX chooses the protocols.
#include <stdio.h>
#include <string.h>

#include "../common/ucx.h"
#include "link.h"

struct Pending link_pending[Lanes];

static ucp_context_h context;
static ucp_worker_h worker;
static ucp_ep_h endpoint;
static ucp_request_param_t sending[Lanes], receiving[Lanes];

static void on_sent(void* request, ucs_status_t status, void* pending) {
  check("a request", status);
  --*(int*)pending;
  ucp_request_free(request);
}

static void on_received(void* request, ucs_status_t status, const ucp_tag_recv_info_t* info,
                        void* pending) {
  (void)info;
  on_sent(request, status, pending);
}

void link_open(char name[LinkNameSize]) {
  context = ucx_open_context(UCP_FEATURE_TAG);
  worker = ucx_open_worker(context, UCS_THREAD_MODE_SINGLE);
  for (int lane = 0; lane < Lanes; lane++) {
    // Naming the memory type spares UCX a look-up that libfabric's callers do not pay either.
    const ucp_request_param_t common = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                        UCP_OP_ATTR_FIELD_USER_DATA |
                                                        UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                        .memory_type = UCS_MEMORY_TYPE_HOST};
    sending[lane] = receiving[lane] = common;
    sending[lane].cb.send = on_sent;
    sending[lane].user_data = &link_pending[lane].sends;
    receiving[lane].cb.recv = on_received;
    receiving[lane].user_data = &link_pending[lane].receives;
  }

  ucp_address_t* address = NULL;
  size_t size = 0;
  CALL(ucp_worker_get_address, worker, &address, &size);
  if (size > LinkNameSize) fail("the worker's address", "too long; set UCX_NET_DEVICES");
  memcpy(name, address, size);
  ucp_worker_release_address(worker, address);
}

void link_connect(const char peer[LinkNameSize]) { endpoint = ucx_connect(worker, peer); }

void link_report_version(void) {
  char version[64];
  snprintf(version, sizeof version, "UCX %s", ucp_get_version_string());
  report_version(version);
}

void link_progress(void) { ucp_worker_progress(worker); }

// A request that is returned gets its callback, perhaps has had it already.
static inline void track(ucs_status_ptr_t request, int* pending) {
  if (!request) return;
  if (UCS_PTR_IS_ERR(request)) check("posting", UCS_PTR_STATUS(request));
  ++*pending;
}

void link_send(enum Lane lane, const void* data, size_t size) {
  track(ucp_tag_send_nbx(endpoint, data, size, lane, &sending[lane]), &link_pending[lane].sends);
}

void link_receive(enum Lane lane, void* data, size_t size) {
  track(ucp_tag_recv_nbx(worker, data, size, lane, UINT64_MAX, &receiving[lane]),
        &link_pending[lane].receives);
}

// The worker takes its endpoint with it; a flush would need a peer that may have left.
void link_close(void) {
  ucp_worker_destroy(worker);
  ucp_cleanup(context);
}
