#pragma once

#include <array>
#include <cstdint>
#include <memory>

#include "util/hash_index.hpp"
#include "util/list.hpp"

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
  bool operator==(const Pattern&) const = default;
};

// Pairs receives with messages: a message takes the oldest receive that fits it, and a receive the
// oldest message. It owns neither.
//
// A receive is hashed by what it names: the tag, the source or both. A message is hashed once for
// each of these shapes that receives have had. MPI libraries ignore a few protocol bits in every
// receive, so the hash leaves out such bits as it meets them. Only receives from any source that
// ignore more are searched in line.
class Matcher : Immovable {
  struct ByArrival;
  struct ByContext;
  enum Shape : uint8_t { TagAndSource, TagOnly, SourceOnly, Neither };

 public:
  struct Receive : ListNode<>, ListNode<ByContext> {
    Pattern pattern;
    // Larger for later receives.
    uint64_t sequence;
    void* context;
  };
  struct Message : ListNode<ByArrival> {
    struct Link : ListNode<> {
      Message* message;
    };
    const Peer* source;
    uint64_t tag;
    std::array<Link, Neither> links;
  };
  // The most of the table that expect() takes for each entry.
  static constexpr size_t kTableBytesPerEntry = 128;

  Matcher();

  // Keeps searches short with this many entries. Without the memory they are only slower.
  void expect(size_t entries) noexcept;

  // Gives the message for this receive, which stays unexpected; or else posts the receive.
  [[gnu::always_inline]] Message* find_or_post(Receive& receive) {
    const Pattern& pattern = receive.pattern;
    if ((pattern.ignore & hashed_bits_) < serves_inline_[pattern.source != nullptr ? 1 : 0])
        [[likely]] {
      Bucket& bucket = bucket_of(pattern.tag, word_of(pattern.source));
      if (bucket.messages.empty()) [[likely]] {
        receive.sequence = ++sequence_;
        bucket.receives.push_back(receive);
        return nullptr;
      }
    }
    return search_or_post(receive);
  }
  // Whatever messages are waiting.
  void post(Receive& receive);

  // Gives the receive for this message, which stays posted.
  Receive* find_receive(const Peer* source, uint64_t tag) {
    Receive* found = find_usual(source, tag);
    return is_usual() ? found : oldest_receive(found, source, tag);
  }
  // While this holds, the next two can stand in for find_receive() and remove(), with no call.
  bool is_usual() const { return unusual_ == 0; }
  [[gnu::always_inline]] Receive* find_usual(const Peer* source, uint64_t tag) const {
    for (Receive& receive : bucket_of(tag, word_of(source) & source_mask_).receives) {
      if (receive.pattern.matches(source, tag)) [[likely]]
        return &receive;
    }
    return nullptr;
  }
  static void remove_usual(Receive& receive) { receive.ListNode<>::unlink(); }
  // The oldest posted receive with this context.
  Receive* find_posted(const void* context);
  Message* find_message(const Pattern& pattern);
  // That of the latest receive.
  uint64_t sequence() const { return sequence_; }

  void add_unexpected(Message& message);
  void forget_receives();
  void remove(Receive& receive) {
    receive.ListNode<>::unlink();
    if (unusual_ != 0) [[unlikely]]
      note_removed(receive);
  }
  static bool is_unexpected(const Message& message) { return message.attached(); }
  // The message need not be in the matcher.
  static void remove(Message& message) {
    for (Message::Link& link : message.links) link.detach();
    message.detach();
  }

  template <class Visit>
  void for_each_receive(Visit visit) {
    for (Receive& receive : wildcards_) visit(receive);
    for (size_t i = 0; i < bucket_count(); ++i) {
      for (Receive& receive : buckets_[i].receives) visit(receive);
    }
  }
  template <class Visit>
  void for_each_message(Visit visit) {
    for (Message& message : arrivals_) visit(message);
  }

 private:
  struct Bucket {
    List<Receive> receives;
    List<Message::Link> messages;
  };
  static_assert(kTableBytesPerEntry == 4 * sizeof(Bucket));

  static uintptr_t word_of(const Peer* source) { return reinterpret_cast<uintptr_t>(source); }
  size_t bucket_count() const { return size_t{1} << (64 - shift_); }
  Bucket& bucket_of(uint64_t tag, uintptr_t source) const {
    return buckets_[scatter((tag & hashed_bits_) + source) >> shift_];
  }
  Bucket& bucket_of(Shape shape, uint64_t tag, const Peer* source) const;

  List<Receive>& list_for(const Pattern& pattern);
  Shape shape_of(const Pattern& pattern) const;
  Shape usual_shape() const { return source_mask_ != 0 ? TagAndSource : TagOnly; }

  Message* search_or_post(Receive& receive);
  Receive* oldest_receive(Receive* found, const Peer* source, uint64_t tag);
  void note_removed(Receive& receive);
  void adapt_to(const Pattern& pattern);
  void link(Message& message);
  void relink_messages();
  void rehash(size_t buckets, uint64_t hashed_bits) noexcept;
  void recount();
  void choose_fast_paths();
  void index_contexts() noexcept;

  std::unique_ptr<Bucket[]> buckets_;
  uint64_t hashed_bits_ = UINT64_MAX;
  // All ones from the first receive that names both a tag and a source. That is then the usual
  // shape, the only one that the inline paths serve.
  uintptr_t source_mask_ = 0;
  // 1 where find_or_post() serves receives from any source, or from one, inline; else 0.
  std::array<uint64_t, 2> serves_inline_{1, 0};
  unsigned shift_;
  uint64_t sequence_ = 0;
  // Zero unless receives of other shapes are posted, or contexts are indexed.
  size_t unusual_ = 0;

  // The usual shape is not counted.
  std::array<size_t, Neither + 1> posted_{};
  std::array<bool, Neither> is_linked_{false, true, false};
  List<Receive> wildcards_;
  List<Message, ByArrival> arrivals_;
  // It is kept only for so many receives after a search, so others never pay for it.
  HashIndex<Receive, ByContext, &Receive::context> by_context_;
  size_t receives_to_index_ = 0;
};

}  // namespace lazyverbs
