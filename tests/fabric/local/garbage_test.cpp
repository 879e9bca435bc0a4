// Bad records, positions and answers in shared memory cost only their connection.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include "fabric/local/raw_peer.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "support/ports.hpp"
#include "support/random.hpp"

using namespace local;
using namespace onesided;
using wire::Header;
using wire::Type;

namespace {

constexpr size_t kRegionSize = 20000;
constexpr uint64_t kSeeds = 200;

struct Victim {
  void expect_unharmed() {
    transfer(pair, {.size = kEagerSize, .tag = 1});
    region.expect();
  }

  RmaRecord request(size_t offset, size_t size) {
    const fi_rma_iov start = region.piece(0, 0).remote;
    return {start.addr + offset, start.key, size};
  }

  Pair pair{with_rma()};
  Node& node = pair.b;
  Region region{node, kRegionSize};
};

struct BadRecord {
  const char* name;
  Record kind;
  std::string body;
  std::optional<size_t> claimed_size{};
};

// Requests around the region's two ends. Returns whether this one is to be served.
bool put_random_request(Victim& victim, RawPeer& peer, Random& random) {
  const size_t size = 1 + random.below(100);
  const size_t offset = random.one_in(2) ? random.below(400) - 20 : kRegionSize - random.below(400);
  RmaRecord request = victim.request(offset, size);
  const bool has_wrong_key = random.one_in(20);
  if (has_wrong_key) request.key ^= uint64_t{1} << random.below(64);
  const bool is_allowed = !has_wrong_key && offset <= kRegionSize - size;
  if (random.one_in(2)) {
    peer.put(Record::Read, pack(request));
    if (is_allowed) CHECK(peer.take(Record::Contents) == victim.region.recorded(offset, size));
    return is_allowed;
  }
  const std::string bytes = pattern(random.next(), size);
  peer.put(Record::Write, pack(request) + bytes);
  if (!is_allowed) return false;
  CHECK(peer.take(Record::Served) == pack(uint32_t{1}));
  victim.region.record(offset, bytes);
  return true;
}

// More than the ring holds, so that the node has to look how far its peer has read.
std::list<Send> overfill(Node& node, const RawPeer& peer) {
  std::list<Send> sends;
  for (const size_t size : {kInlineSize, kEagerSize, size_t{30000}}) {
    sends.emplace_back(node, peer.index(), Message{.size = size});
  }
  return sends;
}

void expect_the_last_to_fail(Node& node, const std::list<Send>& sends) {
  int error = 0;
  for (const Send& send : sends) error = node.tx().take(send.context()).error;
  CHECK(error != 0);
}

}  // namespace

Test(shm_garbage, a_bad_record_is_the_last_that_is_read) {
  require_shared_memory();
  Victim victim;
  const std::string eight = pack(victim.request(0, 8));
  const BadRecord records[] = {
      {"a packet too large", Record::Packet, "", kLargestRecord + 1},
      {"a packet larger than the ring", Record::Packet, "", 0xffffff},
      {"half a header", Record::Packet, "12345678"},
      {"an unknown packet", Record::Packet, pack(Header{.type = Type{99}})},
      {"an empty loan", Record::ServedPacket, ""},
      {"a loan from nowhere", Record::ServedPacket,
       pack(Header{.type = Type::EagerCma, .flags = wire::kTagged, .id = 100}, uint64_t{0})},
      {"a borrowing larger than a record", Record::CopyRequest, pack(victim.request(0, 8193))},
      {"half a borrowing", Record::CopyRequest, eight.substr(0, 16)},
      {"bytes that nobody borrowed", Record::CopyData, "12345678"},
      {"an unknown kind", Record{15}, eight},
      {"a keyed write with too few bytes", Record::KeyedWrite, eight + "1234567"},
      {"a refusal of nothing", Record::Refused, ""},
      {"a look-up with no word", Record::ServedPacket,
       pack(Header{.type = Type::RkeyRequest}) + eight.substr(0, 24)},
      {"an answer to no look-up", Record::Packet, pack(Header{.type = Type::Rkey, .id = 1})},
      {"a read of more than a packet", Record::ServedPacket,
       pack(Header{.type = Type::Read}, uint64_t{0}, uint64_t{8193}, uint64_t{0})},
      {"a write packet with too many bytes", Record::ServedPacket,
       pack(Header{.type = Type::Write}, uint64_t{0}, uint64_t{1}, uint64_t{0}) + "12"},
      {"a notice with half a handle", Record::Packet,
       pack(Header{.type = Type::Accessed}, uint32_t{0})},
      {"the last kind", Record{255}, eight},
      {"a write too large", Record::Write, eight, kLargestRecord + 1},
      {"half a request", Record::Write, eight.substr(0, 16)},
      {"a write with too few bytes", Record::Write, eight + "1234567"},
      {"a write with too many bytes", Record::Write, eight + "123456789"},
      {"a read with bytes", Record::Read, eight + "12345678"},
      {"a read larger than a record", Record::Read, pack(victim.request(0, 8193))},
      {"a range that wraps", Record::Check, pack(victim.request(8, ~size_t{0}))},
      {"a fetch past the region", Record::Fetch, pack(victim.request(1, kRegionSize))},
      {"a fetch from nowhere", Record::Fetch, eight},
      {"an answer to nothing", Record::Served, pack(uint32_t{1})},
      {"a short answer", Record::Served, "1"},
      {"contents for nothing", Record::Contents, "12345678"},
  };
  for (const BadRecord& record : records) {
    const Note note(record.name);
    RawPeer peer(victim.node);
    peer.put(record.kind, record.body, record.claimed_size);
    peer.put(Record::Write, eight + "too late");
    peer.expect_cut_off();
    victim.expect_unharmed();
  }
}

