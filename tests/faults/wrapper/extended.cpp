#include "faults/wrapper/extended.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "faults/wrapper/control.hpp"
#include "faults/wrapper/interpose.hpp"
#include "faults/wrapper/strict.hpp"

namespace wrapper {
namespace {

// An extended QP, and the request between its ibv_wr_start and ibv_wr_complete.
struct Builder {
  uint64_t operations = 0;
  bool is_started = false;
  bool has_opcode = false;
  ibv_send_wr request{};
  std::vector<char> bytes{};
};

// An extended CQ, and the completion between its ibv_start_poll and ibv_end_poll.
struct Reader {
  uint64_t fields = 0;
  bool is_started = false;
  ibv_wc current{};
};

struct Objects {
  std::map<const void*, std::unique_ptr<ibv_td>> thread_domains;
  std::map<const void*, std::pair<std::unique_ptr<ibv_pd>, ibv_td*>> parents;
  std::map<const void*, ibv_pd*> users;
  std::map<const void*, Builder> builders;
  std::map<const void*, Reader> readers;
  ExtendedUse use;
  bool has_run_out = false;
};

Objects& objects() {
  static auto* all = new Objects;
  return *all;
}

// Gives what `visit` does. References to a map's elements stay valid without the lock.
template <class Visit>
decltype(auto) with_objects(Visit visit) {
  const auto held = lock(Part::Extended);
  return visit(objects());
}

Builder& builder_of(ibv_qp_ex* qp, bool is_started) {
  Builder& builder = with_objects([&](Objects& all) -> Builder& { return all.builders.at(qp); });
  if (builder.is_started != is_started) breach("ibv_wr_* calls out of order, or from two threads");
  return builder;
}

Reader& reader_of(ibv_cq_ex* cq, bool is_started, uint64_t field = 0) {
  Reader& reader = with_objects([&](Objects& all) -> Reader& { return all.readers.at(cq); });
  if (reader.is_started != is_started) breach("polling calls out of order, or from two threads");
  if ((field & ~reader.fields) != 0) breach("a read of a field that the CQ was not made with");
  return reader;
}

bool is_offered(const void* caller) {
  return strict::profile() != nullptr && strict::profile()->has_wr_calls && is_plugin(caller);
}

std::nullptr_t unsupported() {
  errno = EOPNOTSUPP;
  return nullptr;
}

ibv_td* alloc_td(ibv_context* context, ibv_td_init_attr* /*options*/) {
  if (!is_offered(CALLER) || with_objects([](Objects& all) { return all.has_run_out; }))
    return unsupported();
  if (call_fails("ibv_alloc_td", CALLER)) return nullptr;
  auto* domain = new ibv_td{context};
  with_objects([&](Objects& all) { all.thread_domains[domain].reset(domain); });
  note_object(domain, "ibv_alloc_td", CALLER);
  return domain;
}

int dealloc_td(ibv_td* domain) {
  forget_object(domain);
  with_objects([&](Objects& all) {
    if (std::ranges::any_of(all.parents, [&](auto& each) { return each.second.second == domain; }))
      breach("a thread domain is freed before its parent domain");
    all.thread_domains.erase(domain);
  });
  return 0;
}

// To Soft-RoCE a PD is only its handle, so a copy serves.
ibv_pd* alloc_parent_domain(ibv_context* /*context*/, ibv_parent_domain_init_attr* wanted) {
  if (call_fails("ibv_alloc_parent_domain", CALLER)) return nullptr;
  auto* parent = new ibv_pd(*wanted->pd);
  with_objects(
      [&](Objects& all) { all.parents[parent] = {std::unique_ptr<ibv_pd>(parent), wanted->td}; });
  note_object(parent, "ibv_alloc_parent_domain", CALLER);
  return parent;
}

uint64_t flag_of(ibv_wr_opcode opcode) {
  switch (opcode) {
    case IBV_WR_SEND:
      return IBV_QP_EX_WITH_SEND;
    case IBV_WR_RDMA_WRITE:
      return IBV_QP_EX_WITH_RDMA_WRITE;
    case IBV_WR_RDMA_READ:
      return IBV_QP_EX_WITH_RDMA_READ;
    default:
      breach("an extended QP has no model of opcode %d", opcode);
  }
}

ibv_send_wr& begin_request(ibv_qp_ex* qp, ibv_wr_opcode opcode) {
  Builder& builder = builder_of(qp, true);
  if (std::exchange(builder.has_opcode, true)) breach("ibv_wr_* has a model of one request only");
  builder.request = {};
  builder.request.opcode = opcode;
  builder.request.wr_id = qp->wr_id;
  builder.request.send_flags = qp->wr_flags;
  return builder.request;
}

int complete_request(ibv_qp_ex* qp) {
  Builder& builder = builder_of(qp, true);
  if (!std::exchange(builder.has_opcode, false)) breach("ibv_wr_complete without a request");
  builder.is_started = false;
  ibv_sge part{reinterpret_cast<uintptr_t>(builder.bytes.data()),
               static_cast<uint32_t>(builder.bytes.size()), 0};
  ibv_send_wr request = builder.request;
  request.sg_list = &part;
  request.num_sge = 1;
  request.send_flags |= IBV_SEND_INLINE;
  with_objects([](Objects& all) { ++all.use.requests; });
  ibv_send_wr* refused = nullptr;
  return post_send_for(CALLER, &qp->qp_base, &request, &refused);
}

void model_wr_calls(ibv_qp_ex& qp) {
  qp.wr_start = [](ibv_qp_ex* self) { builder_of(self, false).is_started = true; };
  qp.wr_send = [](ibv_qp_ex* self) { begin_request(self, IBV_WR_SEND); };
  qp.wr_rdma_write = [](ibv_qp_ex* self, uint32_t key, uint64_t address) {
    begin_request(self, IBV_WR_RDMA_WRITE).wr.rdma = {address, key};
  };
  qp.wr_set_inline_data = [](ibv_qp_ex* self, void* bytes, size_t size) {
    Builder& builder = builder_of(self, true);
    if (!builder.has_opcode) breach("inline data before its request");
    builder.bytes.assign(static_cast<char*>(bytes), static_cast<char*>(bytes) + size);
  };
  qp.wr_complete = complete_request;
}

ibv_qp* create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* wanted) {
  const auto real = extensions_of(context).create_qp_ex;
  if (strict::profile() == nullptr || !is_plugin(CALLER)) return real(context, wanted);
  if (!is_offered(CALLER) || !strict::allows(wanted->cap)) return unsupported();
  if (call_fails("ibv_create_qp_ex", CALLER)) return nullptr;
  const ibv_qp_cap exact = wanted->cap;
  ibv_qp* qp = real(context, wanted);
  if (qp == nullptr) return nullptr;
  note_object(qp, "ibv_create_qp_ex", CALLER);
  strict::add_qp(qp, wanted->cap = exact);
  extended::add_user(qp, wanted->pd);
  model_wr_calls(*ibv_qp_to_qp_ex(qp));
  // mlx5's slot: a control and an address segment, then the parts or the inline data with its size.
  const uint32_t slot = 32 + std::max(16 * exact.max_send_sge, 4 + exact.max_inline_data);
  with_objects([&](Objects& all) {
    all.builders[qp] = {.operations = wanted->send_ops_flags};
    all.use.send_queue_bytes = std::bit_ceil((slot + 63) / 64 * 64 * exact.max_send_wr);
  });
  return qp;
}

int next_poll(ibv_cq_ex* cq) {
  Reader& reader = reader_of(cq, true);
  if (strict::poll(ibv_cq_ex_to_cq(cq), 1, &reader.current) != 1) return ENOENT;
  cq->wr_id = reader.current.wr_id;
  cq->status = reader.current.status;
  with_objects([](Objects& all) { ++all.use.completions; });
  return 0;
}

void model_polling(ibv_cq_ex& cq) {
  cq.start_poll = [](ibv_cq_ex* self, ibv_poll_cq_attr* /*options*/) {
    Reader& reader = reader_of(self, false);
    reader.is_started = true;
    const int error = next_poll(self);
    reader.is_started = error == 0;
    return error;
  };
  cq.next_poll = next_poll;
  cq.end_poll = [](ibv_cq_ex* self) { reader_of(self, true).is_started = false; };
  cq.read_qp_num = [](ibv_cq_ex* self) {
    return reader_of(self, true, IBV_WC_EX_WITH_QP_NUM).current.qp_num;
  };
  cq.read_byte_len = [](ibv_cq_ex* self) {
    return reader_of(self, true, IBV_WC_EX_WITH_BYTE_LEN).current.byte_len;
  };
}

ibv_cq_ex* create_cq_ex(ibv_context* context, ibv_cq_init_attr_ex* wanted) {
  const auto real = extensions_of(context).create_cq_ex;
  if (!is_offered(CALLER)) return real(context, wanted);
  if (call_fails("ibv_create_cq_ex", CALLER)) return nullptr;
  ibv_cq_init_attr_ex roomier = *wanted;
  roomier.cqe = static_cast<uint32_t>(strict::real_entries(static_cast<int>(wanted->cqe)));
  ibv_cq_ex* cq = real(context, &roomier);
  if (cq == nullptr) return nullptr;
  note_object(cq, "ibv_create_cq_ex", CALLER);
  strict::add_cq(ibv_cq_ex_to_cq(cq), static_cast<int>(wanted->cqe));
  model_polling(*cq);
  with_objects([&](Objects& all) { all.readers[cq] = {.fields = wanted->wc_flags}; });
  return cq;
}

}  // namespace

