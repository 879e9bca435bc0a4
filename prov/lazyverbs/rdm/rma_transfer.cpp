#include "rdm/rma_transfer.hpp"

#include "rdm/bulk_transfer.hpp"
#include "rdm/rkey_lookup.hpp"
#include "rdm/rma_routes.hpp"
#include "util/ring.hpp"

namespace lazyverbs {
namespace {

// It checks every segment, then moves the bytes in pieces, and last tells the peer if that has to
// know. Each stage goes on where it was blocked.
class RmaTransfer final : public TxRequest {
 public:
  RmaTransfer(Sender& sender, Peer& peer, const RmaArgs& args, Completion comp)
      : TxRequest(sender, peer, args.local, (args.flags & FI_INJECT) != 0, comp),
        bulk_(buffer_, args.is_write() ? RegFor::Sending : RegFor::Receiving, args.desc),
        data_(args.cq_data()),
        is_write_(args.is_write()),
        precedes_sends_(args.precedes_sends) {
    size_t left = buffer_.size();
    for (const fi_rma_iov& segment : args.remote) {
      const size_t size = std::min(segment.len, left);
      if (size != 0 || (buffer_.size() == 0 && segment_count_ == 0))
        segments_[segment_count_++].range = {segment.addr, size, segment.key};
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
    if (const int error = bulk_.finish(in_flight_.pop_front())) copy_error_ = error;
    return end_if_done();
  }

  Step on_served(bool is_refused) override {
    --served_in_flight_;
    is_refused_ = is_refused_ || is_refused;
    return end_if_done();
  }

  Step on_packet(Packet& packet) override {
    const int error = lookup_.on_answer(sender(), peer(), packet);
    if (error == -FI_EIO) return Step::Malformed;
    is_refused_ = is_refused_ || error != 0;
    has_answer_ = true;
    // The piece that was cut may not fit the new extent.
    bulk_.reset();
    sender().arbiter.reconsider(peer());
    return Step::Waiting;
  }

  bool must_outlast_close() const override { return is_write_ && TxRequest::must_outlast_close(); }
  bool holds_up_fence() const override { return true; }
  bool is_rma() const override { return true; }
  bool is_unstarted() const override { return !started_ && !lookup_.has_asked(); }

 private:
  static constexpr size_t kOrderedTail = 64;

  struct Segment {
    fi_rma_iov range{};
    // Once a piece has gone, all others must reach the same region.
    uint64_t handle = 0;
    bool needs_lookup = false;
    bool is_counted = false;
  };

  std::span<Segment> segments() { return {segments_.data(), segment_count_}; }
  uint64_t access() const { return is_write_ ? FI_REMOTE_WRITE : FI_REMOTE_READ; }

  Step post_rest(Ep& ep) {
    if (is_unstarted() && segment_count_ == 1 && buffer_.size() <= kMaxPacketPayload &&
        goes_in_one_packet(sender(), peer(), segments_[0].range, is_write_)) {
      const std::optional<IoSlice> local = bytes_to_serve(ep, buffer_.size());
      const bool has_gone =
          local &&
          send_served(sender(), peer(), {segments_[0].range, *local, is_write_, data_}, comp_);
      return has_gone ? Step::Finished : Step::Blocked;
    }
    if (!std::exchange(has_chosen_lookups_, true) && buffer_.size() != 0) choose_lookups(ep);
    const bool is_through = !is_refused_ && look_up_all() && post_pieces(ep) && post_last(ep);
    all_posted_ = is_through || (is_refused_ && !lookup_.is_asking() && set_striping(ep, false));
    return all_posted_ ? end_if_done() : Step::Blocked;
  }

  Step end_if_done() {
    if (!all_posted_ || !in_flight_.empty() || served_in_flight_ != 0) return Step::Waiting;
    const int error = is_refused_ ? -FI_EACCES : copy_error_;
    error != 0 ? fail(error, 0) : sender().reporter.complete(comp_);
    return Step::Finished;
  }

  void choose_lookups(Ep& ep) {
    const auto is_write_only = [&](const Segment& segment) {
      return ep.needs_rkeys() && (segment.range.key & region_key::kReadable) == 0;
    };
    for (Segment& segment : segments()) {
      RemoteMemory memory{segment.range.addr, segment.range.key};
      segment.needs_lookup =
          !sender().has_provider_keys || !map_by_key(memory, ep.needs_rkeys(), is_write_);
    }
    // We cannot touch the ends of such a region, but a single request is refused as a whole.
    if (segment_count_ == 1 && !is_worth_striping(ep) && !segments_[0].needs_lookup &&
        is_write_only(segments_[0]) && is_one_piece(ep)) {
      return;
    }
    for (Segment& segment : segments()) segment.needs_lookup |= is_write_only(segment);
  }

  bool is_worth_striping(const Ep& ep) const {
    return buffer_.size() >= kLeastStriped && ep.stripes();
  }

  bool is_one_piece(Ep& ep) {
    const size_t size = buffer_.size();
    return size <= kMaxPacketPayload ||
           (size <= std::min(buffer_.first_size(), ep.max_transfer()) &&
            bulk_.try_register(ep, buffer_.run_at(0, size)));
  }

  // A mapped extent vouches for its bytes. An answer does for all the rest of its segment.
  bool look_up_all() {
    for (; looked_up_ < segment_count_; ++looked_up_, vouched_for_ = 0, has_answer_ = false) {
      Segment& segment = segments_[looked_up_];
      while (segment.needs_lookup && vouched_for_ < segment.range.len) {
        const Rkey* rkey = look_up(segment, vouched_for_, !has_answer_);
        if (rkey == nullptr) return false;
        vouched_for_ = has_answer_ ? segment.range.len : rkey->extent.end - segment.range.addr;
      }
    }
    return true;
  }

  // Null while the answer is awaited, and after a refusal.
  const Rkey* look_up(Segment& segment, size_t offset, bool only_mapped = false) {
    const auto [address, size, key] = segment.range;
    const Rkey* rkey = lookup_.find(sender(), peer(), key, address + offset);
    if (rkey == nullptr || (only_mapped && !rkey->is_mapped())) {
      lookup_.ask(sender(), peer(), id(), {address + offset, size - offset, key}, is_write_);
      return nullptr;
    }
    if (!started_ || segment.handle == 0) segment.handle = rkey->handle;
    segment.is_counted = (rkey->counted & access()) != 0;
    is_refused_ = rkey->handle != segment.handle || (rkey->access & access()) == 0 ||
                  !rkey->region.contains(address, size);
    return is_refused_ ? nullptr : rkey;
  }

  bool post_pieces(Ep& ep) {
    while (moved_ < buffer_.size()) {
      Segment& segment = segments_[segment_];
      const size_t size = post_piece(ep, segment);
      if (size == 0) return false;
      moved_ += size;
      within_segment_ += size;
      if (within_segment_ == segment.range.len) {
        ++segment_;
        within_segment_ = 0;
      }
    }
    return set_striping(ep, false);
  }

  // Striped pieces keep no order with anything else, so each kind waits until the other is
  // complete.
  bool set_striping(Ep& ep, bool is_striping) {
    if (is_striping == is_striping_) return true;
    if (!in_flight_.empty() || (is_striping && !ep.flush(flush_mark_))) return false;
    flush_mark_.reset();
    is_striping_ = is_striping;
    return true;
  }

  // These give the size that has gone, which may be zero.
  size_t post_piece(Ep& ep, Segment& segment) {
    RemoteMemory remote{segment.range.addr + within_segment_, segment.range.key};
    size_t limit = segment.range.len - within_segment_;
    if (segment.needs_lookup) {
      const Rkey* rkey = look_up(segment, within_segment_);
      if (rkey == nullptr) return 0;
      limit = std::min(limit, rkey->extent.end - remote.address);
      if (!rkey->is_mapped())
        return set_striping(ep, false) ? post_served_piece(ep, segment, limit) : 0;
      remote = {rkey->address + (remote.address - rkey->extent.begin), rkey->key};
    } else {
      map_by_key(remote, ep.needs_rkeys(), is_write_);
    }
    if (must_await_served(peer(), ep.needs_rkeys())) return 0;
    // A target may poll on the last bytes of a write, so those still come last.
    const size_t stripable =
        buffer_.size() - moved_ - std::min(buffer_.size() - moved_, is_write_ ? kOrderedTail : 0);
    const bool may_stripe = stripable != 0 && is_worth_striping(ep);
    const size_t size = bulk_.cut(ep, moved_, may_stripe ? std::min(limit, stripable) : limit);
    const auto transfer = [&](Completion comp) {
      const std::optional<IoSlice> local = bulk_.bytes_for(ep, moved_, size);
      if (!local) return false;
      if (is_striping_) return ep.stripe(is_write_, local->run(), *bulk_.memh(), remote, comp);
      return is_write_ ? ep.put(*local, bulk_.memh(), remote, comp)
                       : ep.get(local->run(), bulk_.memh(), remote, comp);
    };
    if (!check_bounds(ep, size) || !set_striping(ep, may_stripe && bulk_.memh() != nullptr) ||
        !post(size, transfer))
      return 0;
    in_flight_.back() = bulk_.take();
    return size;
  }

  size_t post_served_piece(Ep& ep, const Segment& segment, size_t limit) {
    const size_t size = buffer_.run_at(moved_, std::min(limit, kMaxPacketPayload)).size();
    const fi_rma_iov range{segment.range.addr + within_segment_, size, segment.range.key};
    const auto send = [&](Completion comp) {
      const std::optional<IoSlice> local = bytes_to_serve(ep, size);
      return local && send_served(sender(), peer(),
                                  {range, *local, is_write_, std::nullopt, segment.handle}, comp);
    };
    if (!check_bounds(ep, size) || !post_bulk(peer(), this, size, send)) return 0;
    ++served_in_flight_;
    started_ = true;
    return size;
  }

  // A read's answer finds its own way into device memory.
  std::optional<IoSlice> bytes_to_serve(Ep& ep, size_t size) {
    if (!is_write_) return IoSlice{&buffer_, moved_, size};
    if (bulk_.memh() != nullptr) bulk_.reset();
    return bulk_.bytes_for(ep, moved_, size);
  }

  template <class Post>
  bool post(size_t size, Post post_request) {
    if (in_flight_.full() || !post_bulk(peer(), this, size, post_request)) return false;
    in_flight_.push_back({});
    started_ = true;
    return true;
  }

  // For the segments that were not looked up. The target checks each request alone, and stops at
  // the first that it refuses. So a write in several pieces touches both ends of each first, and a
  // bad one changes nothing. So does a read that is in pieces only because it has to be copied.
  bool check_bounds(Ep& ep, size_t piece_size) {
    if (moved_ != 0 || piece_size == buffer_.size()) return true;
    if (!is_write_ && (bulk_.memh() != nullptr || piece_size < kMaxPacketPayload)) return true;
    for (; bounds_checked_ < 2 * segment_count_; ++bounds_checked_) {
      const Segment& segment = segments_[bounds_checked_ / 2];
      if (segment.needs_lookup) continue;
      const auto [address, size, key] = segment.range;
      // Writing a byte ahead of its turn would mislead a target that polls on it.
      const bool is_readable = (key & region_key::kReadable) != 0;
      RemoteMemory end{address + bounds_checked_ % 2 * (size - (is_readable ? 1 : 0)), key};
      map_by_key(end, ep.needs_rkeys(), is_write_);
      const auto touch = [&](Completion comp) {
        return is_readable ? ep.probe({&checked_byte_, 1}, end, comp)
                           : ep.put({}, nullptr, end, comp);
      };
      if (!post(1, touch)) return false;
    }
    return true;
  }

  bool post_last(Ep& ep) {
    if (data_ || std::ranges::any_of(segments(), &Segment::is_counted)) return post_notice(ep);
    // Even an empty transfer completes only once the peer has been reached.
    return started_ || post(0, [&](Completion comp) { return ep.get({}, nullptr, {}, comp); });
  }

  bool post_notice(Ep& ep) {
    // A packet can overtake a read, and a served piece can be refused with the connection intact.
    if (served_in_flight_ != 0 || (!is_write_ && !in_flight_.empty())) return false;
    PackedHeader notice({.type = PacketType::Accessed,
                         .flags = data_ ? Header::kHasData : uint8_t{0},
                         .id = is_write_ ? 0U : 1U,
                         .value = moved_});
    if (data_) notice.append(*data_);
    for (const Segment& segment : segments()) {
      if (segment.is_counted) notice.append(segment.handle);
    }
    return post(0, [&](Completion comp) { return ep.send(notice.bytes(), {}, comp); });
  }

  BulkTransfer bulk_;
  RkeyLookup lookup_;
  std::array<Segment, IoVec::kMaxParts> segments_{};
  size_t segment_count_ = 0;
  const std::optional<uint64_t> data_;
  const bool is_write_;
  const bool precedes_sends_;
  bool stands_aside_ = false;
  bool has_chosen_lookups_ = false;
  bool has_answer_ = false;
  bool started_ = false;
  bool is_refused_ = false;
  bool all_posted_ = false;
  bool is_striping_ = false;
  int copy_error_ = 0;
  FlushMark flush_mark_;
  std::byte checked_byte_{};
  size_t looked_up_ = 0;
  size_t vouched_for_ = 0;
  size_t bounds_checked_ = 0;
  size_t moved_ = 0;
  size_t segment_ = 0;
  size_t within_segment_ = 0;
  size_t served_in_flight_ = 0;
  Ring<PostedPiece, 16> in_flight_;
};

}  // namespace

std::unique_ptr<Request> make_rma_transfer(Sender& sender, Peer& peer, const RmaArgs& args,
                                           Completion comp) {
  return std::make_unique<RmaTransfer>(sender, peer, args, comp);
}

}  // namespace lazyverbs
