#include "transport/rc/replay_log.hpp"

#include <criterion/criterion.h>

#include <algorithm>
#include <deque>

#include "support/check.hpp"
#include "support/random.hpp"

using namespace lazyverbs;
using rc::ReplayLog;

namespace {

// A log, a connection that may fail at any point, and a peer that takes what arrives.
class ReplayModel {
 public:
  explicit ReplayModel(uint64_t seed) : random_(seed) {}

  void step() {
    const uint64_t choice = random_.below(100);
    if (choice < 40) return log_.next_to_post() != nullptr ? post_next() : add();
    if (choice < 70) return deliver();
    if (choice < 98) return confirm();
    reconnect();
  }

  void finish() {
    while (log_.next_to_post() != nullptr) post_next();
    while (delivered_ < wire_.size()) deliver();
    CHECK_EQ(next_packet_, packets_added_);
  }

 private:
  struct Posted {
    ReplayLog::Kind kind;
    // The packets that were added before it.
    uint32_t number;
    bool carries_nothing;
  };

  static Posted contents_of(ReplayLog::Record& record) {
    CHECK_EQ(static_cast<uint8_t>(record.body()[record.size - 1]),
             static_cast<uint8_t>(record.comp.flags));
    return {record.kind, static_cast<uint32_t>(record.comp.flags), record.has_arrived};
  }

  void add() {
    const auto kind = static_cast<ReplayLog::Kind>(random_.below(5));
    const size_t size = 1 + random_.below(random_.one_in(10) ? kMaxPacket : 100);
    const Completion comp{nullptr, packets_added_};
    const bool is_short = log_.has_room(size) && random_.one_in(2);
    ReplayLog::Record* record = is_short ? &log_.add_posted(kind, size, comp, posted() + 1)
                                         : log_.add(kind, size, comp, posted());
    std::fill_n(record->body(), size, static_cast<std::byte>(packets_added_));
    if (is_short && random_.one_in(10)) return log_.take_back();
    if (is_short) wire_.push_back(contents_of(*record));
    packets_added_ += record->is_packet() ? 1 : 0;
  }

  void post_next() {
    ReplayLog::Record& record = *log_.next_to_post();
    CHECK(!log_.has_room(1));
    CHECK(!record.has_arrived || record.kind != ReplayLog::Kind::Get);
    wire_.push_back(contents_of(record));
    log_.note_posted(posted());
  }

  void deliver() {
    if (delivered_ == wire_.size()) return;
    const Posted& next = wire_[delivered_++];
    if (next.carries_nothing || next.kind == ReplayLog::Kind::Get) return;
    // So no write is repeated behind a later packet either.
    CHECK_EQ(next.number, next_packet_);
    if (next.kind <= ReplayLog::Kind::SolicitedPacket) ++next_packet_;
  }

  void confirm() {
    if (delivered_ == 0) return;
    wire_.pop_front();
    --delivered_;
    log_.trim(++confirmed_);
  }

  void reconnect() {
    log_.rewind(confirmed_);
    confirmed_ = posted();
    wire_.clear();
    delivered_ = 0;
    CHECK(!log_.skip_arrived(packets_added_ + 1));
    CHECK(log_.skip_arrived(next_packet_));
  }

  uint32_t posted() const { return confirmed_ + static_cast<uint32_t>(wire_.size()); }

  support::Random random_;
  ReplayLog log_;
  // What is posted and not confirmed.
  std::deque<Posted> wire_;
  size_t delivered_ = 0;
  // It soon wraps around.
  uint32_t confirmed_ = UINT32_MAX - 500;
  uint32_t packets_added_ = 0;
  uint32_t next_packet_ = 0;
};

}  // namespace

Test(replay_log, each_packet_arrives_once_and_in_order_wherever_connections_fail) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const support::Note note("seed", seed);
    ReplayModel model(seed);
    for (int i = 0; i < 5000; ++i) model.step();
    model.finish();
  }
}

Test(replay_log, a_count_below_what_was_confirmed_is_refused) {
  ReplayLog log;
  for (uint32_t sequence = 1; sequence <= 3; ++sequence) {
    CHECK(log.add(ReplayLog::Kind::Packet, 16, {}, sequence - 1) != nullptr);
    log.note_posted(sequence);
  }
  log.rewind(2);
  CHECK(log.take_progress());
  CHECK(!log.skip_arrived(1));
  CHECK(log.skip_arrived(2));
  CHECK(!log.next_to_post()->has_arrived);
  log.rewind(2);
  CHECK(!log.take_progress());
}
