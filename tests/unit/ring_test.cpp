// The shared-memory ring against a reference queue.
#include <criterion/criterion.h>

#include <cstring>
#include <deque>
#include <thread>
#include <vector>

#include "support/check.hpp"
#include "support/random.hpp"
#include "transport/shm/segment.hpp"

using namespace lazyverbs;
using namespace lazyverbs::shm;
using namespace support;

namespace {

struct Record {
  RecordKind kind = RecordKind::Packet;
  std::vector<std::byte> body;
};

// Records in which every line starts like the record that could be there one lap later.
class Forger {
 public:
  Forger(uint64_t seed, uint32_t ring_size) : random_(seed), ring_size_(ring_size) {}

  Record next() {
    // Sizes around the ends of lines, where a body overwrites only part of a stale word.
    size_t size = (random_.below(4) * kLine) + kLine - kRecordHeader - 4 + random_.below(16);
    if (random_.one_in(3)) size = random_.below(kLine);
    if (random_.one_in(20)) size = random_.one_in(4) ? kMaxPacket : random_.below(kMaxPacket);
    Record record{static_cast<RecordKind>(random_.below(8)), std::vector<std::byte>(size)};
    if (size != 0) std::memset(record.body.data(), static_cast<int>(random_.below(256)), size);
    for (size_t at = kLine - kRecordHeader; at < size; at += kLine) {
      const uint64_t laps = random_.one_in(4) ? 2 : 1;
      const uint64_t place = position_ + kRecordHeader + at + (laps * ring_size_);
      const RecordWord word = RecordWord::of(place, RecordKind::Packet, 8);
      std::memcpy(&record.body[at], &word, std::min(sizeof word, size - at));
    }
    position_ += span_of(size);
    return record;
  }

 private:
  Random random_;
  uint32_t ring_size_;
  uint64_t position_ = 0;
};

// One ring of a segment, with both its ends.
struct Rig {
  explicit Rig(uint32_t ring_size) {
    auto file = create_shared_file(Segment::file_size(ring_size));
    CHECK_EQ(file.error(), 0);
    auto mapped = Segment::map(*file, ring_size, Segment::End::Connector);
    CHECK_EQ(mapped.error(), 0);
    segment = mapped.take();
    writer = segment.writer();
    reader = RingReader(writer.body() - kRecordHeader, ring_size);
  }

  bool try_write(const Record& record) {
    if (!writer.fits(record.body.size())) return false;
    std::byte* body = writer.body();
    std::copy(record.body.begin(), record.body.end(), body);
    writer.publish(body, record.kind, record.body.size());
    return true;
  }

  void expect(const Record& record) {
    const RecordWord word = reader.peek();
    CHECK(reader.begins_record(word));
    CHECK_EQ(word.kind(), record.kind);
    CHECK_EQ(word.size(), record.body.size());
    CHECK_EQ(word.packet_size() <= kMaxPacket, record.kind == RecordKind::Packet);
    const Bytes body = reader.take(word.size());
    CHECK(body.empty() || std::memcmp(body.data(), record.body.data(), body.size()) == 0);
  }

  Segment segment;
  RingWriter writer{nullptr, Segment::kSmallestRing};
  RingReader reader;
};

void compare_with_a_queue(uint64_t seed, uint32_t ring_size) {
  const Note note("seed", seed);
  Random random(~seed);
  Rig rig(ring_size);
  Forger forger(seed, ring_size);
  std::deque<Record> queue;
  uint64_t unreleased = 0;
  uint64_t released = 0;
  Record next = forger.next();
  while (rig.reader.position() < 40 * uint64_t{ring_size}) {
    // Mostly the reader keeps up, and so looks at each place before it is written.
    for (uint64_t burst = random.one_in(50) ? 2000 : random.below(3); burst != 0; --burst) {
      const size_t span = span_of(next.body.size());
      const bool has_room = unreleased + span <= ring_size - kLine;
      CHECK_EQ(rig.try_write(next), has_room);
      if (!has_room) break;
      unreleased += span;
      queue.push_back(std::exchange(next, forger.next()));
    }
    for (uint64_t burst = random.below(200); burst != 0 && !queue.empty(); --burst) {
      rig.expect(queue.front());
      queue.pop_front();
    }
    CHECK_EQ(rig.reader.has_record(), !queue.empty());
    if (!random.one_in(4)) continue;
    CHECK(rig.writer.free_up_to(rig.reader.position()));
    unreleased -= rig.reader.position() - std::exchange(released, rig.reader.position());
  }
}

}  // namespace

Test(ring, agrees_with_a_queue_although_payloads_imitate_records) {
  for (uint64_t seed = 0; seed < 20; ++seed) compare_with_a_queue(seed, Segment::kSmallestRing);
  compare_with_a_queue(20, Segment::kLargestRing);
}

Test(ring, goes_on_when_its_stamps_wrap) {
  Rig rig(Segment::kSmallestRing);
  while (rig.reader.position() < (uint64_t{1} << 32) + (2 * Segment::kSmallestRing)) {
    CHECK(!rig.reader.has_record() && rig.writer.fits(kMaxPacket));
    rig.writer.publish(rig.writer.body(), RecordKind::Packet, kMaxPacket);
    CHECK(rig.reader.has_record());
    rig.reader.take(kMaxPacket);
    CHECK(rig.writer.free_up_to(rig.reader.position()));
  }
}

Test(ring, refuses_a_position_that_the_reader_cannot_have) {
  Rig rig(Segment::kSmallestRing);
  for (int i = 0; i < 3; ++i) CHECK(rig.try_write({}));
  CHECK(rig.writer.free_up_to(2 * kLine));
  for (const uint64_t position : {uint64_t{kLine}, uint64_t{4 * kLine}, ~uint64_t{0}}) {
    CHECK(!rig.writer.free_up_to(position));
  }
  CHECK(rig.writer.free_up_to(3 * kLine));
}

Test(ring, a_stopped_reader_has_no_record) {
  Rig rig(Segment::kSmallestRing);
  CHECK(rig.try_write({}) && rig.reader.has_record());
  rig.reader.stop();
  CHECK(!rig.reader.has_record());
}

Test(ring, keeps_order_between_two_threads) {
  constexpr int kRecords = 50000;
  Rig rig(Segment::kSmallestRing);
  SharedWord read = 0;
  std::thread writer([&] {
    Forger forger(1, Segment::kSmallestRing);
    for (int i = 0; i < kRecords; ++i) {
      for (const Record record = forger.next(); !rig.try_write(record); std::this_thread::yield()) {
        CHECK(rig.writer.free_up_to(read));
      }
    }
  });
  Forger forger(1, Segment::kSmallestRing);
  for (int i = 0; i < kRecords; ++i) {
    while (!rig.reader.has_record()) std::this_thread::yield();
    rig.expect(forger.next());
    read = rig.reader.position();
  }
  writer.join();
  CHECK(!rig.reader.has_record());
}
