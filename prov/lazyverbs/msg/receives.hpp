#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "msg/buffer.hpp"
#include "util/immovable.hpp"

namespace lazyverbs::msg {

// The application's receives on one QP, or on a shared receive queue.
class Receives : Immovable {
 public:
  // The device puts a routing header before each datagram.
  static constexpr uint32_t kDatagramHeader = 40;

  // Its address is the work request's id.
  struct Record {
    void* context;
    // FI_COMPLETION and kBounced.
    uint64_t flags;
    Record* next_spare;

    static Record& of(const ibv_wc& wc) { return *reinterpret_cast<Record*>(wc.wr_id); }
  };
  static constexpr uint64_t kBounced = 1;

  Receives(PdRef pd, uint32_t depth, uint32_t max_parts);
  // One of these comes before the first post.
  void post_to(ibv_qp* qp) { qp_ = qp; }
  [[nodiscard]] int create_shared_queue();
  // For a UD queue pair, also before the first post.
  [[nodiscard]] int expect_datagrams();

  ibv_srq* shared_queue() const { return srq_.get(); }
  uint32_t depth() const { return static_cast<uint32_t>(records_.size()); }
  uint32_t header_size() const { return header_ ? kDatagramHeader : 0; }

  // Then only post() may be given device memory.
  bool is_filled_by_cpu() const { return is_filled_by_cpu_; }

  // The fast path, for one part that is not empty and no datagram: after has_room().
  bool has_room() const { return spare_ != nullptr; }
  [[nodiscard, gnu::always_inline]] int post_one(ibv_sge part, void* context, uint64_t flags) {
    part_ = part;
    return submit(request_, context, flags);
  }
  // Gives 0, -FI_EAGAIN if there is no room, or the device's refusal.
  [[nodiscard]] int post(const Buffer& buffer, void* context, uint64_t flags);

  // Ends a receive that now holds `size` bytes. It fails if they cannot be copied to their place.
  int finish(Record& record, size_t size);
  void give_back(Record& record) { record.next_spare = std::exchange(spare_, &record); }
  bool is_empty() const;
  // Those that the device has not given back.
  std::vector<Record*> outstanding();

 private:
  [[gnu::always_inline]] int submit(ibv_recv_wr& request, void* context, uint64_t flags) {
    Record& record = *std::exchange(spare_, spare_->next_spare);
    record.context = context;
    record.flags = flags;
    request.wr_id = reinterpret_cast<uintptr_t>(&record);
    const int error = qp_ != nullptr ? ibv_post_recv(qp_, &request, &refused_)
                                     : ibv_post_srq_recv(srq_.get(), &request, &refused_);
    return error == 0 ? 0 : take_back(request.wr_id, error);
  }
  [[gnu::cold]] int take_back(uint64_t id, int error) noexcept;

  Record* spare_ = nullptr;
  ibv_qp* qp_ = nullptr;
  ibv_sge part_{};
  ibv_recv_wr request_{0, nullptr, &part_, 1};
  ibv_recv_wr* refused_ = nullptr;
  PdRef pd_;
  const uint32_t max_parts_;
  const bool is_filled_by_cpu_;
  std::vector<Record> records_;
  std::unordered_map<const Record*, SgeBounce> bounces_;
  // All datagrams' headers land here, unread.
  std::optional<RegisteredBuffer> header_;
  PdObject<ibv_srq, ibv_destroy_srq> srq_;
};

}  // namespace lazyverbs::msg
