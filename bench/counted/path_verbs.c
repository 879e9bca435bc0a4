// The floor: inline sends between two RC queue pairs of one port, with no header, matching or flow
// control. An inject is a send that asks for no completion, but for the last of each window.
#include <errno.h>
#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <string.h>

#include "probe.h"

enum { QueueDepth = 4 * WindowSize, InlineBytes = 64 };

struct End {
  struct ibv_cq* cq;
  struct ibv_qp* qp;
};

static struct ibv_context* context;
static struct ibv_pd* pd;
static struct ibv_mr* region;
static struct End sender, receiver;

static inline void check(const char* call, int error) {
  if (error) fail(call, strerror(error));
}
static void* check_created(const char* call, void* object) {
  if (!object) fail(call, strerror(errno));
  return object;
}
#define CALL(function, ...) check(#function, function(__VA_ARGS__))
#define CREATE(function, ...) check_created(#function, function(__VA_ARGS__))

// Gives the address at which a port reaches itself, if it is up and has one.
static bool find_own_address(uint8_t port, struct ibv_ah_attr* address) {
  struct ibv_port_attr attributes;
  if (ibv_query_port(context, port, &attributes) || attributes.state != IBV_PORT_ACTIVE) {
    return false;
  }
  *address = (struct ibv_ah_attr){.dlid = attributes.lid, .port_num = port};
  if (attributes.link_layer != IBV_LINK_LAYER_ETHERNET) return true;
  for (int index = 0; index < attributes.gid_tbl_len && index <= UINT8_MAX; index++) {
    union ibv_gid gid;
    struct in6_addr ip;
    if (ibv_query_gid(context, port, index, &gid)) continue;
    memcpy(&ip, gid.raw, sizeof ip);
    if (IN6_IS_ADDR_UNSPECIFIED(&ip) || IN6_IS_ADDR_LINKLOCAL(&ip)) continue;
    address->is_global = 1;
    address->grh =
        (struct ibv_global_route){.dgid = gid, .sgid_index = (uint8_t)index, .hop_limit = 1};
    return true;
  }
  return false;
}

static struct ibv_ah_attr open_first_usable_port(void) {
  struct ibv_device** devices = CREATE(ibv_get_device_list, NULL);
  for (struct ibv_device** device = devices; *device; device++) {
    struct ibv_device_attr attributes;
    context = ibv_open_device(*device);
    if (!context) continue;
    CALL(ibv_query_device, context, &attributes);
    for (int port = 1; port <= attributes.phys_port_cnt; port++) {
      struct ibv_ah_attr address;
      if (!find_own_address((uint8_t)port, &address)) continue;
      ibv_free_device_list(devices);
      return address;
    }
    ibv_close_device(context);
  }
  fail("bare verbs", "no device has an active port with an address");
}

static void open_end(struct End* end) {
  end->cq = CREATE(ibv_create_cq, context, 2 * QueueDepth, NULL, NULL, 0);
  struct ibv_qp_init_attr attributes = {.qp_type = IBV_QPT_RC,
                                        .send_cq = end->cq,
                                        .recv_cq = end->cq,
                                        .cap = {.max_send_wr = QueueDepth,
                                                .max_recv_wr = QueueDepth,
                                                .max_send_sge = 1,
                                                .max_recv_sge = 1,
                                                .max_inline_data = InlineBytes}};
  end->qp = CREATE(ibv_create_qp, pd, &attributes);
}

static void connect_end(struct End* end, const struct End* peer, struct ibv_ah_attr address) {
  struct ibv_qp_attr initial = {.qp_state = IBV_QPS_INIT,
                                .port_num = address.port_num,
                                .qp_access_flags = IBV_ACCESS_REMOTE_WRITE};
  CALL(ibv_modify_qp, end->qp, &initial,
       IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS);

  struct ibv_qp_attr receiving = {.qp_state = IBV_QPS_RTR,
                                  .ah_attr = address,
                                  .dest_qp_num = peer->qp->qp_num,
                                  .path_mtu = IBV_MTU_1024,
                                  .min_rnr_timer = 1};
  CALL(ibv_modify_qp, end->qp, &receiving,
       IBV_QP_STATE | IBV_QP_AV | IBV_QP_DEST_QPN | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER |
           IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC);

  struct ibv_qp_attr sending = {
      .qp_state = IBV_QPS_RTS, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7};
  CALL(ibv_modify_qp, end->qp, &sending,
       IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
           IBV_QP_MAX_QP_RD_ATOMIC);
}

static void close_end(struct End* end) {
  CALL(ibv_destroy_qp, end->qp);
  CALL(ibv_destroy_cq, end->cq);
}

