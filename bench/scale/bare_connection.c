// The heap that libibverbs and librdmacm take for a connection, whichever provider asks.
#include <ifaddrs.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>

#include "../common/support.h"
#include "memory.h"
#include "tests.h"

static void* check_created(const char* call, void* object) {
  if (!object) fail_call(call);
  return object;
}
#define CREATE(function, ...) check_created(#function, function(__VA_ARGS__))

static bool next_event_is(struct rdma_event_channel* channel, enum rdma_cm_event_type type) {
  struct rdma_cm_event* event = NULL;
  if (rdma_get_cm_event(channel, &event)) fail_call("rdma_get_cm_event");
  const bool is_expected = event->event == type;
  rdma_ack_cm_event(event);
  return is_expected;
}

// With its route, as a connection has.
static bool create_identifier(struct rdma_event_channel* channel, struct sockaddr* own_address) {
  enum { Milliseconds = 2000 };
  struct rdma_cm_id* identifier = NULL;
  if (rdma_create_id(channel, &identifier, NULL, RDMA_PS_TCP)) fail_call("rdma_create_id");
  return rdma_resolve_addr(identifier, own_address, own_address, Milliseconds) == 0 &&
         next_event_is(channel, RDMA_CM_EVENT_ADDR_RESOLVED) &&
         rdma_resolve_route(identifier, Milliseconds) == 0 &&
         next_event_is(channel, RDMA_CM_EVENT_ROUTE_RESOLVED);
}

// This also sets the library up.
static struct sockaddr* find_own_address(struct rdma_event_channel* channel) {
  struct ifaddrs* entry = NULL;
  if (getifaddrs(&entry)) fail_call("getifaddrs");
  for (; entry; entry = entry->ifa_next) {
    struct sockaddr* address = entry->ifa_addr;
    if (address && address->sa_family == AF_INET && create_identifier(channel, address))
      return address;
  }
  fail("bare verbs", "no device has an IPv4 address");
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
  struct sockaddr* address = find_own_address(channel);
  before = memory_now();
  for (size_t i = 0; i < connections; i++) {
    if (!create_identifier(channel, address)) fail("a route", "it did not resolve");
  }
  report("cm_id_heap_bytes", 1, memory_since(before).heap / (double)connections);
}
