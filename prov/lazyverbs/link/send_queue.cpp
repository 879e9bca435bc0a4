#include "link/send_queue.hpp"

#include <algorithm>

namespace lazyverbs {

SendQueue::~SendQueue() {
  abandon([](Receipt /*unreported*/) {});
  close_fast_path();
}

int SendQueue::post(ibv_send_wr& request, unsigned flags, Receipt receipt) {
  constexpr uint32_t kMaxBatch = 64;
  if (!has_room()) return -FI_EAGAIN;
  if (!commons_.slips.reserve()) return -FI_ENOMEM;
  if (!has_slot()) {
    // A queue earns larger batches by use, and two must fit so that one is always on its way back.
    const uint32_t earned = std::min({posted_ + 1, kMaxBatch, depth_ / 2});
    const uint32_t batch = commons_.free_entries > commons_.reserve ? std::max(earned, 1U) : 1;
    const uint32_t granted = std::min({batch, depth_ - (limit_ - retired_), commons_.free_entries});
    commons_.free_entries -= granted;
    limit_ += granted;
    flags |= IBV_SEND_SIGNALED;
  }
  if (commons_.batch != nullptr) {
    ibv_send_wr& copy = commons_.batch->add_copy(qp_, request, (flags & IBV_SEND_INLINE) != 0);
    receipt.tracked() ? take_slot<true>(copy, flags, receipt)
                      : take_slot<false>(copy, flags, receipt);
    return 0;
  }
  const int error = receipt.tracked() ? post_in_slot<true>(request, flags, receipt)
                                      : post_in_slot<false>(request, flags, receipt);
  if (error == 0) return 0;
  return error > 0 && error != EAGAIN ? -error : -FI_EIO;
}

void SendQueue::take_back(uint64_t id) noexcept {
  if ((id & kHasSlip) != 0) release(slip_of(id));
  --posted_;
  // The next request must start a batch, in case this one did.
  close_fast_path();
}

int SendQueue::post_copy(ibv_send_wr& request, Bytes header, IoSlice payload, Receipt receipt) {
  auto taken = has_room() ? commons_.bounce.take() : Failure{-FI_EAGAIN};
  if (!taken) return taken.error();
  BounceBuffer& buffer = **taken;
  copy_bytes(buffer.data, header.data(), header.size());
  payload.copy_to(buffer.data + header.size());
  buffer.size = static_cast<uint32_t>(header.size() + payload.size);
  buffer.copy_to = nullptr;
  return post_bounced(request, buffer, receipt);
}

int SendQueue::post_fetch(ibv_send_wr& request, MutableBytes into, Receipt receipt) {
  auto taken = has_room() ? commons_.bounce.take() : Failure{-FI_EAGAIN};
  if (!taken) return taken.error();
  BounceBuffer& buffer = **taken;
  buffer.size = static_cast<uint32_t>(into.size());
  buffer.copy_to = into.data();
  return post_bounced(request, buffer, receipt);
}

int SendQueue::post_bounced(ibv_send_wr& request, BounceBuffer& buffer, Receipt receipt) {
  ibv_sge part{reinterpret_cast<uintptr_t>(buffer.data), buffer.size, buffer.local_key};
  request.sg_list = &part;
  request.num_sge = buffer.size != 0 ? 1 : 0;
  buffer.receipt = receipt;
  const int error = post(request, request.send_flags, {&buffer, Receipt::kTracked | kBounced});
  request.sg_list = nullptr;
  if (error != 0) commons_.bounce.give_back(buffer);
  return error;
}

int SendQueue::post_marker() {
  ibv_send_wr marker{};
  marker.opcode = IBV_WR_RDMA_WRITE;
  return post(marker, IBV_SEND_SIGNALED, {});
}

int SendQueue::flush(FlushMark& mark) {
  if (mark) return static_cast<int32_t>(retired_ - *mark) >= 0 ? 0 : -FI_EAGAIN;
  if (const int error = post_marker()) return error;
  mark = posted_;
  return -FI_EAGAIN;
}

SendQueue::Outcome SendQueue::retire(const ibv_wc& completion) {
  const bool succeeded = completion.status == IBV_WC_SUCCESS;
  if ((completion.wr_id & kHasSlip) != 0) {
    Slip& slip = slip_of(completion.wr_id);
    retire_through(slip.sequence);
    return take_slip(slip, succeeded);
  }
  retire_through(static_cast<uint32_t>(completion.wr_id >> 32));
  const uint64_t flags = completion.wr_id >> 1 & Receipt::kEntryFlags;
  return {{nullptr, flags}, !succeeded && flags != 0};
}

SendQueue::Outcome SendQueue::take_slip(Slip& slip, bool succeeded) {
  Receipt receipt = slip.receipt;
  release(slip);
  if ((receipt.flags & kBounced) != 0) {
    auto& buffer = *static_cast<BounceBuffer*>(receipt.context);
    if (succeeded && buffer.copy_to != nullptr)
      copy_bytes(buffer.copy_to, buffer.data, buffer.size);
    receipt = buffer.receipt;
    commons_.bounce.give_back(buffer);
  }
  return {receipt, receipt.tracked() || (!succeeded && receipt.flags != 0)};
}

void SendQueue::close_fast_path() {
  commons_.free_entries += std::exchange(limit_, posted_) - posted_;
}

}  // namespace lazyverbs
