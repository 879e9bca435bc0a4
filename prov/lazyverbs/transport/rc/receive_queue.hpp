#pragma once

#include <deque>
#include <vector>

#include "transport/ep.hpp"
#include "verbs/buffer_pool.hpp"

namespace lazyverbs::rc {

// Packet buffers that circulate through an SRQ, or through one QP's own receive queue.
class ReceiveQueue : Immovable {
 public:
  // Its work request is built once, and its address is the request's id.
  struct Buffer {
    ibv_recv_wr request;
    ibv_sge part;

    static Buffer& of(const ibv_wc& wc) { return *reinterpret_cast<Buffer*>(wc.wr_id); }
    const std::byte* data() const { return reinterpret_cast<const std::byte*>(part.addr); }
  };

  ReceiveQueue(PdRef pd, BufferPool& lender, ibv_srq* srq)
      : pd_(std::move(pd)), srq_(srq), lender_(lender) {}
  ReceiveQueue(PdRef pd, BufferPool& lender, ibv_qp* qp)
      : pd_(std::move(pd)), qp_(qp), lender_(lender) {}

  // As BufferPool::borrow().
  [[nodiscard]] int add_buffers(uint32_t least, uint32_t most);
  // How many go back to the device at a time.
  uint32_t batch() const { return batch_; }
  uint32_t size() const { return static_cast<uint32_t>(buffers_.size()); }

  void recycle(Buffer& buffer) {
    buffer.request.next = std::exchange(returned_, &buffer.request);
    if (++returned_count_ >= batch_) [[unlikely]]
      repost();
  }

  void repost_at_once() { batch_ = 1; }
  bool all_posted() const { return returned_count_ == 0; }
  // For a QP in the error state, which would only flush them again.
  void stop_reposting() { batch_ = UINT32_MAX; }
  bool all_returned() const { return returned_count_ == size(); }

 private:
  int repost();

  PdRef pd_;
  ibv_srq* srq_ = nullptr;
  ibv_qp* qp_ = nullptr;
  ibv_recv_wr* returned_ = nullptr;
  uint32_t returned_count_ = 0;
  uint32_t batch_ = 0;
  BufferPool& lender_;
  std::vector<BufferPool::Loan> loans_;
  std::deque<Buffer> buffers_;
};

}  // namespace lazyverbs::rc
