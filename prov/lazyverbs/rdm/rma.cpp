#include "rdm/rma.hpp"

#include "rdm/bulk_transfer.hpp"
#include "util/ring.hpp"

namespace lazyverbs {
namespace {

// A read or a write that takes several requests, or has to wait its turn.
class RmaTransfer final : public TxRequest {
 public:
  RmaTransfer(Sender& sender, Peer& peer, const RmaArgs& args, Completion comp)
      : TxRequest(sender, peer, args.local, (args.flags & FI_INJECT) != 0, comp),
        bulk_(buffer_, (args.flags & FI_WRITE) != 0 ? RegFor::Sending : RegFor::Receiving,
              args.desc),
        data_(args.data),
        is_write_((args.flags & FI_WRITE) != 0),
        notifies_((args.flags & FI_REMOTE_CQ_DATA) != 0),
        precedes_sends_(args.precedes_sends) {
    size_t left = buffer_.size();
    for (const fi_rma_iov& segment : args.remote) {
      const size_t size = std::min(segment.len, left);
      if (size != 0) segments_[segment_count_++] = {segment.addr, size, segment.key};
      left -= size;
    }
  }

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

  bool must_outlast_close() const override { return is_write_ && TxRequest::must_outlast_close(); }
  bool holds_up_fence() const override { return true; }
  bool is_rma() const override { return true; }
  bool is_unstarted() const override { return !started_; }

 private:
  Step post_rest(Ep& ep) {
    if (!std::exchange(has_begun_cutting_, true)) keep_whole_if_unchecked(ep);
    while (moved_ < buffer_.size()) {
      const size_t size = bulk_.cut(ep, moved_, segments_[segment_].len - within_segment_);
      if (!check_bounds(ep, size) || !post_piece(ep, size)) return Step::Blocked;
    }
    if (notifies_ && !post_notice(ep)) return Step::Blocked;
    // Even an empty transfer completes only once the peer has been reached.
    if (!started_) {
      const RemoteMemory anywhere{segments_[0].addr, segments_[0].key};
      if (!post(0, [&](Completion comp) { return ep.get({}, nullptr, anywhere, comp); })) {
        return Step::Blocked;
      }
    }
    all_posted_ = true;
    return in_flight_.empty() ? finish() : Step::Waiting;
  }

  Step finish() {
    sender().reporter.complete(comp_);
    return Step::Finished;
  }

  template <class Post>
  bool post(size_t size, Post post_request) {
    if (in_flight_.full() || !post_bulk(peer(), this, size, post_request)) return false;
    in_flight_.push_back({});
    started_ = true;
    return true;
  }

  // Where the bounds cannot be checked first, only a single request is refused as a whole.
  void keep_whole_if_unchecked(Ep& ep) {
    const size_t size = buffer_.size();
    if (size > settings().rndv_chunk &&
        size <= std::min({buffer_.first_size(), segments_[0].len, ep.max_transfer()}) &&
        !can_check_bounds(ep, segments_[0])) {
      bulk_.try_register(ep, buffer_.run_at(0, size));
    }
  }

  // Writing a byte ahead of its turn would mislead a target that polls on it.
  static bool can_check_bounds(const Ep& ep, const fi_rma_iov& segment) {
    return region_key::allows(segment.key, FI_REMOTE_READ) || ep.checks_empty_puts();
  }

  // The target's device checks each request alone, and stops at the first that it refuses. So a
  // write in several pieces touches both ends of every segment first, and a bad one changes
  // nothing. So does a read that is in pieces only because it has to be copied.
  bool check_bounds(Ep& ep, size_t piece_size) {
    if (moved_ != 0 || piece_size == buffer_.size()) return true;
    if (!is_write_ && (bulk_.memh() != nullptr || piece_size < kMaxPacketPayload)) return true;
    for (; bounds_checked_ < 2 * segment_count_; ++bounds_checked_) {
      const fi_rma_iov& segment = segments_[bounds_checked_ / 2];
      const bool is_readable = region_key::allows(segment.key, FI_REMOTE_READ);
      const RemoteMemory end{
          segment.addr + bounds_checked_ % 2 * (segment.len - (is_readable ? 1 : 0)), segment.key};
      const auto touch = [&](Completion comp) {
        return is_readable ? ep.get({&checked_byte_, 1}, nullptr, end, comp)
                           : ep.put({}, nullptr, end, comp);
      };
      if (can_check_bounds(ep, segment) && !post(1, touch)) return false;
    }
    return true;
  }