ALWAYS_INLINE int take_completions(struct End* end) {
  struct ibv_wc completions[PollBatch];
  const int count = ibv_poll_cq(end->cq, PollBatch, completions);
  if (count < 0) fail("ibv_poll_cq", "it failed");
  for (int i = 0; i < count; i++) {
    if (completions[i].status != IBV_WC_SUCCESS) {
      fail("a completion", ibv_wc_status_str(completions[i].status));
    }
  }
  return count;
}

#include "completions.h"

static const char* open_path(struct Window* window, struct Setup setup) {
  (void)setup;  // Verbs always locks, and these queue pairs always allow writes.
  const struct ibv_ah_attr address = open_first_usable_port();
  pd = CREATE(ibv_alloc_pd, context);
  region = CREATE(ibv_reg_mr, pd, window->in, sizeof window->in,
                  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
  open_end(&sender);
  open_end(&receiver);
  connect_end(&sender, &receiver, address);
  connect_end(&receiver, &sender, address);
  return "bare-verbs";
}

static void move_window(struct Window* window, enum SendKind kind) {
  struct ibv_sge word = {.length = sizeof(uint64_t), .lkey = region->lkey};

  struct ibv_recv_wr receive = {.sg_list = &word, .num_sge = 1}, *refused_receive = NULL;
  for (int i = 0; i < WindowSize; i++) {
    word.addr = (uintptr_t)&window->in[i];
    CALL(ibv_post_recv, receiver.qp, &receive, &refused_receive);
  }
  struct ibv_send_wr send = {.sg_list = &word, .num_sge = 1, .opcode = IBV_WR_SEND};
  struct ibv_send_wr* refused_send = NULL;
  for (int i = 0; i < WindowSize; i++) {
    const bool signalled = kind != Inject || i == WindowSize - 1;
    word.addr = (uintptr_t)&window->out[i];
    send.send_flags = signalled ? IBV_SEND_INLINE | IBV_SEND_SIGNALED : IBV_SEND_INLINE;
    CALL(ibv_post_send, sender.qp, &send, &refused_send);
  }
  finish_window(kind == Inject ? 1 : WindowSize, WindowSize);
}

static void write_window(struct Window* window) {
  struct ibv_sge word = {.length = sizeof(uint64_t)};
  struct ibv_send_wr request = {.sg_list = &word,
                                .num_sge = 1,
                                .opcode = IBV_WR_RDMA_WRITE,
                                .send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED,
                                .wr.rdma.rkey = region->rkey};
  struct ibv_send_wr* refused = NULL;
  for (int i = 0; i < WindowSize; i++) {
    word.addr = (uintptr_t)&window->out[i];
    request.wr.rdma.remote_addr = (uintptr_t)&window->in[i];
    CALL(ibv_post_send, sender.qp, &request, &refused);
  }
  finish_writes(window, WindowSize);
}

static void ping_pong(struct Window* window) {
  struct ibv_sge word = {.length = sizeof(uint64_t), .lkey = region->lkey};
  struct ibv_recv_wr receive = {.sg_list = &word, .num_sge = 1}, *refused_receive = NULL;
  struct ibv_send_wr send = {.sg_list = &word, .num_sge = 1, .opcode = IBV_WR_SEND};
  struct ibv_send_wr* refused_send = NULL;
  for (int i = 0; i < WindowSize; i++) {
    struct End *from = i % 2 ? &receiver : &sender, *to = i % 2 ? &sender : &receiver;
    word.addr = (uintptr_t)&window->in[i];
    CALL(ibv_post_recv, to->qp, &receive, &refused_receive);
    // Each end signals its first send, and takes that completion with the reply.
    word.addr = (uintptr_t)&window->out[i];
    send.send_flags = i < 2 ? IBV_SEND_INLINE | IBV_SEND_SIGNALED : IBV_SEND_INLINE;
    CALL(ibv_post_send, from->qp, &send, &refused_send);
    for (int due = i == 1 || i == 2 ? 2 : 1; due > 0; due -= take_completions(to))
      let_message_settle();
  }
}

static void close_path(void) {
  close_end(&sender);
  close_end(&receiver);
  CALL(ibv_dereg_mr, region);
  CALL(ibv_dealloc_pd, pd);
  if (ibv_close_device(context)) fail("ibv_close_device", strerror(errno));
}

const struct Path path = {.open = open_path,
                          .close = close_path,
                          .move_window = move_window,
                          .write_window = write_window,
                          .ping_pong = ping_pong,
                          .poll_empty = poll_empty};
