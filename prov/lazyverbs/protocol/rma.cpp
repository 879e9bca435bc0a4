#include "protocol/rma.hpp"

#include <vector>

#include "base/ring.hpp"
#include "base/settings.hpp"
#include "memory/region.hpp"

namespace lazyverbs {
namespace {

// A read or a write that takes several requests, or has to wait its turn.
class RmaTransfer final : public Operation {
 public:
  RmaTransfer(Outbox& outbox, Peer& peer, const RmaRequest& request, Receipt receipt)
      : Operation(outbox, peer),
        local_(request.local),
        receipt_(receipt),
        data_(request.data),
        desc_(request.desc),
        is_write_((request.flags & FI_WRITE) != 0),
        notifies_((request.flags & FI_REMOTE_CQ_DATA) != 0),
        precedes_sends_(request.precedes_sends) {
    size_t left = local_.size();
    for (const fi_rma_iov& segment : request.remote) {
      const size_t size = std::min(segment.len, left);
      if (size != 0) segments_[segment_count_++] = {segment.addr, size, segment.key};
      left -= size;
    }
    if ((request.flags & FI_INJECT) == 0) return;
    copy_.resize(local_.size());
    local_.read(0, copy_);
    local_ = IoList(copy_);
    peer.copied_bytes += static_cast<uint32_t>(copy_.size());
  }
  ~RmaTransfer() override { peer().copied_bytes -= static_cast<uint32_t>(copy_.size()); }

  Step issue(Channel& channel) override {
    if (stands_aside_) return post_rest(channel);
    const Step step = peer().has_rma_aside() ? Step::Blocked : post_rest(channel);
    stands_aside_ = step == Step::Blocked && !precedes_sends_;
    return stands_aside_ ? Step::StandsAside : step;
  }

  Step on_receipt() override {
    in_flight_.pop_front();
    return all_posted_ && in_flight_.empty() ? finish() : Step::Waiting;
  }

  void fail(int error, int device_status) noexcept override {
    outbox().report_failure(peer(), receipt_, error, device_status);
  }
  bool must_outlast_close() const override {
    return is_write_ && (receipt_.flags & FI_COMPLETION) == 0;
  }
  bool holds_up_fence() const override { return true; }
  bool is_rma() const override { return true; }
  bool is_unstarted() const override { return !started_; }
  const void* context() const override { return receipt_.context; }

 private:
  Step post_rest(Channel& channel) {
    while (moved_ < local_.size()) {
      if (piece_size_ == 0) prepare_piece(channel);
      if (!probe(channel) || !post_piece(channel)) return Step::Blocked;
    }
    if (notifies_ && !post_notice(channel)) return Step::Blocked;
    // Even an empty transfer completes only once the peer has been reached.
    if (!started_) {
      const RemoteMemory anywhere{segments_[0].addr, segments_[0].key};
      if (!post(0, [&](Receipt receipt) { return channel.read({}, nullptr, anywhere, receipt); })) {
        return Step::Blocked;
      }
    }
    all_posted_ = true;
    return in_flight_.empty() ? finish() : Step::Waiting;
  }

  Step finish() {
    outbox().complete(receipt_);
    return Step::Finished;
  }

  template <class Post>
  bool post(size_t size, Post post_request, std::optional<Pin>* pin = nullptr) {
    if (in_flight_.full() || !Outbox::post_bulk(peer(), this, size, post_request)) return false;
    in_flight_.push_back(pin != nullptr ? std::exchange(*pin, std::nullopt).value_or(Pin())
                                        : Pin());
    started_ = true;
    return true;
  }

  void prepare_piece(Channel& channel) {
    const size_t limit = segments_[segment_].len - within_segment_;
    const auto try_pin = [&](Bytes piece) {
      auto pin = channel.pin(piece, is_write_ ? PinFor::Sending : PinFor::Receiving, desc_);
      if (!pin) return false;
      pin_ = pin.take();
      piece_size_ = piece.size();
      return true;
    };
    const MutableBytes whole = local_.run_at(moved_, std::min(limit, channel.max_transfer()));
    const MutableBytes run = whole.first(std::min(whole.size(), settings().rndv_chunk));
    // Where no probe is possible, only a single request is refused as a whole.
    if (whole.size() == local_.size() && run.size() < whole.size() &&
        !can_probe(channel, segments_[0]) && try_pin(whole))
      return;
    if (run.size() > kMaxPacketPayload && moved_ >= unpinnable_end_) {
      if (try_pin(run)) return;
      unpinnable_end_ = moved_ + run.size();
    }
    piece_size_ = std::min(is_write_ ? limit : run.size(), kMaxPacketPayload);
  }

  // Writing a byte ahead of its turn would mislead a target that polls on it.
  static bool can_probe(const Channel& channel, const fi_rma_iov& segment) {
    return region_key::allows(segment.key, FI_REMOTE_READ) || channel.checks_empty_writes();
  }