  bool post_piece(Ep& ep, size_t size) {
    const fi_rma_iov& segment = segments_[segment_];
    const RemoteMemory remote{segment.addr + within_segment_, segment.key};
    const auto transfer = [&](Completion comp) {
      return is_write_ ? ep.put({&buffer_, moved_, size}, bulk_.memh(), remote, comp)
                       : ep.get(buffer_.run_at(moved_, size), bulk_.memh(), remote, comp);
    };
    if (!post(size, transfer)) return false;
    in_flight_.back() = bulk_.take();
    moved_ += size;
    within_segment_ += size;
    if (within_segment_ == segment.len) {
      ++segment_;
      within_segment_ = 0;
    }
    return true;
  }

  bool post_notice(Ep& ep) {
    PackedHeader notice({.type = PacketType::Written, .flags = Header::kHasData, .value = moved_});
    notice.append(data_);
    return post(0, [&](Completion comp) { return ep.send(notice.bytes(), {}, comp); });
  }

  BulkTransfer bulk_;
  std::array<fi_rma_iov, IoVec::kMaxParts> segments_{};
  size_t segment_count_ = 0;
  uint64_t data_;
  const bool is_write_;
  const bool notifies_;
  const bool precedes_sends_;
  bool stands_aside_ = false;
  bool has_begun_cutting_ = false;
  bool started_ = false;
  bool all_posted_ = false;

  size_t bounds_checked_ = 0;
  std::byte checked_byte_{};
  size_t moved_ = 0;
  size_t segment_ = 0;
  size_t within_segment_ = 0;
  Ring<MemHandle, 16> in_flight_;
};

}  // namespace

bool start_rma(Sender& sender, Peer& peer, const RmaArgs& args) {
  const bool is_write = (args.flags & FI_WRITE) != 0;
  const Completion comp = sender.reporter.completion_for(
      args.context, FI_RMA | (args.flags & (FI_READ | FI_WRITE | FI_COMPLETION)));
  const size_t size = args.local.size();
  for (const fi_rma_iov& segment : args.remote) {
    if (size != 0 && segment.len != 0 &&
        !region_key::allows(segment.key, is_write ? FI_REMOTE_WRITE : FI_REMOTE_READ)) {
      sender.reporter.fail(peer, comp, -FI_EACCES, 0);
      return true;
    }
  }

  if (peer.is_clear() && !peer.has_rma_aside() && size != 0 &&
      size <= std::min(kMaxPacketPayload, args.remote[0].len) &&
      (args.flags & FI_REMOTE_CQ_DATA) == 0) {
    Ep& ep = *peer.ep;
    const RemoteMemory remote{args.remote[0].addr, args.remote[0].key};
    if (is_write) {
      return ep.put(IoSlice::all_of(args.local), nullptr, remote, comp);
    }
    if (args.local.first_size() == size) {
      return ep.get(args.local.run_at(0, size), nullptr, remote,
                    {comp.context, comp.flags | Completion::kTracked});
    }
  }
  if (!Sender::takes_more(peer, (args.flags & FI_INJECT) != 0)) return false;
  sender.submit(std::make_unique<RmaTransfer>(sender, peer, args, comp));
  return true;
}

void report_remote_data(Reporter& reporter, const Peer& peer, uint64_t kind, size_t size,
                        uint64_t data) {
  if (CompletionQueue* queue = reporter.receive_queue()) {
    queue->push({nullptr, kind | FI_REMOTE_CQ_DATA, size, nullptr, data, 0}, peer.index);
  }
}

}  // namespace lazyverbs
