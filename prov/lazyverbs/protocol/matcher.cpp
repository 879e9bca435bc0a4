#include "protocol/matcher.hpp"

#include <bit>
#include <new>

namespace lazyverbs {
namespace {

constexpr size_t kInitialBuckets = 256;

unsigned shift_for(size_t buckets) { return 64 - static_cast<unsigned>(std::countr_zero(buckets)); }

// Protocol bits are few and high. The low ones tell an application's own tags apart.
bool may_leave_out(uint64_t bits) { return std::popcount(bits) <= 8 && (bits & 0xffff) == 0; }

template <class Messages>
Matcher::Message* first_match(Messages& messages, const Pattern& pattern) {
  for (Matcher::Message& message : messages) {
    if (pattern.matches(message.source, message.tag)) return &message;
  }
  return nullptr;
}

}  // namespace

Matcher::Matcher()
    : buckets_(std::make_unique<Bucket[]>(kInitialBuckets)), shift_(shift_for(kInitialBuckets)) {}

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
  for (size_t i = 0; i < old_count; ++i) {
    while (!other[i].receives.empty()) {
      Receive& receive = other[i].receives.pop_front();
      bucket_of(receive.pattern.tag).receives.insert_sorted(receive, [](auto& a, auto& b) {
        return a.sequence < b.sequence;
      });
    }
  }
  for (Message& message : arrivals_) bucket_of(message.tag).messages.push_back(message);
}

Matcher::Message* Matcher::find_message(const Pattern& pattern) {
  if ((pattern.ignore & hashed_bits_) != 0 && may_leave_out(pattern.ignore | ~hashed_bits_)) {
    rehash(bucket_count(), hashed_bits_ & ~pattern.ignore);
  }
  return (pattern.ignore & hashed_bits_) == 0
             ? first_match(bucket_of(pattern.tag).messages, pattern)
             : first_match(arrivals_, pattern);
}

Matcher::Message* Matcher::search_or_post(Receive& receive) {
  if (Message* message = find_message(receive.pattern)) return message;
  receive.sequence = ++sequence_;
  const bool hashed = (receive.pattern.ignore & hashed_bits_) == 0;
  (hashed ? bucket_of(receive.pattern.tag).receives : wildcards_).push_back(receive);
  return nullptr;
}

Matcher::Receive* Matcher::older_wildcard(Receive* hashed, const Peer* source, uint64_t tag) {
  for (Receive& wildcard : wildcards_) {
    if (hashed != nullptr && wildcard.sequence > hashed->sequence) break;
    if (wildcard.pattern.matches(source, tag)) return &wildcard;
  }
  return hashed;
}

void Matcher::forget_receives() {
  while (!wildcards_.empty()) wildcards_.pop_front();
  for (size_t i = 0; i < bucket_count(); ++i) {
    while (!buckets_[i].receives.empty()) buckets_[i].receives.pop_front();
  }
}

void Matcher::hold(Message& message) {
  bucket_of(message.tag).messages.push_back(message);
  arrivals_.push_back(message);
}

}  // namespace lazyverbs
