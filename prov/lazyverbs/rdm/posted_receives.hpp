#pragma once

#include "cq/reporter.hpp"
#include "rdm/matcher.hpp"
#include "rdm/peer.hpp"
#include "util/pool.hpp"
#include "verbs/device_memory.hpp"

namespace lazyverbs {

// A receive as the application hands it over.
struct RecvArgs {
  const IoVec& buffer;
  Pattern pattern;
  void* context;
  // FI_MSG or FI_TAGGED, FI_COMPLETION, FI_MULTI_RECV, and the flags of peeking. FI_HMEM if any
  // part is in device memory.
  uint64_t flags;
  MrDesc desc = nullptr;
};

struct PostedReceive : Matcher::Receive {
  // Marks a part of a multi-receive buffer.
  static constexpr uint64_t kCarved = uint64_t{1} << 63;
  // `desc` is set. The fast path leaves it as it was.
  static constexpr uint64_t kDescribed = uint64_t{1} << 62;

  // A message smaller than this needs only a copy and a queue entry. Zero if none qualifies.
  size_t plain_room;
  // FI_COMPLETION, FI_MULTI_RECV, FI_HMEM, kCarved and kDescribed.
  uint64_t flags;
  IoVec buffer;
  MrDesc desc;

  // A carved part's whole.
  PostedReceive* whole;
  // A multi-receive buffer lives until it has left the matcher and its parts are complete.
  size_t used;
  uint32_t open_parts;
  bool retired;
  bool cancelled;

  bool has_device_part() const { return (flags & FI_HMEM) != 0; }
  // For its entry.
  void* given_base() const { return has_device_part() ? as_given(buffer.base()) : buffer.base(); }
  MrDesc described_by() const { return (flags & kDescribed) != 0 ? desc : nullptr; }
};

// The receives of a shared receive context. Its endpoints have none of their own.
struct SharedPosted {
  Matcher& matcher_for(uint64_t flags) { return (flags & FI_TAGGED) != 0 ? tagged : untagged; }

  Matcher tagged;
  Matcher untagged;
  Pool<PostedReceive> pool;
  size_t min_multi_receive = 64;
};

// The records of an endpoint's receives, and how each is reported.
class PostedReceives : Immovable {
 public:
  PostedReceives(Reporter& reporter, bool report_unknown_sources, SharedPosted* shared)
      : pool_(shared != nullptr ? shared->pool : own_pool_),
        min_multi_receive_(shared != nullptr ? shared->min_multi_receive : own_min_multi_receive_),
        reporter_(reporter),
        report_unknown_sources_(report_unknown_sources) {}

  Pool<PostedReceive>& pool() { return pool_; }
  // The same for the fast paths, which a shared context's receives never take.
  Pool<PostedReceive>& own_pool() { return own_pool_; }
  // Both make room in the matcher too.
  void reserve_record(Matcher& matcher);
  PostedReceive& record_for(Matcher& matcher, const RecvArgs& args);
  // Whether a receive with these flags needs nothing but an entry in the receive queue.
  bool is_plain(uint64_t flags) const {
    return (flags & (FI_COMPLETION | FI_MULTI_RECV | FI_HMEM)) == FI_COMPLETION &&
           !reporter_.counts(FI_RECV) && !report_unknown_sources_;
  }

  void set_min_multi_receive(size_t size) { own_min_multi_receive_ = size; }

  // Gives the receive that takes a message of `size` bytes, out of the matcher or carved from a
  // multi-receive buffer. Null if that buffer was too full, and has been released instead.
  // The pool must have a spare record.
  PostedReceive* claim(Matcher& matcher, PostedReceive& posted, size_t size);

  // Each ends the receive. Without an error, its buffer holds as much of the message as fits.
  void finish(PostedReceive& receive, const Arrival& arrival, int error = 0);
  void cancel(Matcher& matcher, PostedReceive& posted, uint64_t kind);

 private:
  void retire(Matcher& matcher, PostedReceive& whole);
  void release(PostedReceive& whole);

  Pool<PostedReceive> own_pool_;
  size_t own_min_multi_receive_ = 64;
  Pool<PostedReceive>& pool_;
  const size_t& min_multi_receive_;
  Reporter& reporter_;
  const bool report_unknown_sources_;
};

}  // namespace lazyverbs
