#include "faults/wrapper/strict.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <optional>

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>
#include <cerrno>
#include "faults/wrapper/interpose.hpp"

namespace wrapper::strict {
namespace {

constexpr Profile kProfiles[] = {{"mlx5", 512, 30, 30, 16, true, true, false, true, true},
                                 {"irdma", 48, 3, 1, 64, false, false, true, false, false}};

struct CqModel {
  size_t size = 0;
  // Requests of its QPs that a flush would complete at once.
  size_t promised = 0;
  std::deque<ibv_wc> entries{};
};

// The device sees the queue's number and the request's in place of the caller's id, because
// nothing else in a failed completion tells a send from a receive.
struct WorkQueue {
  const char* kind;
  uint32_t depth;
  uint32_t parts;
  CqModel* cq;  // Null for an SRQ.
  bool is_for_sends = false;
  uint32_t posted = 0;
  std::map<uint32_t, uint64_t> ids{};
};

struct QpModel {
  uint32_t sends;
  uint32_t receives;
  uint32_t inline_bytes;
  bool must_wait_for_peer = false;
  // Its number in the send queue.
  std::optional<uint32_t> last_read{};
};

using QpName = std::pair<ibv_context*, uint32_t>;

struct Model {
  std::map<ibv_cq*, CqModel> cqs;
  std::map<ibv_srq*, uint32_t> srqs;
  std::map<QpName, QpModel> qps;
  std::map<uint32_t, WorkQueue> queues;
  uint32_t last_queue = 0;

