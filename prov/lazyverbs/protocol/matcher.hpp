#pragma once

#include <cstdint>
#include <memory>

#include "base/list.hpp"

namespace lazyverbs {

struct Peer;

// What a receive asks for. A null source is any source.
struct Pattern {
  uint64_t tag;
  uint64_t ignore;
  const Peer* source;

  bool matches(const Peer* sender, uint64_t sent_tag) const {
    return ((tag ^ sent_tag) & ~ignore) == 0 && (source == sender || source == nullptr);
  }
};

// Pairs receives with messages: a message takes the oldest receive that fits it, and a receive the
// oldest message. It owns neither.
//
// Both sides are hashed by tag. MPI libraries ignore a few protocol bits in every receive, so the
// hash leaves out such bits as it meets them. Only receives that ignore more are searched in line.
class Matcher : Immovable {
  struct ByArrival;

 public:
  struct Receive : ListNode<> {
    Pattern pattern;
    uint64_t sequence;
  };
  struct Message : ListNode<>, ListNode<ByArrival> {
    Peer* source;
    uint64_t tag;
  };

  Matcher();

  // Keeps searches short with this many entries. Without the memory they are only slower.
  void expect(size_t entries) noexcept;

  // Gives the message for this receive, which stays held; or else posts the receive.
  Message* find_or_post(Receive& receive) {
    if ((receive.pattern.ignore & hashed_bits_) == 0) [[likely]] {
      Bucket& bucket = bucket_of(receive.pattern.tag);
      if (bucket.messages.empty()) [[likely]] {
        receive.sequence = ++sequence_;
        bucket.receives.push_back(receive);
        return nullptr;
      }
    }
    return search_or_post(receive);
  }

  // Gives the receive for this message, which stays posted.
  Receive* find_receive(const Peer* source, uint64_t tag) {
    Receive* found = nullptr;
    for (Receive& receive : bucket_of(tag).receives) {
      if (receive.pattern.matches(source, tag)) [[likely]] {
        found = &receive;
        break;
      }
    }
    if (wildcards_.empty()) [[likely]] {
      return found;
    }
    return older_wildcard(found, source, tag);
  }

  Message* find_message(const Pattern& pattern);
  void hold(Message& message);
  void forget_receives();

  static void remove(Receive& receive) { receive.unlink(); }
  static void remove(Message& message) {
    message.ListNode<>::unlink();
    message.ListNode<ByArrival>::unlink();
  }

  // The oldest of the posted receives that `wanted` accepts. This looks at them all.
  template <class Predicate>
  Receive* find_posted(Predicate wanted);
  template <class Visit>
  void for_each_message(Visit visit) {
    for (Message& message : arrivals_) visit(message);
  }

 private:
  struct Bucket {
    List<Receive> receives;
    List<Message> messages;
  };

  size_t bucket_count() const { return size_t{1} << (64 - shift_); }
  Bucket& bucket_of(uint64_t tag) const {
    return buckets_[((tag & hashed_bits_) * 0x9e3779b97f4a7c15) >> shift_];
  }
  Message* search_or_post(Receive& receive);
  Receive* older_wildcard(Receive* hashed, const Peer* source, uint64_t tag);
  void rehash(size_t buckets, uint64_t hashed_bits) noexcept;

  std::unique_ptr<Bucket[]> buckets_;
  uint64_t hashed_bits_ = UINT64_MAX;
  unsigned shift_;
  uint64_t sequence_ = 0;
  List<Receive> wildcards_;
  List<Message, ByArrival> arrivals_;
};

template <class Predicate>
Matcher::Receive* Matcher::find_posted(Predicate wanted) {
  Receive* oldest = nullptr;
  const auto search = [&](List<Receive>& list) {
    for (Receive& receive : list) {
      if (wanted(receive) && (oldest == nullptr || receive.sequence < oldest->sequence)) {
        oldest = &receive;
      }
    }
  };
  search(wildcards_);
  for (size_t i = 0; i < bucket_count(); ++i) search(buckets_[i].receives);
  return oldest;
}

}  // namespace lazyverbs
