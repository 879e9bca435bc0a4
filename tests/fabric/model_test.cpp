// Random operations from several senders, checked against the matching rules in their simplest
// form: two lists, searched from the front. LAZYVERBS_SEED chooses another run.
#include <criterion/criterion.h>

#include <cstdlib>

#include "faults/support/scale.hpp"
#include "support/peek.hpp"
#include "support/random.hpp"

using namespace support;

namespace {

constexpr size_t kSenders = 3;
constexpr uint64_t kSteps = 1200;
constexpr uint64_t kTags = 4;
constexpr size_t kLargest = 40000;

struct Sent {
  Sent(Node& node, fi_addr_t destination, fi_addr_t from, const Message& message)
      : source(from), send(node, destination, message) {}

  fi_addr_t source;
  Send send;
};

bool matches(const Wanted& wanted, const Sent& sent) {
  const Tag& tag = sent.send.message().tag;
  if (wanted.source != FI_ADDR_UNSPEC && wanted.source != sent.source) return false;
  if (!wanted.tag || !tag) return !wanted.tag && !tag;
  return ((*wanted.tag ^ *tag) & ~wanted.ignore) == 0;
}

class Run {
 public:
  explicit Run(uint64_t seed) : random_(seed) {
    for (size_t i = 0; i < kSenders; ++i) {
      // The AV is a table, so a sender's address is its index.
      CHECK_EQ(receiver_.insert(senders_[i].name()), i);
      CHECK_EQ(senders_[i].insert(receiver_.name()), kReceiver);
    }
  }

  void step() {
    const uint64_t choice = random_.below(20);
    if (choice < 9) {
      send();
    } else if (choice < 17) {
      receive(random_wanted());
    } else if (choice < 19) {
      peek();
    } else if (!posted_.empty()) {
      cancel(random_.below(posted_.size()));
    }
    // Matches pile up, so that many transfers overlap.
    if (random_.one_in(25)) check_matches();
  }

  void finish() {
    while (!posted_.empty()) cancel(0);
    while (!unexpected_.empty()) {
      receive({.size = kLargest, .tag = unexpected_.front().send.message().tag});
    }
    check_matches();
    Peek(receiver_, {.tag = 0, .ignore = ~uint64_t{0}}).expect_nothing();
  }

 private:
  static constexpr fi_addr_t kReceiver = 0;

  size_t random_size() {
    constexpr size_t kLimits[] = {64, 300, 9000, kLargest};
    return random_.below(kLimits[random_.below(std::size(kLimits))]);
  }

  Tag random_tag() { return random_.one_in(4) ? Tag() : Tag(random_.below(kTags)); }

  std::vector<size_t> random_cuts(size_t size) {
    std::vector<size_t> cuts(random_.below(4));
    size_t last = 0;
    for (size_t& cut : cuts) cut = last += random_.below(size - last + 1);
    return cuts;
  }

  Wanted random_wanted() {
    Wanted wanted{.size = random_.one_in(5) ? random_size() : kLargest, .tag = random_tag()};
    if (random_.one_in(3)) wanted.ignore = random_.below(kTags);
    if (random_.one_in(2)) wanted.source = random_.below(kSenders);
    wanted.cuts = random_cuts(wanted.size);
    if (!wanted.cuts.empty()) wanted.call = random_.one_in(2) ? Call::Vector : Call::Msg;
    return wanted;
  }

  Message random_message() {
    Message message{.size = random_size(), .tag = random_tag()};
    if (random_.one_in(2)) message.data = random_.next();
    if (message.size <= receiver_.info->tx_attr->inject_size && random_.one_in(2)) {
      message.call = Call::Inject;
    } else if (random_.one_in(2)) {
      message.call = Call::Msg;
      message.cuts = random_cuts(message.size);
    }
    return message;
  }

  // With one sender in flight, who matches whom does not depend on when its messages arrive. That
  // is untrue of a second sender, a peek or a cancel, so these wait first.
  void settle() {
    if (is_in_flight_) flush(senders_[sender_], kReceiver, receiver_);
    is_in_flight_ = false;
  }

  void send() {
    if (random_.one_in(4)) {
      settle();
      sender_ = random_.below(kSenders);
    }
    unexpected_.emplace_back(senders_[sender_], kReceiver, sender_, random_message());
    is_in_flight_ = true;
    for (auto receive = posted_.begin(); receive != posted_.end(); ++receive) {
      if (!matches(receive->wanted(), unexpected_.back())) continue;
      record_match(receive, std::prev(unexpected_.end()));
      return;
    }
  }

  std::list<Sent>::iterator find_unexpected(const Wanted& wanted) {
    auto sent = unexpected_.begin();
    while (sent != unexpected_.end() && !matches(wanted, *sent)) ++sent;
    return sent;
  }

  void receive(const Wanted& wanted) {
    posted_.emplace_back(receiver_, wanted);
    const auto sent = find_unexpected(wanted);
    if (sent != unexpected_.end()) record_match(std::prev(posted_.end()), sent);
  }

  void peek() {
    constexpr uint64_t kFlags[] = {0, FI_CLAIM, FI_DISCARD};
    settle();
    Wanted wanted = random_wanted();
    wanted.tag = random_.below(kTags);
    wanted.flags = kFlags[random_.below(std::size(kFlags))];
    Peek found(receiver_, wanted);
    const auto sent = find_unexpected(wanted);
    if (sent == unexpected_.end()) {
      found.expect_nothing();
      return;
    }
    found.expect(sent->send.message());
    CHECK_EQ(found.source(), sent->source);
    if (wanted.flags == 0) return;
    if (wanted.flags == FI_CLAIM) {
      Receive(receiver_, found.claim(wanted.size)).expect(sent->send.message());
    }
    sent->send.expect_done();
    unexpected_.erase(sent);
  }

  void cancel(size_t index) {
    settle();
    const auto victim = std::next(posted_.begin(), static_cast<ptrdiff_t>(index));
    victim->cancel();
    posted_.erase(victim);
  }

  void record_match(std::list<Receive>::iterator receive, std::list<Sent>::iterator sent) {
    matched_receives_.splice(matched_receives_.end(), posted_, receive);
    matched_sends_.splice(matched_sends_.end(), unexpected_, sent);
  }

  void check_matches() {
    for (; !matched_sends_.empty(); matched_sends_.pop_front(), matched_receives_.pop_front()) {
      const Completion received = matched_receives_.front().expect(matched_sends_.front().send);
      if (received.error == 0) CHECK_EQ(received.source, matched_sends_.front().source);
    }
  }

  Random random_;
  Node receiver_;
  Node senders_[kSenders]{Node({.port = 0}), Node({.port = 1}), Node({.port = 1})};
  fi_addr_t sender_ = 0;
  bool is_in_flight_ = false;
  std::list<Receive> posted_;
  std::list<Sent> unexpected_;
  std::list<Receive> matched_receives_;
  std::list<Sent> matched_sends_;
};

}  // namespace

Test(model, random_operations_match_as_the_rules_say) {
  const uint64_t seed = faults::seed();
  const Note seed_note("LAZYVERBS_SEED", seed);
  Run run(seed);
  for (uint64_t step = 0; step < kSteps; ++step) {
    const Note note("step", step);
    run.step();
  }
  run.finish();
}
