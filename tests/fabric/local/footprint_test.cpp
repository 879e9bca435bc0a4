// An endpoint's share of shared memory: its doorbell and liveness word, and half of each
// connection's segment.
#include <criterion/criterion.h>

#include "support/peer_process.hpp"
#include "support/ports.hpp"
#include "support/shared_memory.hpp"
#include "support/transfer.hpp"

using namespace support;

namespace {

const Message kGreeting{.size = kEagerSize, .seed = 1};

void greet_all(Channel& other, std::list<Node>& nodes, size_t peers, Callback<void()> meanwhile) {
  std::list<Send> sends;
  for (Node& node : nodes) {
    for (fi_addr_t peer = 0; peer < peers; ++peer) sends.emplace_back(node, peer, kGreeting);
  }
  meanwhile();
  for (const Send& send : sends) send.expect_done();
  other.meet();
}

void hear_all(Channel& other, std::list<Node>& nodes, size_t peers) {
  for (Node& node : nodes) {
    for (size_t i = 0; i < peers; ++i) Receive(node, {.size = kGreeting.size}).expect(kGreeting);
  }
  other.meet();
}

// Whoever dials has made all its calls before the first is answered.
void expect_small_share(size_t peers, bool dials) {
  require_shared_memory();
  PeerProcess others([&](Channel& parent) {
    std::list<Node> nodes(peers);
    for (Node& node : nodes) node.insert(parent.exchange(node.name()));
    dials ? hear_all(parent, nodes, 1) : greet_all(parent, nodes, 1, [] {});
    parent.meet();
  });
  std::list<Node> hub(1);
  for (size_t i = 0; i < peers; ++i) hub.front().insert(others.exchange(hub.front().name()));
  if (dials) {
    others.stop();
    greet_all(others, hub, peers, [&] { others.resume(); });
  } else {
    hear_all(others, hub, peers);
  }

  const std::vector<MappedSegment> segments = mapped_segments();
  CHECK_EQ(segments.size(), peers);
  size_t share = open_shared_bytes();
  CHECK(share > 0);
  for (const MappedSegment& segment : segments) share += segment.file_size / 2;
  CHECK_LE(share, 2 * kMiB);
  others.meet();
}

}  // namespace

Test(shm_footprint, called_by_8_peers) { expect_small_share(8, false); }
Test(shm_footprint, called_by_80_peers) { expect_small_share(80, false); }
Test(shm_footprint, calling_8_peers) { expect_small_share(8, true); }
Test(shm_footprint, calling_80_peers) { expect_small_share(80, true); }
