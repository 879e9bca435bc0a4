#include "rdm/matcher.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

namespace lazyverbs {
namespace {

constexpr size_t kInitialBuckets = 256;

unsigned shift_for(size_t buckets) { return 64 - static_cast<unsigned>(std::countr_zero(buckets)); }

// Protocol bits are few and high. The low ones tell an application's own tags apart.
bool may_leave_out(uint64_t bits) { return std::popcount(bits) <= 8 && (bits & 0xffff) == 0; }

bool is_older(const Matcher::Receive& a, const Matcher::Receive& b) {
  return a.sequence < b.sequence;
}

}  // namespace

Matcher::Matcher()
    : buckets_(std::make_unique<Bucket[]>(kInitialBuckets)), shift_(shift_for(kInitialBuckets)) {}

Matcher::Shape Matcher::shape_of(const Pattern& pattern) const {
  if ((pattern.ignore & hashed_bits_) != 0) return pattern.source != nullptr ? SourceOnly : Neither;
  return pattern.source != nullptr ? TagAndSource : TagOnly;
}

Matcher::Bucket& Matcher::bucket_of(Shape shape, uint64_t tag, const Peer* source) const {
  if (shape == SourceOnly) return bucket_of(0, ~word_of(source));
  return bucket_of(tag, shape == TagOnly ? 0 : word_of(source));
}

List<Matcher::Receive>& Matcher::list_for(const Pattern& pattern) {
  const Shape shape = shape_of(pattern);
  return shape == Neither ? wildcards_ : bucket_of(shape, pattern.tag, pattern.source).receives;
}

void Matcher::expect(size_t entries) noexcept {
  if (entries > bucket_count()) rehash(std::bit_ceil(2 * entries), hashed_bits_);
}

void Matcher::rehash(size_t buckets, uint64_t hashed_bits) noexcept {
  std::unique_ptr<Bucket[]> other(new (std::nothrow) Bucket[buckets]);
  if (!other) return;
  const size_t old_count = bucket_count();
  buckets_.swap(other);
  shift_ = shift_for(buckets);
  hashed_bits_ = hashed_bits;

  const auto move_from = [this](List<Receive>& old) {
    while (!old.empty()) {
      Receive& receive = old.pop_front();
      list_for(receive.pattern).insert_sorted(receive, is_older);
    }
  };
  List<Receive> wildcards;
  wildcards.prepend(wildcards_);
  move_from(wildcards);
  for (size_t i = 0; i < old_count; ++i) move_from(other[i].receives);
  relink_messages();
  recount();
}

void Matcher::link(Message& message) {
  for (const Shape shape : {TagAndSource, TagOnly, SourceOnly}) {
    if (!is_linked_[shape]) continue;
    message.links[shape].message = &message;
    bucket_of(shape, message.tag, message.source).messages.push_back(message.links[shape]);
  }
}

void Matcher::relink_messages() {
  for (Message& message : arrivals_) {
    for (Message::Link& each : message.links) each.detach();
    link(message);
  }
}

void Matcher::recount() {
  posted_ = {};
  for_each_receive([this](const Receive& receive) { ++posted_[shape_of(receive.pattern)]; });
  posted_[usual_shape()] = 0;
  choose_fast_paths();
}

void Matcher::choose_fast_paths() {
  const bool is_indexing = receives_to_index_ != 0;
  unusual_ = std::accumulate(posted_.begin(), posted_.end(), size_t{is_indexing});
  serves_inline_ = {};
  if (!is_indexing) serves_inline_[source_mask_ & 1] = 1;
}

// Each of these changes comes only a few times in a matcher's life.
void Matcher::adapt_to(const Pattern& pattern) {
  if ((pattern.ignore & hashed_bits_) != 0 && may_leave_out(pattern.ignore | ~hashed_bits_)) {
    rehash(bucket_count(), hashed_bits_ & ~pattern.ignore);
  }
  const Shape shape = shape_of(pattern);
  if (shape == Neither || std::exchange(is_linked_[shape], true)) return;
  if (shape == TagAndSource) {
    source_mask_ = UINTPTR_MAX;
    is_linked_[TagOnly] = false;
    recount();
  }
  relink_messages();
}

Matcher::Message* Matcher::find_message(const Pattern& pattern) {
  adapt_to(pattern);
  const Shape shape = shape_of(pattern);
  if (shape == Neither) {
    for (Message& message : arrivals_) {
      if (pattern.matches(message.source, message.tag)) return &message;
    }
    return nullptr;
  }
  for (const Message::Link& each : bucket_of(shape, pattern.tag, pattern.source).messages) {
    if (pattern.matches(each.message->source, each.message->tag)) return each.message;
  }
  return nullptr;
}

Matcher::Message* Matcher::search_or_post(Receive& receive) {
  if (receives_to_index_ > 1) {
    --receives_to_index_;
  } else if (std::exchange(receives_to_index_, 0) == 1) {
    by_context_.clear();
    choose_fast_paths();
  }
  if (Message* message = find_message(receive.pattern)) return message;
  post(receive);
  return nullptr;
}

void Matcher::post(Receive& receive) {
  adapt_to(receive.pattern);
  receive.sequence = ++sequence_;
  list_for(receive.pattern).push_back(receive);
  if (receives_to_index_ != 0) by_context_.insert(receive);
  if (const Shape shape = shape_of(receive.pattern); shape != usual_shape()) {
    ++posted_[shape];
    ++unusual_;
  }
}

void Matcher::note_removed(Receive& receive) {
  by_context_.erase(receive);
  if (const Shape shape = shape_of(receive.pattern); shape != usual_shape()) {
    --posted_[shape];
    --unusual_;
  }
}

Matcher::Receive* Matcher::oldest_receive(Receive* found, const Peer* source, uint64_t tag) {
  for (const Shape shape : {TagOnly, SourceOnly, Neither}) {
    if (posted_[shape] == 0) continue;
    for (Receive& receive :
         shape == Neither ? wildcards_ : bucket_of(shape, tag, source).receives) {
      if (found != nullptr && !is_older(receive, *found)) break;
      if (receive.pattern.matches(source, tag)) found = &receive;
    }
  }
  return found;
}

void Matcher::index_contexts() noexcept try {
  if (receives_to_index_ == 0) {
    std::vector<Receive*> all;
    for_each_receive([&](Receive& receive) { all.push_back(&receive); });
    std::ranges::sort(all, {}, &Receive::sequence);
    for (Receive* receive : all) by_context_.insert(*receive);
  }
  // Enough to pay for building it again.
  receives_to_index_ = bucket_count();
  choose_fast_paths();
} catch (const std::bad_alloc&) {
  return;
}

Matcher::Receive* Matcher::find_posted(const void* context) {
  if (bucket_count() > kInitialBuckets) index_contexts();
  if (receives_to_index_ != 0) return by_context_.find(context);
  Receive* oldest = nullptr;
  for_each_receive([&](Receive& receive) {
    if (receive.context == context && (oldest == nullptr || is_older(receive, *oldest))) {
      oldest = &receive;
    }
  });
  return oldest;
}

void Matcher::forget_receives() {
  while (!wildcards_.empty()) remove(wildcards_.front());
  for (size_t i = 0; i < bucket_count(); ++i) {
    while (!buckets_[i].receives.empty()) remove(buckets_[i].receives.front());
  }
}

void Matcher::add_unexpected(Message& message) {
  link(message);
  arrivals_.push_back(message);
}

}  // namespace lazyverbs
