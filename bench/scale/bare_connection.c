// The heap that libibverbs and librdmacm take for a connection, whichever provider asks.
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include "../common/support.h"
#include "memory.h"
#include "tests.h"

static void* check_created(const char* call, void* object) {
  if (!object) fail_call(call);
  return object;
}
#define CREATE(function, ...) check_created(#function, function(__VA_ARGS__))

static void create_identifier(struct rdma_event_channel* channel) {
  struct rdma_cm_id* identifier = NULL;
  if (rdma_create_id(channel, &identifier, NULL, RDMA_PS_TCP)) fail_call("rdma_create_id");
}

// The end of the process releases everything.
void test_bare_connection(size_t connections) {
  struct ibv_device** devices = CREATE(ibv_get_device_list, NULL);
  if (!devices[0]) fail("bare verbs", "there is no device");
  struct ibv_context* context = CREATE(ibv_open_device, devices[0]);
  struct ibv_pd* pd = CREATE(ibv_alloc_pd, context);
  struct ibv_cq* cq = CREATE(ibv_create_cq, context, 1024, NULL, NULL, 0);
  struct ibv_srq_init_attr shared_queue = {.attr = {.max_wr = 256, .max_sge = 1}};
  struct ibv_qp_init_attr attributes = {.qp_type = IBV_QPT_RC,
                                        .send_cq = cq,
                                        .recv_cq = cq,
                                        .srq = CREATE(ibv_create_srq, pd, &shared_queue),
                                        .cap = {.max_send_wr = 128, .max_send_sge = 1}};
  struct Memory before = memory_now();
  for (size_t i = 0; i < connections; i++) CREATE(ibv_create_qp, pd, &attributes);
  report("qp_heap_bytes", 1, memory_since(before).heap / (double)connections);

  struct rdma_event_channel* channel =
      check_created("rdma_create_event_channel", rdma_create_event_channel());
  create_identifier(channel);  // The first also sets the library up.
  before = memory_now();
  for (size_t i = 0; i < connections; i++) create_identifier(channel);
  report("cm_id_heap_bytes", 1, memory_since(before).heap / (double)connections);
}
