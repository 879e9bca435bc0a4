#include "verbs/send_queue.hpp"

namespace lazyverbs {

namespace {

ibv_send_wr marker_request() {
  ibv_send_wr marker{};
  marker.opcode = IBV_WR_RDMA_WRITE;
  return marker;
}

bool is_empty_access(const ibv_send_wr& request) {
  return request.num_sge == 0 && request.opcode != IBV_WR_SEND &&
         request.opcode != IBV_WR_SEND_WITH_IMM;
}

// No key is checked, but some adapters treat 0 specially, and cxgb4 1 too. Soft-iWARP reads into
// its first part even if there is none.
void fit_empty_access_to_iwarp(ibv_send_wr& request) {
  static constinit ibv_sge nothing{.addr = 0, .length = 0, .lkey = SendQueue::kKeyOfEmptyAccess};
  if (request.wr.rdma.rkey == 0) request.wr.rdma.rkey = SendQueue::kKeyOfEmptyAccess;
  if (request.opcode != IBV_WR_RDMA_READ) return;
  request.sg_list = &nothing;
  request.num_sge = 1;
}

}  // namespace

SendQueue::~SendQueue() {
  detach();
  abandon([](Completion /*unreported*/) {});
  close_fast_path();
}

int SendQueue::post(ibv_send_wr& request, unsigned flags, Completion comp) {
  return make_room() ? submit(request, flags, comp) : -FI_EAGAIN;
}

bool SendQueue::make_room() {
  if (has_slot()) return true;
  if (resources_.free_entries < resources_.entries / 8 * 3) reclaim_from_others();
  return has_room();
}

// Two for each new batch, which frees entries faster than they are taken.
void SendQueue::reclaim_from_others() {
  detach();
  for (int i = 0; i < 2 && !resources_.holders.empty(); ++i)
    resources_.holders.front().give_back_entries();
  resources_.holders.push_back(*this);
}

void SendQueue::give_back_entries() {
  ibv_send_wr marker = marker_request();
  // Unsignalled requests keep theirs until a later one completes.
  const bool is_covered =
      idle() || last_signalled_ == posted_ || submit(marker, IBV_SEND_SIGNALED, {}) == 0;
  close_fast_path();
  detach();
  if (!is_covered) resources_.holders.push_back(*this);
}

void SendQueue::start_batch() {
  constexpr uint32_t kMaxBatch = 64;
  // About as many queues are active as have started a batch since this one did.
  const uint32_t active = static_cast<uint16_t>(resources_.batches - last_batch_) + 1U;
  last_batch_ = ++resources_.batches;
  // A queue earns larger batches by use, and two must fit so that one is always on its way back.
  const uint32_t earned =
      std::min({posted_ + 1, kMaxBatch, depth_ / 2U, resources_.entries / 2 / active});
  const uint32_t spare =
      resources_.free_entries - std::min(resources_.free_entries, resources_.entries / 4);
  const uint32_t granted = std::max(std::min({earned, depth_ - (limit_ - retired_), spare}), 1U);
  resources_.free_entries -= granted;
  limit_ += granted;
  detach();
  resources_.holders.push_back(*this);
  // Before the count wraps around to it.
  if (!is_reading()) last_read_ = retired_;
}

int SendQueue::submit(ibv_send_wr& request, unsigned flags, Completion comp) {
  if (!has_room()) return -FI_EAGAIN;
  if (is_empty_access(request)) {
    if (resources_.is_iwarp) {
      fit_empty_access_to_iwarp(request);
    } else if (is_reading()) {
      return -FI_EAGAIN;
    }
  }
  if (!resources_.ops.reserve()) return -FI_ENOMEM;
  if (!has_slot()) {
    start_batch();
    flags |= IBV_SEND_SIGNALED;
  }
  // Empty requests wait for its completion.
  if (request.opcode == IBV_WR_RDMA_READ) flags |= IBV_SEND_SIGNALED;
  if (Batch* batch = resources_.batch) {
    take_slot(batch->add_copy(qp_, request, (flags & IBV_SEND_INLINE) != 0), flags, comp);
  } else {
    take_slot(request, flags, comp);
    if (const int error = post_in_slot(request))
      return error > 0 && error != EAGAIN ? -error : -FI_EIO;
  }

  if (comp.tracked() || (flags & IBV_SEND_SIGNALED) != 0) last_signalled_ = posted_;
  if (request.opcode == IBV_WR_RDMA_READ && request.num_sge != 0) last_read_ = posted_;
  return 0;
}

void SendQueue::take_back(uint64_t id) noexcept {
  if ((id & kHasOp) != 0) release(op_of(id));
  --posted_;
  // The next request must start a batch, in case this one did.
  close_fast_path();
}

Result<BounceBuffer*> SendQueue::take_bounce(BouncePool& pool, Completion comp) {
  return make_room() ? pool.take(!awaits_completion(), comp) : Failure{-FI_EAGAIN};
}

int SendQueue::post_copy(ibv_send_wr& request, Bytes header, IoSlice payload, Completion comp) {
  auto taken = take_bounce(resources_.bounce, comp);
  if (!taken) return taken.error();
  BounceBuffer& buffer = **taken;
  copy_bytes(buffer.data, header.data(), header.size());
  payload.copy_to(buffer.data + header.size());
  buffer.size = static_cast<uint32_t>(header.size() + payload.size);
  buffer.copy_to = nullptr;
  return post_bounced(request, buffer);
}

int SendQueue::post_gather(ibv_send_wr& request, Bytes header, Bytes payload,
                           std::shared_ptr<const Registration> registration, Completion comp) {
  auto taken = take_bounce(resources_.bounce, comp);
  if (!taken) return taken.error();
  BounceBuffer& buffer = **taken;
  copy_bytes(buffer.data, header.data(), header.size());
  buffer.size = static_cast<uint32_t>(header.size());
  buffer.copy_to = nullptr;
  buffer.gathered = std::move(registration);
  return post_bounced(request, buffer,
                      {reinterpret_cast<uintptr_t>(payload.data()),
                       static_cast<uint32_t>(payload.size()), (*buffer.gathered)->lkey});
}

int SendQueue::post_fetch(ibv_send_wr& request, MutableBytes into, Completion comp) {
  auto taken =
      take_bounce(resources_.read_targets ? *resources_.read_targets : resources_.bounce, comp);
  if (!taken) return taken.error();
  BounceBuffer& buffer = **taken;
  buffer.size = static_cast<uint32_t>(into.size());
  buffer.copy_to = into.data();
  return post_bounced(request, buffer);
}

int SendQueue::post_bounced(ibv_send_wr& request, BounceBuffer& buffer, ibv_sge second_part) {
  std::array parts{ibv_sge{reinterpret_cast<uintptr_t>(buffer.data), buffer.size, buffer.local_key},
                   second_part};
  request.sg_list = parts.data();
  request.num_sge = second_part.length != 0 ? 2 : buffer.size != 0 ? 1 : 0;
  const int error = post(request, request.send_flags, {&buffer, Completion::kTracked | kBounced});
  request.sg_list = nullptr;
  if (error != 0) buffer.pool->give_back(buffer);
  return error;
}

int SendQueue::post_marker() {
  ibv_send_wr marker = marker_request();
  return post(marker, IBV_SEND_SIGNALED, {});
}

// Any later request will do if it is signalled, so a stream of reads does not starve this.
int SendQueue::flush(FlushMark& mark) {
  if (!mark) mark = posted_ + 1;
  const auto has_reached = [&](uint32_t count) { return static_cast<int32_t>(count - *mark) >= 0; };
  if (has_reached(retired_)) return 0;
  const int error = has_reached(last_signalled_) ? 0 : post_marker();
  return error != 0 ? error : -FI_EAGAIN;
}

SendQueue::Outcome SendQueue::retire(const ibv_wc& wc) {
  const bool succeeded = wc.status == IBV_WC_SUCCESS;
  retire_through(sequence_of(wc));
  if ((wc.wr_id & kHasOp) != 0) return retire_op(op_of(wc.wr_id), succeeded);
  const uint64_t flags = wc.wr_id >> 1 & Completion::kEntryFlags;
  return {{nullptr, flags}, !succeeded && flags != 0};
}

SendQueue::Outcome SendQueue::retire_op(SendOp& op, bool succeeded) {
  Completion comp = op.comp;
  release(op);
  if ((comp.flags & kBounced) != 0) {
    auto& buffer = *static_cast<BounceBuffer*>(comp.context);
    if (succeeded && buffer.copy_to != nullptr)
      copy_bytes(buffer.copy_to, buffer.data, buffer.size);
    comp = buffer.comp;
    buffer.pool->give_back(buffer);
  }
  return {comp, comp.tracked() || (!succeeded && comp.flags != 0)};
}

void SendQueue::close_fast_path() {
  resources_.free_entries += std::exchange(limit_, posted_) - posted_;
}

}  // namespace lazyverbs
