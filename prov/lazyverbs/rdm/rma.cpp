#include "rdm/rma.hpp"

#include <vector>

#include "mr/mr_map.hpp"
#include "util/ring.hpp"
#include "util/settings.hpp"

namespace lazyverbs {
namespace {

// A read or a write that takes several requests, or has to wait its turn.
class RmaTransfer final : public Request {
 public:
  RmaTransfer(Outbox& outbox, Peer& peer, const RmaArgs& args, Completion completion)
      : Request(outbox, peer),
        local_(args.local),
        completion_(completion),
        data_(args.data),
        desc_(args.desc),
        is_write_((args.flags & FI_WRITE) != 0),
        notifies_((args.flags & FI_REMOTE_CQ_DATA) != 0),
        precedes_sends_(args.precedes_sends) {
    size_t left = local_.size();
    for (const fi_rma_iov& segment : args.remote) {
      const size_t size = std::min(segment.len, left);
      if (size != 0) segments_[segment_count_++] = {segment.addr, size, segment.key};
      left -= size;
    }
    if ((args.flags & FI_INJECT) == 0) return;
    copy_.resize(local_.size());
    local_.read(0, copy_);
    local_ = IoVec(copy_);
    peer.copied_bytes += static_cast<uint32_t>(copy_.size());
  }
  ~RmaTransfer() override { peer().copied_bytes -= static_cast<uint32_t>(copy_.size()); }

  Step progress(Ep& ep) override {
    if (stands_aside_) return post_rest(ep);
    const Step step = peer().has_rma_aside() ? Step::Blocked : post_rest(ep);
    stands_aside_ = step == Step::Blocked && !precedes_sends_;
    return stands_aside_ ? Step::StandsAside : step;
  }

  Step on_completion() override {
    in_flight_.pop_front();
    return all_posted_ && in_flight_.empty() ? finish() : Step::Waiting;
  }

  void fail(int error, int device_status) noexcept override {
    outbox().report_failure(peer(), completion_, error, device_status);
  }
  bool must_outlast_close() const override {
    return is_write_ && (completion_.flags & FI_COMPLETION) == 0;
  }
  bool holds_up_fence() const override { return true; }
  bool is_rma() const override { return true; }
  bool is_unstarted() const override { return !started_; }
  const void* context() const override { return completion_.context; }

 private:
  Step post_rest(Ep& ep) {
    while (moved_ < local_.size()) {
      if (piece_size_ == 0) prepare_piece(ep);
      if (!check_bounds(ep) || !post_piece(ep)) return Step::Blocked;
    }
    if (notifies_ && !post_notice(ep)) return Step::Blocked;
    // Even an empty transfer completes only once the peer has been reached.
    if (!started_) {
      const RemoteMemory anywhere{segments_[0].addr, segments_[0].key};
      if (!post(0,
                [&](Completion completion) { return ep.get({}, nullptr, anywhere, completion); })) {
        return Step::Blocked;
      }
    }
    all_posted_ = true;
    return in_flight_.empty() ? finish() : Step::Waiting;
  }

  Step finish() {
    outbox().complete(completion_);
    return Step::Finished;
  }

  template <class Post>
  bool post(size_t size, Post post_request, std::optional<MemHandle>* memh = nullptr) {
    if (in_flight_.full() || !Outbox::post_bulk(peer(), this, size, post_request)) return false;
    in_flight_.push_back(memh != nullptr ? std::exchange(*memh, std::nullopt).value_or(MemHandle())
                                         : MemHandle());
    started_ = true;
    return true;
  }

  void prepare_piece(Ep& ep) {
    const size_t limit = segments_[segment_].len - within_segment_;
    const auto try_reg = [&](Bytes piece) {
      auto memh = ep.reg(piece, is_write_ ? RegFor::Sending : RegFor::Receiving, desc_);
      if (!memh) return false;
      memh_ = memh.take();
      piece_size_ = piece.size();
      return true;
    };
    const MutableBytes whole = local_.run_at(moved_, std::min(limit, ep.max_transfer()));
    const MutableBytes run = whole.first(std::min(whole.size(), settings().rndv_chunk));
    // Where no probe is possible, only a single request is refused as a whole.
    if (whole.size() == local_.size() && run.size() < whole.size() &&
        !can_check_bounds(ep, segments_[0]) && try_reg(whole))
      return;
    if (run.size() > kMaxPacketPayload && moved_ >= unpinnable_end_) {
      if (try_reg(run)) return;
      unpinnable_end_ = moved_ + run.size();
    }
    piece_size_ = std::min(is_write_ ? limit : run.size(), kMaxPacketPayload);
  }

  // Writing a byte ahead of its turn would mislead a target that polls on it.
  static bool can_check_bounds(const Ep& ep, const fi_rma_iov& segment) {
    return region_key::allows(segment.key, FI_REMOTE_READ) || ep.checks_empty_writes();
  }

