#include "msg/receives.hpp"
#include "util/log.hpp"

namespace lazyverbs::msg {

Receives::Receives(PdRef pd, uint32_t depth, uint32_t max_parts)
    : pd_(std::move(pd)),
      max_parts_(max_parts),
      is_filled_by_cpu_(pd_.context().receives_by_cpu()),
      records_(depth) {
  for (Record& record : records_) give_back(record);
}

int Receives::create_shared_queue() {
  ibv_srq_init_attr wanted{.srq_context = nullptr, .attr = {depth(), max_parts_, 0}};
  srq_ = {pd_, ibv_create_srq(pd_.get(), &wanted)};
  return srq_ ? 0 : report_refusal(pd_.context().name(), "a shared receive queue", errno);
}

int Receives::expect_datagrams() {
  auto slab = RegisteredBuffer::create(pd_, kDatagramHeader);
  if (slab) header_ = slab.take();
  return slab.error();
}

int Receives::post(const Buffer& buffer, void* context, uint64_t flags) {
  if (spare_ == nullptr) return -FI_EAGAIN;
  std::array<ibv_sge, IoVec::kMaxParts + 1> parts{};
  uint32_t count = 0;
  if (header_) {
    parts[count++] = {reinterpret_cast<uintptr_t>(header_->data()), kDatagramHeader,
                      header_->local_key()};
  }
  const bool would_fault = is_filled_by_cpu_ && buffer.bytes.has_device_part();
  if (would_fault) {
    LV_WARN_SPARSE(EP_DATA,
                   "receives into device memory go through the host, since the driver of %s "
                   "copies short ones; for full speed, set MLX5_SCATTER_TO_CQE=0",
                   pd_.context().name());
  }
  if (count + buffer.part_count <= max_parts_ && !would_fault) {
    for (uint32_t i = 0; i < buffer.part_count; ++i) parts[count++] = buffer.parts[i];
  } else {
    auto bounce = SgeBounce::create(pd_, buffer.bytes);
    if (!bounce) return bounce.error();
    parts[count++] = bounce->part();
    bounces_.emplace(spare_, bounce.take());
    flags |= kBounced;
  }
  ibv_recv_wr request{0, nullptr, parts.data(), static_cast<int>(count)};
  return submit(request, context, flags);
}

int Receives::take_back(uint64_t id, int error) noexcept {
  finish(*reinterpret_cast<Record*>(id), 0);
  return report_refusal(pd_.context().name(), "a receive", error);
}

bool Receives::is_empty() const {
  size_t spares = 0;
  for (const Record* spare = spare_; spare != nullptr; spare = spare->next_spare) ++spares;
  return spares == records_.size();
}

std::vector<Receives::Record*> Receives::outstanding() {
  std::vector<Record*> posted;
  posted.reserve(records_.size());
  for (Record& record : records_) posted.push_back(&record);
  for (const Record* spare = spare_; spare != nullptr; spare = spare->next_spare) {
    posted[static_cast<size_t>(spare - records_.data())] = nullptr;
  }
  std::erase(posted, nullptr);
  return posted;
}

int Receives::finish(Record& record, size_t size) {
  const int error =
      (record.flags & kBounced) != 0 ? bounces_.extract(&record).mapped().scatter(size) : 0;
  give_back(record);
  return error;
}

}  // namespace lazyverbs::msg