  uint32_t add(WorkQueue queue) {
    queues.emplace(++last_queue, std::move(queue));
    return last_queue;
  }
};

Model& model() {
  static auto* state = new Model;
  return *state;
}

template <class Map, class Key>
typename Map::mapped_type* find(Map& map, const Key& key) {
  const auto found = map.find(key);
  return found != map.end() ? &found->second : nullptr;
}

QpModel* find_qp(const ibv_qp* qp) { return find(model().qps, QpName(qp->context, qp->qp_num)); }

// Moves completions out of the device's queue, which is larger than was asked for.
void collect(ibv_cq* cq, CqModel& state) {
  const auto poll_device = driver_of(cq->context).poll_cq;
  for (ibv_wc completion{}; poll_device(cq, 1, &completion) == 1;) {
    state.entries.push_back(completion);
  }
  if (state.entries.size() <= state.size) return;
  breach("%s: CQ overrun, with %zu completions in %zu entries", profile()->name,
         state.entries.size(), state.size);
}

// Frees the request's slot, and for a send those of the unsignalled ones before it.
uint64_t retire(uint64_t token) {
  WorkQueue& queue = model().queues.at(static_cast<uint32_t>(token >> 32U));
  const auto request = queue.ids.find(static_cast<uint32_t>(token));
  if (request == queue.ids.end()) breach("the device completed a %s request twice", queue.kind);
  const uint64_t id = request->second;
  const size_t before = queue.ids.size();
  queue.ids.erase(queue.is_for_sends ? queue.ids.begin() : request, std::next(request));
  if (queue.cq != nullptr) queue.cq->promised -= before - queue.ids.size();
  return id;
}

template <class Request>
void check_room(const WorkQueue& queue, const Request& request) {
  const char* name = profile()->name;
  if (queue.ids.size() >= queue.depth) {
    breach("%s: a %s queue of %u overflows; only polling a completion frees a slot", name,
           queue.kind, queue.depth);
  }
  if (static_cast<uint32_t>(request.num_sge) > queue.parts) {
    breach("%s: %d SGEs on a %s queue made for %u", name, request.num_sge, queue.kind, queue.parts);
  }
  if (queue.cq != nullptr && queue.cq->promised >= queue.cq->size) {
    breach("%s: a flush would overrun a CQ of %zu entries", name, queue.cq->size);
  }
}

// The driver copies a short message from its completion to the receive's address.
void check_receives(const ibv_recv_wr* list) {
  const char* chosen = std::getenv("MLX5_SCATTER_TO_CQE");
  if (!profile()->scatters_to_cqe || (chosen != nullptr && std::strcmp(chosen, "0") == 0)) return;
  for (; list != nullptr; list = list->next) {
    if (list->num_sge == 0) continue;
    char byte = 0;
    const iovec here{&byte, 1};
    const iovec there{reinterpret_cast<void*>(list->sg_list->addr), 1};
    if (syscall(SYS_process_vm_readv, getpid(), &here, 1, &there, 1, 0) < 0 && errno == EFAULT)
      breach("%s: a receive at an address that the processor cannot reach", profile()->name);
  }
}

template <class Target, class Request>
int post_each(uint32_t number, int (*post)(Target*, Request*, Request**), Target* target,
              Request* list, Request** refused) {
  WorkQueue& queue = model().queues.at(number);
  for (; list != nullptr; list = list->next) {
    check_room(queue, *list);
    Request copy = *list;
    copy.next = nullptr;
    copy.wr_id = uint64_t{number} << 32U | queue.posted;
    if (const int error = post(target, &copy, refused)) {
      *refused = list;
      return error;
    }
    queue.ids[queue.posted++] = list->wr_id;
    if (queue.cq != nullptr) ++queue.cq->promised;
  }
  return 0;
}

void check_send(const ibv_qp* qp, const QpModel& state, const ibv_send_wr& request) {
  const char* name = profile()->name;
  if (qp->state < IBV_QPS_RTS) breach("%s: a send on a QP that is not ready to send", name);
  if (state.must_wait_for_peer && qp->state == IBV_QPS_RTS) {
    breach("%s: the acceptor sends before it has heard from the connector", name);
  }
  const bool is_read = request.opcode == IBV_WR_RDMA_READ;
  if (is_read && request.num_sge > profile()->read_parts) {
    breach("%s: a read into %d SGEs, of %d allowed", name, request.num_sge, profile()->read_parts);
  }
  if ((request.send_flags & IBV_SEND_INLINE) == 0) return;
  if (is_read) breach("%s: an inline read", name);
  size_t size = 0;
  for (int i = 0; i < request.num_sge; ++i) size += request.sg_list[i].length;
  if (size > state.inline_bytes) {
    breach("%s: %zu inline bytes on a QP made for %u", name, size, state.inline_bytes);
  }
}

// Of a failed completion, hardware defines only these fields.
ibv_wc with_the_rest_spoiled(const ibv_wc& failed) {
  ibv_wc spoiled;
  std::memset(&spoiled, 0xa5, sizeof spoiled);
  spoiled.opcode = (failed.opcode & IBV_WC_RECV) != 0 ? IBV_WC_SEND : IBV_WC_RECV;
  spoiled.wr_id = failed.wr_id;
  spoiled.status = failed.status;
  spoiled.qp_num = failed.qp_num;
  spoiled.vendor_err = failed.vendor_err;
  return spoiled;
}

void drop_completions(ibv_cq* cq, uint32_t qp_number) {
  CqModel& state = model().cqs.at(cq);
  collect(cq, state);
  std::erase_if(state.entries, [&](const ibv_wc& completion) {
    if (completion.qp_num == qp_number) retire(completion.wr_id);
    return completion.qp_num == qp_number;
  });
}

void remove_queue(uint32_t number) {
  const WorkQueue& queue = model().queues.at(number);
  if (queue.cq != nullptr) queue.cq->promised -= queue.ids.size();
  model().queues.erase(number);
}

const Profile* choose_profile() {
  const char* name = std::getenv("LAZYVERBS_STRICT");
  if (name == nullptr || *name == '\0') return nullptr;
  for (const Profile& candidate : kProfiles) {
    if (std::strcmp(name, candidate.name) == 0) return &candidate;
  }
  breach("LAZYVERBS_STRICT is mlx5 or irdma, not '%s'", name);
}

}  // namespace

// A test may turn the mode on after libfabric's own providers have been here.
const Profile* profile() {
  static constinit std::atomic<const Profile*> chosen = nullptr;
  if (chosen == nullptr) chosen = choose_profile();
  return chosen;
}

void shrink(ibv_device_attr& limits) {
  limits.max_sge = std::min(limits.max_sge, profile()->parts);
  limits.max_srq_sge = std::min(limits.max_srq_sge, profile()->parts);
  limits.max_sge_rd = std::min(limits.max_sge_rd, profile()->read_parts);
  limits.max_qp_rd_atom = std::min(limits.max_qp_rd_atom, profile()->reads);
  limits.max_qp_init_rd_atom = std::min(limits.max_qp_init_rd_atom, profile()->reads);
  if (profile()->scatters_to_cqe) limits.vendor_id = 0x02c9;
  if (!profile()->has_srq) limits.max_srq = limits.max_srq_wr = limits.max_srq_sge = 0;
}

bool allows(const ibv_qp_cap& wanted) {
  // As on mlx5, whose stated depth holds only for the smallest requests.
  constexpr uint32_t kDeepestSendQueue = 8192;
  return wanted.max_send_wr <= kDeepestSendQueue &&
         wanted.max_inline_data <= profile()->inline_bytes &&
         std::max(wanted.max_send_sge, wanted.max_recv_sge) <=
             static_cast<uint32_t>(profile()->parts);
}

// One spare entry lets an overrun be seen.
int real_entries(int entries) {
  constexpr int kLargestOnSoftRoce = 32767;
  return entries < kLargestOnSoftRoce ? entries + 1 : entries;
}

void add_cq(ibv_cq* cq, int entries) {
  const auto held = lock(Part::Queues);
  model().cqs[cq] = {.size = static_cast<size_t>(entries)};
  cq->cqe = entries;
}

void add_srq(ibv_srq* srq, const ibv_srq_attr& wanted) {
  const auto held = lock(Part::Queues);
  model().srqs[srq] = model().add({"shared receive", wanted.max_wr, wanted.max_sge, nullptr});
}

void add_qp(ibv_qp* qp, const ibv_qp_cap& wanted) {
  const auto held = lock(Part::Queues);
  Model& all = model();
  all.qps[{qp->context, qp->qp_num}] = {
      all.add({"send", wanted.max_send_wr, wanted.max_send_sge, &all.cqs.at(qp->send_cq), true}),
      all.add({"receive", wanted.max_recv_wr, wanted.max_recv_sge, &all.cqs.at(qp->recv_cq)}),
      wanted.max_inline_data};
}

void remove_cq(ibv_cq* cq) {
  const auto held = lock(Part::Queues);
  model().cqs.erase(cq);
}

void remove_srq(ibv_srq* srq) {
  const auto held = lock(Part::Queues);
  if (auto entry = model().srqs.extract(srq)) remove_queue(entry.mapped());
}

int destroy_qp(ibv_qp* qp, int (*destroy)(ibv_qp*)) {
  const auto held = lock(Part::Queues);
  const auto entry = model().qps.extract({qp->context, qp->qp_num});
  ibv_cq* const cqs[] = {qp->send_cq, qp->recv_cq};
  const int error = destroy(qp);
  if (!entry) return error;
  for (ibv_cq* cq : cqs) drop_completions(cq, entry.key().second);
  remove_queue(entry.mapped().sends);
  remove_queue(entry.mapped().receives);
  return error;
}

void note_accepted(ibv_context* context, uint32_t qp_number) {
  const auto held = lock(Part::Queues);
  if (QpModel* state = find(model().qps, QpName(context, qp_number))) {
    state->must_wait_for_peer = profile()->connector_sends_first;
  }
}

int post_send(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** refused) {
  const auto post = driver_of(qp->context).post_send;
  const auto held = lock(Part::Queues);
  QpModel* state = find_qp(qp);
  if (state == nullptr) return post(qp, list, refused);
  const WorkQueue& queue = model().queues.at(state->sends);
  uint32_t number = queue.posted;
  for (const ibv_send_wr* each = list; each != nullptr; each = each->next, ++number) {
    check_send(qp, *state, *each);
    const bool is_read = each->opcode == IBV_WR_RDMA_READ;
    const bool is_reading = state->last_read && (*state->last_read >= queue.posted ||
                                                 queue.ids.contains(*state->last_read));
    if (each->num_sge == 0 && (is_read || each->opcode == IBV_WR_RDMA_WRITE) && is_reading) {
      breach("an empty request follows a read, which Soft-RoCE could then not repeat");
    }
    if (is_read && each->num_sge != 0) state->last_read = number;
  }
  const int error = post_each(state->sends, post, qp, list, refused);
  if (error != 0) state->last_read.reset();
  return error;
}

int post_receive(ibv_qp* qp, ibv_recv_wr* list, ibv_recv_wr** refused) {
  const auto post = driver_of(qp->context).post_recv;
  const auto held = lock(Part::Queues);
  const QpModel* state = find_qp(qp);
  if (state == nullptr) return post(qp, list, refused);
  if (qp->state == IBV_QPS_RESET || qp->srq != nullptr) {
    breach("%s: a receive on a QP that is in RESET or has an SRQ", profile()->name);
  }
  check_receives(list);
  return post_each(state->receives, post, qp, list, refused);
}

int post_shared_receive(ibv_srq* srq, ibv_recv_wr* list, ibv_recv_wr** refused) {
  const auto post = driver_of(srq->context).post_srq_recv;
  const auto held = lock(Part::Queues);
  const uint32_t* queue = find(model().srqs, srq);
  return queue != nullptr ? post_each(*queue, post, srq, list, refused) : post(srq, list, refused);
}

int poll(ibv_cq* cq, int room, ibv_wc* completions) {
  const auto held = lock(Part::Queues);
  CqModel* state = find(model().cqs, cq);
  if (state == nullptr) return driver_of(cq->context).poll_cq(cq, room, completions);
  collect(cq, *state);
  int count = 0;
  for (; count < room && !state->entries.empty(); state->entries.pop_front()) {
    ibv_wc& completion = completions[count++] = state->entries.front();
    completion.wr_id = retire(completion.wr_id);
    if (completion.status != IBV_WC_SUCCESS) {
      completion = with_the_rest_spoiled(completion);
    } else if ((completion.opcode & IBV_WC_RECV) != 0) {
      model().qps.at({cq->context, completion.qp_num}).must_wait_for_peer = false;
    }
  }
  return count;
}

}  // namespace wrapper::strict
