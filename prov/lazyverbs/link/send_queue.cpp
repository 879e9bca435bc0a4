#include "link/send_queue.hpp"

#include <algorithm>

namespace lazyverbs {

SendQueue::~SendQueue() {
  while (has_unanswered()) abandon_oldest();
  commons_.free_entries += limit_ - retired_;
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
  const int error = post_in_slot(request, flags, receipt);
  if (error == 0) return 0;
  // The next request must start a batch, in place of this one.
  close_fast_path();
  return error > 0 && error != EAGAIN ? -error : -FI_EIO;
}

int SendQueue::post_copy(ibv_send_wr& request, Bytes header, IoSlice payload, Receipt receipt) {
  BounceBuffer* buffer = has_room() ? commons_.bounce.take() : nullptr;
  if (buffer == nullptr) return -FI_EAGAIN;
  copy_bytes(buffer->data, header.data(), header.size());
  payload.copy_to(buffer->data + header.size());
  return post_bounced(request, *buffer, header.size() + payload.size, nullptr, receipt);
}

int SendQueue::post_fetch(ibv_send_wr& request, MutableBytes into, Receipt receipt) {
  BounceBuffer* buffer = has_room() ? commons_.bounce.take() : nullptr;
  if (buffer == nullptr) return -FI_EAGAIN;
  return post_bounced(request, *buffer, into.size(), into.data(), receipt);
}

int SendQueue::post_bounced(ibv_send_wr& request, BounceBuffer& buffer, size_t size,
                            std::byte* copy_to, Receipt receipt) {
  ibv_sge part{reinterpret_cast<uintptr_t>(buffer.data), static_cast<uint32_t>(size),
               buffer.local_key};
  request.sg_list = &part;
  request.num_sge = size != 0 ? 1 : 0;
  // Tracked in any case, to get the buffer back.
  const int error =
      post(request, request.send_flags, {receipt.context, receipt.flags | Receipt::kTracked});
  request.sg_list = nullptr;
  if (error != 0) {
    commons_.bounce.give_back(buffer);
    return error;
  }
  Slip& slip = slips_.back();
  slip.receipt = receipt;
  slip.bounce = &buffer;
  slip.copy_to = copy_to;
  slip.copy_size = part.length;
  return 0;
}

SendQueue::Outcome SendQueue::take_bounced(Slip& slip, bool succeeded) {
  if (succeeded && slip.copy_to != nullptr) {
    copy_bytes(slip.copy_to, slip.bounce->data, slip.copy_size);
  }
  const Receipt receipt = slip.receipt;
  commons_.bounce.give_back(*slip.bounce);
  commons_.slips.give_back(slip);
  return {receipt, receipt.tracked() || (!succeeded && receipt.flags != 0)};
}

void SendQueue::close_fast_path() {
  commons_.free_entries += std::exchange(limit_, posted_) - posted_;
}

}  // namespace lazyverbs
