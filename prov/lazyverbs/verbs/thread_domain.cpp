#include "verbs/thread_domain.hpp"

namespace lazyverbs {
namespace {

// An extended QP or CQ begins with the plain one, which is how libibverbs converts them too.
template <class Build>
[[gnu::always_inline]] inline int post_inline(ibv_qp* qp, const ibv_send_wr& request, Build build) {
  auto* extended = reinterpret_cast<ibv_qp_ex*>(qp);
  ibv_wr_start(extended);
  extended->wr_id = request.wr_id;
  extended->wr_flags = request.send_flags;
  build(extended);
  ibv_wr_set_inline_data(extended, reinterpret_cast<void*>(request.sg_list->addr),
                         request.sg_list->length);
  return ibv_wr_complete(extended);
}

}  // namespace

std::optional<ThreadDomain> ThreadDomain::create(const PdRef& pd) {
  ibv_context* context = pd.context().verbs();
  ThreadDomain domain;
  ibv_td_init_attr no_options{};
  domain.thread_domain_ = {pd, ibv_alloc_td(context, &no_options)};
  if (!domain.thread_domain_) return std::nullopt;
  ibv_parent_domain_init_attr wanted{};
  wanted.pd = pd.get();
  wanted.td = domain.thread_domain_.get();
  domain.parent_.reset(ibv_alloc_parent_domain(context, &wanted));
  if (!domain.parent_) return std::nullopt;
  return domain;
}

int post_inline_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** /*refused*/) {
  return post_inline(qp, *request, ibv_wr_send);
}

int post_inline_write(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** /*refused*/) {
  return post_inline(qp, *request, [request](ibv_qp_ex* extended) {
    ibv_wr_rdma_write(extended, request->wr.rdma.rkey, request->wr.rdma.remote_addr);
  });
}

int poll_extended(ibv_cq* cq, int room, ibv_wc* completions) noexcept {
  auto* extended = reinterpret_cast<ibv_cq_ex*>(cq);
  ibv_poll_cq_attr no_options{};
  // A poll that could not start must not be ended.
  if (ibv_start_poll(extended, &no_options) != 0) return 0;
  int count = 0;
  do {
    ibv_wc& wc = completions[count++];
    wc.wr_id = extended->wr_id;
    wc.status = extended->status;
    wc.qp_num = ibv_wc_read_qp_num(extended);
    wc.byte_len = wc.status == IBV_WC_SUCCESS ? ibv_wc_read_byte_len(extended) : 0;
  } while (count != room && ibv_next_poll(extended) == 0);
  ibv_end_poll(extended);
  return count;
}

}  // namespace lazyverbs
