// The verbs that are inline functions, and so reach the driver through a context's tables.
#include <cerrno>
#include <map>

#include "faults/wrapper/control.hpp"
#include "faults/wrapper/extended.hpp"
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
  Extensions extensions;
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
  return post_send_for(CALLER, qp, list, refused);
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
  return extensions_of(context).query_port(context, port, attributes, size);
}

}  // namespace

int post_send_for(const void* caller, ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** refused) {
  if (call_fails("ibv_post_send", caller) || refuses_posts) return refuse(list, refused);
  for (const ibv_send_wr* each = list; each != nullptr; each = each->next) {
    if ((each->send_flags & IBV_SEND_SIGNALED) != 0) ++signalled;
    if (const auto inspect = inspect_request.load()) inspect(*each);
    extended::check_plain_post(qp, *each);
  }
  return strict::post_send(qp, list, refused);
}

Extensions extensions_of(ibv_context* context) { return whole_driver_of(context).extensions; }

void show_requests(void (*inspect)(const ibv_send_wr&)) { inspect_request = inspect; }

uint64_t signalled_requests() { return signalled; }

void refuse_posts(bool refuses) { refuses_posts = refuses; }

void refuse_arming(bool refuses) { refuses_arming = refuses; }

uint64_t armings_refused() { return refusals; }

ibv_context_ops driver_of(ibv_context* context) { return whole_driver_of(context).operations; }

void divert_operations(ibv_context* context) {
  verbs_context* table = verbs_get_ctx(context);
  const auto held = lock(Part::Drivers);
  drivers()[context] = {context->ops,
                        {table->query_port, table->create_qp_ex, table->create_cq_ex}};
  context->ops.post_send = on_post_send;
  context->ops.post_recv = on_post_recv;
  context->ops.post_srq_recv = on_post_srq_recv;
  context->ops.req_notify_cq = on_req_notify_cq;
  if (strict::profile() != nullptr) context->ops.poll_cq = strict::poll;
  if (table->query_port != nullptr) table->query_port = on_query_port;
  if (strict::profile() != nullptr) extended::install(*table);
}

}  // namespace wrapper
