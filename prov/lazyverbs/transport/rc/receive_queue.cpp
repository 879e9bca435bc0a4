#include "transport/rc/receive_queue.hpp"

namespace lazyverbs::rc {

int ReceiveQueue::add_buffers(uint32_t count) {
  auto created = RegisteredBuffer::create(pd_, count * kMaxPacket);
  if (!created) return created.error();
  const RegisteredBuffer& slab = slabs_.emplace_back(created.take());
  for (uint32_t i = 0; i < count; ++i) {
    Buffer& buffer = buffers_.emplace_back();
    buffer.part = {reinterpret_cast<uintptr_t>(slab.data() + i * kMaxPacket), kMaxPacket,
                   slab.local_key()};
    buffer.request = {reinterpret_cast<uintptr_t>(&buffer), returned_, &buffer.part, 1};
    returned_ = &buffer.request;
    ++returned_count_;
  }
  return repost();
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
