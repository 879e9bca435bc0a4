#include "transport/rc/receive_queue.hpp"

namespace lazyverbs::rc {

static_assert(kMaxPacket <= kBufferSize);

int ReceiveQueue::add_buffers(uint32_t least, uint32_t most) {
  constexpr size_t kPerLoan = BufferPool::kBuffersPerLoan;
  constexpr uint32_t kLargestBatch = 32;
  const int error = lender_.borrow(pd_, least, most, loans_);
  for (size_t i = buffers_.size(); i < loans_.size() * kPerLoan; ++i) {
    const BufferPool::Loan& loan = loans_[i / kPerLoan];
    Buffer& buffer = buffers_.emplace_back();
    buffer.part = {reinterpret_cast<uintptr_t>(loan.buffer(i % kPerLoan)), kMaxPacket,
                   loan.local_key()};
    buffer.request = {reinterpret_cast<uintptr_t>(&buffer), returned_, &buffer.part, 1};
    returned_ = &buffer.request;
    ++returned_count_;
  }
  batch_ = std::min(size() / 4, kLargestBatch);
  const int refusal = returned_ != nullptr ? repost() : 0;
  return error != 0 ? error : refusal;
}

int ReceiveQueue::repost() {
  ibv_recv_wr* refused = returned_;
  const int error = srq_ != nullptr ? ibv_post_srq_recv(srq_, returned_, &refused)
                                    : ibv_post_recv(qp_, returned_, &refused);
  // What was refused goes again with the next batch.
  returned_ = error == 0 ? nullptr : refused;
  returned_count_ = 0;
  for (const ibv_recv_wr* left = returned_; left != nullptr; left = left->next) ++returned_count_;
  return error == 0 ? 0 : report_refusal(pd_.context().name(), "receive buffers", error);
}

}  // namespace lazyverbs::rc