  // The target's device checks each request alone, and stops at the first that it refuses. So a
  // write in several pieces touches both ends of every segment first, and a bad one changes
  // nothing. So does a read that is in pieces only because it has to be copied.
  bool check_bounds(Ep& ep) {
    if (moved_ != 0 || piece_size_ == local_.size()) return true;
    if (!is_write_ && (memh_ || piece_size_ < kMaxPacketPayload)) return true;
    for (; bounds_checked_ < 2 * segment_count_; ++bounds_checked_) {
      const fi_rma_iov& segment = segments_[bounds_checked_ / 2];
      const bool is_readable = region_key::allows(segment.key, FI_REMOTE_READ);
      const RemoteMemory end{
          segment.addr + bounds_checked_ % 2 * (segment.len - (is_readable ? 1 : 0)), segment.key};
      const auto touch = [&](Completion completion) {
        return is_readable ? ep.get({&checked_byte_, 1}, nullptr, end, completion)
                           : ep.put({}, nullptr, end, completion);
      };
      if (can_check_bounds(ep, segment) && !post(1, touch)) return false;
    }
    return true;
  }

  bool post_piece(Ep& ep) {
    const fi_rma_iov& segment = segments_[segment_];
    const RemoteMemory remote{segment.addr + within_segment_, segment.key};
    const MemHandle* memh = memh_ ? &*memh_ : nullptr;
    const auto transfer = [&](Completion completion) {
      return is_write_ ? ep.put({&local_, moved_, piece_size_}, memh, remote, completion)
                       : ep.get(local_.run_at(moved_, piece_size_), memh, remote, completion);
    };
    if (!post(piece_size_, transfer, &memh_)) return false;
    moved_ += piece_size_;
    within_segment_ += std::exchange(piece_size_, 0);
    if (within_segment_ == segment.len) {
      ++segment_;
      within_segment_ = 0;
    }
    return true;
  }

  bool post_notice(Ep& ep) {
    PackedHeader notice({.type = PacketType::Written, .flags = Header::kHasData, .value = moved_});
    notice.append(data_);
    return post(0, [&](Completion completion) { return ep.send(notice.bytes(), {}, completion); });
  }

  IoVec local_;
  std::array<fi_rma_iov, IoVec::kMaxParts> segments_{};
  size_t segment_count_ = 0;
  Completion completion_;
  uint64_t data_;
  MrDesc desc_;
  std::vector<std::byte> copy_;
  const bool is_write_;
  const bool notifies_;
  const bool precedes_sends_;
  bool stands_aside_ = false;
  bool started_ = false;
  bool all_posted_ = false;

  size_t bounds_checked_ = 0;
  std::byte checked_byte_{};
  size_t moved_ = 0;
  size_t segment_ = 0;
  size_t within_segment_ = 0;
  // The piece that goes next, or zero if it is still to be chosen.
  size_t piece_size_ = 0;
  std::optional<MemHandle> memh_;
  size_t unpinnable_end_ = 0;
  Ring<MemHandle, 16> in_flight_;
};

}  // namespace

bool start_rma(Outbox& outbox, Peer& peer, const RmaArgs& args) {
  const bool is_write = (args.flags & FI_WRITE) != 0;
  const Completion completion = outbox.completion_for(
      args.context, FI_RMA | (args.flags & (FI_READ | FI_WRITE | FI_COMPLETION)));
  const size_t size = args.local.size();
  for (const fi_rma_iov& segment : args.remote) {
    if (size != 0 && segment.len != 0 &&
        !region_key::allows(segment.key, is_write ? FI_REMOTE_WRITE : FI_REMOTE_READ)) {
      outbox.report_failure(peer, completion, -FI_EACCES, 0);
      return true;
    }
  }

  if (Outbox::is_clear(peer) && !peer.has_rma_aside() && size != 0 &&
      size <= std::min(kMaxPacketPayload, args.remote[0].len) &&
      (args.flags & FI_REMOTE_CQ_DATA) == 0) {
    Ep& ep = *peer.ep;
    const RemoteMemory remote{args.remote[0].addr, args.remote[0].key};
    if (is_write) {
      return ep.put(IoSlice::all_of(args.local), nullptr, remote, completion);
    }
    if (args.local.first_size() == size) {
      return ep.get(args.local.run_at(0, size), nullptr, remote,
                    {completion.context, completion.flags | Completion::kTracked});
    }
  }
  if (!Outbox::takes_more(peer, (args.flags & FI_INJECT) != 0)) return false;
  outbox.submit(std::make_unique<RmaTransfer>(outbox, peer, args, completion));
  return true;
}

void report_remote_data(Reporter& reporter, const Peer& peer, uint64_t kind, size_t size,
                        uint64_t data) {
  if (CompletionQueue* queue = reporter.receive_queue()) {
    queue->push({nullptr, kind | FI_REMOTE_CQ_DATA, size, nullptr, data, 0}, peer.index);
  }
}

}  // namespace lazyverbs