ExtendedUse extended_use() {
  return with_objects([](Objects& all) { return all.use; });
}

void run_out_of_thread_domains() {
  with_objects([](Objects& all) { all.has_run_out = true; });
}

void extended::install(verbs_context& context) {
  context.alloc_td = wrapper::alloc_td;
  context.dealloc_td = wrapper::dealloc_td;
  context.alloc_parent_domain = wrapper::alloc_parent_domain;
  context.create_qp_ex = wrapper::create_qp_ex;
  context.create_cq_ex = wrapper::create_cq_ex;
}

void extended::add_user(const void* queue, ibv_pd* pd) {
  with_objects([&](Objects& all) {
    if (!all.parents.contains(pd)) return;
    all.users[queue] = pd;
    ++all.use.queues_without_lock;
  });
}

void extended::remove_user(const void* queue) {
  with_objects([&](Objects& all) {
    all.users.erase(queue);
    all.builders.erase(queue);
    all.readers.erase(queue);
  });
}

bool extended::dealloc_parent(ibv_pd* pd) {
  return with_objects([&](Objects& all) {
    if (std::ranges::any_of(all.users, [&](const auto& each) { return each.second == pd; }))
      breach("a parent domain is freed before its queues");
    return all.parents.erase(pd) != 0;
  });
}

void extended::check_plain_post(ibv_qp* qp, const ibv_send_wr& request) {
  with_objects([&](Objects& all) {
    const auto found = all.builders.find(qp);
    if (found == all.builders.end()) return;
    if (found->second.is_started) breach("ibv_post_send between ibv_wr_start and ibv_wr_complete");
    if ((flag_of(request.opcode) & found->second.operations) == 0)
      breach("opcode %d on a QP that was not made for it", request.opcode);
  });
}

}  // namespace wrapper