  // The target's device checks each request alone, and stops at the first that it refuses. So a
  // write in several pieces touches both ends of every segment first, and a bad one changes
  // nothing. So does a read that is in pieces only because it has to be copied.
  bool probe(Channel& channel) {
    if (moved_ != 0 || piece_size_ == local_.size()) return true;
    if (!is_write_ && (pin_ || piece_size_ < kMaxPacketPayload)) return true;
    for (; probes_ < 2 * segment_count_; ++probes_) {
      const fi_rma_iov& segment = segments_[probes_ / 2];
      const bool is_readable = region_key::allows(segment.key, FI_REMOTE_READ);
      const RemoteMemory end{segment.addr + probes_ % 2 * (segment.len - (is_readable ? 1 : 0)),
                             segment.key};
      const auto touch = [&](Receipt receipt) {
        return is_readable ? channel.read({&probed_byte_, 1}, nullptr, end, receipt)
                           : channel.write({}, nullptr, end, receipt);
      };
      if (can_probe(channel, segment) && !post(1, touch)) return false;
    }
    return true;
  }

  bool post_piece(Channel& channel) {
    const fi_rma_iov& segment = segments_[segment_];
    const RemoteMemory remote{segment.addr + within_segment_, segment.key};
    const Pin* pin = pin_ ? &*pin_ : nullptr;
    const auto transfer = [&](Receipt receipt) {
      return is_write_ ? channel.write({&local_, moved_, piece_size_}, pin, remote, receipt)
                       : channel.read(local_.run_at(moved_, piece_size_), pin, remote, receipt);
    };
    if (!post(piece_size_, transfer, &pin_)) return false;
    moved_ += piece_size_;
    within_segment_ += std::exchange(piece_size_, 0);
    if (within_segment_ == segment.len) {
      ++segment_;
      within_segment_ = 0;
    }
    return true;
  }

  bool post_notice(Channel& channel) {
    Preamble notice({.type = PacketType::Written, .flags = Header::kHasData, .value = moved_});
    notice.append(data_);
    return post(0, [&](Receipt receipt) { return channel.send(notice.bytes(), {}, receipt); });
  }

  IoList local_;
  std::array<fi_rma_iov, IoList::kMaxParts> segments_{};
  size_t segment_count_ = 0;
  Receipt receipt_;
  uint64_t data_;
  MrDesc desc_;
  std::vector<std::byte> copy_;
  const bool is_write_;
  const bool notifies_;
  const bool precedes_sends_;
  bool stands_aside_ = false;
  bool started_ = false;
  bool all_posted_ = false;

  size_t probes_ = 0;
  std::byte probed_byte_{};
  size_t moved_ = 0;
  size_t segment_ = 0;
  size_t within_segment_ = 0;
  // The piece that goes next, or zero if it is still to be chosen.
  size_t piece_size_ = 0;
  std::optional<Pin> pin_;
  size_t unpinnable_end_ = 0;
  Ring<Pin, 16> in_flight_;
};

}  // namespace

bool start_rma(Outbox& outbox, Peer& peer, const RmaRequest& request) {
  const bool is_write = (request.flags & FI_WRITE) != 0;
  const Receipt receipt = outbox.receipt_for(
      request.context, FI_RMA | (request.flags & (FI_READ | FI_WRITE | FI_COMPLETION)));
  const size_t size = request.local.size();
  for (const fi_rma_iov& segment : request.remote) {
    if (size != 0 && segment.len != 0 &&
        !region_key::allows(segment.key, is_write ? FI_REMOTE_WRITE : FI_REMOTE_READ)) {
      outbox.report_failure(peer, receipt, -FI_EACCES, 0);
      return true;
    }
  }

  if (Outbox::is_clear(peer) && !peer.has_rma_aside() && size != 0 &&
      size <= std::min(kMaxPacketPayload, request.remote[0].len) &&
      (request.flags & FI_REMOTE_CQ_DATA) == 0) {
    Channel& channel = *peer.channel;
    const RemoteMemory remote{request.remote[0].addr, request.remote[0].key};
    if (is_write) {
      return channel.write(IoSlice::all_of(request.local), nullptr, remote, receipt);
    }
    if (request.local.first_size() == size) {
      return channel.read(request.local.run_at(0, size), nullptr, remote,
                          {receipt.context, receipt.flags | Receipt::kTracked});
    }
  }
  if (!Outbox::takes_more(peer, (request.flags & FI_INJECT) != 0)) return false;
  outbox.submit(std::make_unique<RmaTransfer>(outbox, peer, request, receipt));
  return true;
}

void report_remote_data(Reporter& reporter, const Peer& peer, uint64_t kind, size_t size,
                        uint64_t data) {
  if (CompletionQueue* queue = reporter.receive_queue()) {
    queue->push({nullptr, kind | FI_REMOTE_CQ_DATA, size, nullptr, data, 0}, peer.index);
  }
}

}  // namespace lazyverbs
