// The matcher against two plain lists.
#include "rdm/matcher.hpp"

#include <criterion/criterion.h>

#include <array>
#include <list>

#include "support/check.hpp"
#include "support/random.hpp"
#include "unit/heap.hpp"

using namespace lazyverbs;
using namespace support;

namespace {

constexpr uint64_t kTop = uint64_t{1} << 63;
// High bits can leave the hash, until there are too many. Low ones never do.
constexpr std::array<uint64_t, 9> kMasks = {
    0, kTop, kTop >> 1 | kTop >> 2, 0x3fULL << 32, 1ULL << 16, 1, 0xffff, 0xffffffff, UINT64_MAX};

bool fits(const Pattern& pattern, const Peer* source, uint64_t tag) {
  return (pattern.tag | pattern.ignore) == (tag | pattern.ignore) &&
         (pattern.source == nullptr || pattern.source == source);
}

template <class T, class Predicate>
T* oldest(std::list<T>& list, Predicate wanted) {
  for (T& item : list) {
    if (wanted(item)) return &item;
  }
  return nullptr;
}

class Model {
 public:
  explicit Model(uint64_t seed) : random_(seed) {}

  void run() {
    for (int step = 0; step < 3000; ++step) {
      // Each side gets its turn to pile up.
      const bool favours_receives = step / 500 % 2 == 0;
      if (random_.one_in(4) == favours_receives) {
        arrive();
      } else {
        post();
      }
      if (random_.one_in(8)) peek();
      // With pauses, in which the index of contexts is dropped.
      if (step % 1500 < 300 && random_.one_in(8)) cancel();
      if (random_.one_in(300)) grow();
      if (random_.one_in(2000)) forget();
    }
    auto expected = messages_.begin();
    matcher_.for_each_message(
        [&](Matcher::Message& unexpected) { CHECK(&unexpected == &*expected++); });
    CHECK(expected == messages_.end());
  }

  size_t matches() const { return matches_; }

 private:
  // The matcher only compares these pointers.
  Peer* any_peer() { return reinterpret_cast<Peer*>(&peers_[random_.below(peers_.size())]); }

  void* any_context() { return &contexts_[random_.below(contexts_.size())]; }

  uint64_t any_tag() {
    uint64_t tag = random_.below(tags_);
    for (const int bit : {16, 33, 61, 63}) tag |= uint64_t{random_.one_in(6)} << bit;
    return tag;
  }

  Pattern any_pattern() {
    const uint64_t index = random_.below(2 * kMasks.size());
    const uint64_t ignore = index < kMasks.size() && (masks_ >> index & 1) != 0 ? kMasks[index] : 0;
    return {any_tag() ^ (random_.next() & ignore), ignore,
            random_.below(directed_) == 0 ? nullptr : any_peer()};
  }

  Matcher::Message* message_for(const Pattern& pattern) {
    return oldest(messages_, [&](auto& unexpected) {
      return fits(pattern, unexpected.source, unexpected.tag);
    });
  }

  template <class T>
  void remove(std::list<T>& list, T* item) {
    matcher_.remove(*item);
    list.remove_if([item](const T& other) { return &other == item; });
  }

  void post() {
    Matcher::Receive& receive = receives_.emplace_back();
    receive.pattern = any_pattern();
    receive.context = any_context();
    Matcher::Message* expected = message_for(receive.pattern);
    CHECK(matcher_.find_or_post(receive) == expected);
    if (expected == nullptr) return;
    ++matches_;
    receives_.pop_back();
    remove(messages_, expected);
  }

  void arrive() {
    Peer* source = any_peer();
    const uint64_t tag = any_tag();
    auto* expected = oldest(receives_, [&](auto& r) { return fits(r.pattern, source, tag); });
    CHECK(matcher_.find_receive(source, tag) == expected);
    if (expected != nullptr) {
      ++matches_;
      // A multi-receive buffer stays posted.
      if (!random_.one_in(10)) remove(receives_, expected);
      return;
    }
    Matcher::Message& message = messages_.emplace_back();
    message.source = source;
    message.tag = tag;
    matcher_.add_unexpected(message);
  }

  void peek() {
    const Pattern pattern = any_pattern();
    Matcher::Message* expected = message_for(pattern);
    unit::heap().exhausted = random_.one_in(3);
    Matcher::Message* found = matcher_.find_message(pattern);
    unit::heap().exhausted = false;
    CHECK(found == expected);
    if (found != nullptr && random_.one_in(2)) remove(messages_, found);
  }

  void cancel() {
    const void* context = any_context();
    Matcher::Receive* expected = oldest(receives_, [&](auto& r) { return r.context == context; });
    unit::heap().exhausted = random_.one_in(4);
    Matcher::Receive* found = matcher_.find_posted(context);
    unit::heap().exhausted = false;
    CHECK(found == expected);
    if (expected != nullptr) remove(receives_, expected);
  }

  void grow() {
    unit::heap().exhausted = random_.one_in(4);
    matcher_.expect(random_.below(size_t{256} << random_.below(4)));
    unit::heap().exhausted = false;
  }

  void forget() {
    matcher_.forget_receives();
    receives_.clear();
  }

  Random random_;
  const uint64_t masks_ = random_.next();
  const uint64_t tags_ = uint64_t{2} << random_.below(9);
  // From no receive that names a source to nearly all.
  const uint64_t directed_ = uint64_t{1} << random_.below(4) * 2;
  std::array<uint64_t, 3> peers_{};
  std::array<char, 100> contexts_{};
  std::list<Matcher::Receive> receives_;
  std::list<Matcher::Message> messages_;
  Matcher matcher_;
  size_t matches_ = 0;
};

}  // namespace

Test(matcher, agrees_with_two_plain_lists) {
  for (uint64_t seed = 1; seed <= 64; ++seed) {
    const Note note("seed", seed);
    Model model(seed);
    model.run();
    CHECK_LE(50, model.matches());
  }
}
