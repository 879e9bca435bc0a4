// The verbs that are inline functions, and so reach the driver through a context's tables.
#include <cerrno>
#include <map>

#include "faults/wrapper/control.hpp"
#include "faults/wrapper/interpose.hpp"
#include "faults/wrapper/strict.hpp"

namespace wrapper {
namespace {

constinit std::atomic<bool> refuses_posts = false;
constinit std::atomic<bool> refuses_arming = false;
constinit std::atomic<uint64_t> refusals = 0;
constinit std::atomic<uint64_t> signalled = 0;
constinit std::atomic<void (*)(const ibv_send_wr&)> inspect_request = nullptr;

struct Driver {
  ibv_context_ops operations;
  decltype(verbs_context::query_port) query_port;
  decltype(verbs_context::create_qp_ex) create_qp_ex;
};

std::map<ibv_context*, Driver>& drivers() {
  static auto* all = new std::map<ibv_context*, Driver>;
  return *all;
}

Driver whole_driver_of(ibv_context* context) {
  const auto held = lock(Part::Drivers);
  return drivers().at(context);
}

template <class Request>
int refuse(Request* list, Request** refused) {
  *refused = list;
  return ENOMEM;
}

int on_post_send(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** refused) {
  if (call_fails("ibv_post_send", CALLER) || refuses_posts) return refuse(list, refused);
  for (const ibv_send_wr* each = list; each != nullptr; each = each->next) {
    if ((each->send_flags & IBV_SEND_SIGNALED) != 0) ++signalled;
    if (const auto inspect = inspect_request.load()) inspect(*each);
  }
  return strict::post_send(qp, list, refused);
}

int on_post_recv(ibv_qp* qp, ibv_recv_wr* list, ibv_recv_wr** refused) {
  if (call_fails("ibv_post_recv", CALLER)) return refuse(list, refused);
  return strict::post_receive(qp, list, refused);
}

int on_post_srq_recv(ibv_srq* srq, ibv_recv_wr* list, ibv_recv_wr** refused) {
  if (call_fails("ibv_post_srq_recv", CALLER)) return refuse(list, refused);
  return strict::post_shared_receive(srq, list, refused);
}

int on_req_notify_cq(ibv_cq* cq, int solicited_only) {
  if (call_fails("ibv_req_notify_cq", CALLER)) return ENOMEM;
  if (refuses_arming) {
    ++refusals;
    return EIO;
  }
  return driver_of(cq->context).req_notify_cq(cq, solicited_only);
}

int on_query_port(ibv_context* context, uint8_t port, ibv_port_attr* attributes, size_t size) {
  if (call_fails("ibv_query_port", CALLER)) return ENOMEM;
  return whole_driver_of(context).query_port(context, port, attributes, size);
}

// The only way to a QP with the ibv_wr_* calls.
ibv_qp* on_create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* wanted) {
  if (strict::profile() == nullptr || !is_plugin(CALLER)) {
    return whole_driver_of(context).create_qp_ex(context, wanted);
  }
  if (strict::profile()->has_wr_calls) breach("strict mode has no model of ibv_wr_* yet");
  errno = EOPNOTSUPP;
  return nullptr;
}

}  // namespace

void show_requests(void (*inspect)(const ibv_send_wr&)) { inspect_request = inspect; }

uint64_t signalled_requests() { return signalled; }

void refuse_posts(bool refuses) { refuses_posts = refuses; }

void refuse_arming(bool refuses) { refuses_arming = refuses; }

uint64_t armings_refused() { return refusals; }

ibv_context_ops driver_of(ibv_context* context) { return whole_driver_of(context).operations; }

void divert_operations(ibv_context* context) {
  verbs_context* extended = verbs_get_ctx(context);
  const auto held = lock(Part::Drivers);
  drivers()[context] = {context->ops, extended->query_port, extended->create_qp_ex};
  context->ops.post_send = on_post_send;
  context->ops.post_recv = on_post_recv;
  context->ops.post_srq_recv = on_post_srq_recv;
  context->ops.req_notify_cq = on_req_notify_cq;
  if (strict::profile() != nullptr) context->ops.poll_cq = strict::poll;
  if (extended->query_port != nullptr) extended->query_port = on_query_port;
  if (extended->create_qp_ex != nullptr) extended->create_qp_ex = on_create_qp_ex;
}

}  // namespace wrapper