Test(shm_garbage, random_records) {
  require_shared_memory();
  Victim victim;
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    const Note note("seed", seed);
    Random random(seed);
    RawPeer peer(victim.node);
    for (int i = 0; i < 4; ++i) {
      constexpr size_t kSizes[] = {0, sizeof(uint32_t), sizeof(RmaRecord), 200};
      const std::string body = pattern(random.next(), kSizes[random.below(std::size(kSizes))]);
      peer.put(static_cast<Record>(random.below(14)), body,
               random.one_in(4) ? random.below(2 * kLargestRecord) : body.size());
    }
    // They may all be harmless. The node reads them before it lets go.
    peer.hang_up();
    wait_until("the node to let go", [&] { return peer.nodes_ctl().closed == 1; });
    victim.expect_unharmed();
  }
}

Test(shm_garbage, random_requests_reach_only_the_region) {
  require_shared_memory();
  Victim victim;
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    const Note note("seed", seed);
    Random random(seed);
    RawPeer peer(victim.node);
    uint64_t requests = 1;
    while (put_random_request(victim, peer, random)) ++requests;
    peer.expect_cut_off();
    CHECK_EQ(peer.nodes_ctl().refused.load(), requests);
    victim.expect_unharmed();
  }
}

Test(shm_garbage, a_position_that_cannot_be_fails_the_sends) {
  require_shared_memory();
  Victim victim;
  for (const uint64_t position : {uint64_t{20000}, uint64_t{1} << 32U, ~uint64_t{0}}) {
    const Note note("position", position);
    const RawPeer peer(victim.node);
    peer.own_ctl().read = position;
    const std::list<Send> sends = overfill(victim.node, peer);
    peer.expect_cut_off();
    expect_the_last_to_fail(victim.node, sends);
    victim.expect_unharmed();
  }
}

Test(shm_garbage, random_posts) {
  require_shared_memory();
  Victim victim;
  for (uint64_t seed = 0; seed < kSeeds; ++seed) {
    const Note note("seed", seed);
    Random random(seed);
    RawPeer peer(victim.node);
    const Read read(victim.node, peer.index(), Piece{victim.region.piece(0, 100).remote});
    for (FifoCtl* post : {&peer.own_ctl(), &peer.nodes_ctl()}) {
      for (auto* flag :
           {&post->closed, &post->polling, &post->unattended, &post->can_cma, &post->room_wanted}) {
        if (random.one_in(3)) *flag = static_cast<uint32_t>(random.next());
      }
      for (auto* word : {&post->refused, &post->own_address, &post->read}) {
        if (random.one_in(3)) *word = random.next() >> random.below(64);
      }
    }
    const std::list<Send> sends = overfill(victim.node, peer);
    peer.hang_up();
    expect_the_last_to_fail(victim.node, sends);
    CHECK(read.await() != 0);
    read.expect_bytes();
    victim.expect_unharmed();
  }
}

Test(shm_garbage, a_wrong_answer_fails_the_operation) {
  require_shared_memory();
  Victim victim;
  const Piece piece{victim.region.piece(0, 100).remote};
  const BadRecord answers_to_a_read[] = {
      {"no contents", Record::Served, pack(uint32_t{1})},
      {"too few bytes", Record::Contents, std::string(99, 'x')},
      {"too many bytes", Record::Contents, std::string(101, 'x')},
  };
  for (const BadRecord& answer : answers_to_a_read) {
    const Note note(answer.name);
    RawPeer peer(victim.node);
    const Read read(victim.node, peer.index(), piece);
    CHECK(peer.take(Record::Read) == pack(victim.request(0, 100)));
    peer.put(answer.kind, answer.body);
    CHECK_EQ(read.await(), FI_EIO);
    read.expect_bytes();
    peer.expect_cut_off();
  }
  for (const bool gives_contents : {true, false}) {
    RawPeer peer(victim.node);
    const Write write(victim.node, peer.index(), piece);
    CHECK(peer.take(Record::Write).starts_with(pack(victim.request(0, 100))));
    gives_contents ? peer.put(Record::Contents, "") : peer.put(Record::Served, pack(~uint32_t{0}));
    // Of too many answers, the first is a good one.
    CHECK_EQ(write.await(), gives_contents ? FI_EIO : 0);
    peer.expect_cut_off();
  }
  victim.expect_unharmed();
}

Test(shm_garbage, no_peer_can_make_us_copy_across_when_that_is_off) {
  require_shared_memory();
  set_setting("FI_LAZYVERBS_CMA", "0");
  Victim victim;
  RawPeer peer(victim.node);
  RmaRecord fetch = victim.request(0, 8);
  fetch.source = reinterpret_cast<uintptr_t>("12345678");
  peer.put(Record::Fetch, pack(fetch));
  peer.expect_cut_off();
  victim.expect_unharmed();
}
