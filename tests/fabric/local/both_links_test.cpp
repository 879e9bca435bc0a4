// Endpoints on a device, which choose a link for each peer.
#include <criterion/criterion.h>
#include <unistd.h>

#include "fabric/local/dialogue.hpp"
#include "fabric/onesided/support/region.hpp"
#include "support/kernel_counts.hpp"
#include "support/log_capture.hpp"
#include "support/ports.hpp"
#include "support/shared_memory.hpp"
#include "support/transfer.hpp"

using namespace local;
using namespace onesided;

namespace {

// A run over verbs has turned shared memory off. Peer processes made before this keep it off.
void use_both_links() {
  require_device();
  set_setting("FI_LAZYVERBS_SHM", "1");
}

Message from(uint64_t sender, size_t size) { return {.size = size, .tag = sender, .seed = sender}; }

void talk_in_turns(Channel& other, size_t port, std::initializer_list<Turn> turns) {
  for (const Turn turn : turns) {
    const Note note("turn", static_cast<uint64_t>(turn));
    Node node(with_rma({.port = port}));
    hold_dialogue(node, other, turn);
    CHECK_EQ(mapped_segments().size(), 0);
    other.meet();
  }
}

void talk_as_guest(Channel& parent) {
  talk_in_turns(parent, 1, {Turn::Second, Turn::First, Turn::AtOnce});
}

void talk_as_host(Channel& peer) {
  talk_in_turns(peer, 0, {Turn::First, Turn::Second, Turn::AtOnce});
}

}  // namespace

// Yama, at the guest's setting, lets a process read its child, but not its parent.
Test(both_links, a_child_copies_straight_from_its_parent) {
  use_both_links();
  const auto talk = [](Channel& other) {
    capture_log();
    Node node(with_rma());
    hold_dialogue(node, other, Turn::AtOnce);
    CHECK(take_log().find("copied twice") == std::string::npos);
  };
  PeerProcess child(talk);
  talk(child);
}

Test(both_links, local_traffic_opens_no_context) {
  use_both_links();
  for (const uint32_t format : {FI_SOCKADDR_IN, FI_SOCKADDR_IN6}) {
    if (format == FI_SOCKADDR_IN6) require_ipv6();
    Pair pair({.address_format = format});
    for (const size_t size : {kInlineSize, kEagerSize, kRendezvousSize, 3 * kMiB}) {
      for (const Arrival arrival : kBothArrivals) transfer(pair, {.size = size}, arrival);
    }
    CHECK_EQ(mapped_segments().size(), 2);
    CHECK_EQ(open_contexts(), 0);
    CHECK_EQ(pinned_bytes(), 0);
  }
}

Test(both_links, regions_on_a_device_serve_local_peers_without_a_queue_pair) {
  use_both_links();
  PeerProcess peer([](Channel& parent) {
    Node node(with_rma({.port = 1}));
    hold_dialogue(node, parent, Turn::AtOnce);
    parent.meet();
  });
  Node node(with_rma());
  hold_dialogue(node, peer, Turn::AtOnce);
  const Resources held = ResourceCounter().count();
  CHECK_EQ(held.segments, 1);
  CHECK_EQ(held.qps, 0);
  peer.meet();
}

Test(both_links, a_wildcard_matches_a_local_and_a_remote_sender) {
  require_device();
  constexpr uint64_t kLocal = 0;
  constexpr uint64_t kRemote = 1;
  PeerProcess remote([](Channel& parent) {
    Node node({.port = 1});
    const fi_addr_t destination = node.insert(parent.exchange(node.name()));
    for (const size_t size : kSizeOfEachProtocol) {
      parent.meet();
      Send(node, destination, from(kRemote, size)).expect_done();
    }
    parent.meet();
  });
  use_both_links();
  Pair pair;
  CHECK_EQ(pair.to_a, kLocal);
  CHECK_EQ(pair.b.insert(remote.exchange(pair.b.name())), kRemote);
  for (const size_t size : kSizeOfEachProtocol) {
    const Wanted anything{.size = size, .tag = 0, .ignore = ~uint64_t{0}};
    const Receive receives[] = {{pair.b, anything}, {pair.b, anything}};
    remote.meet();
    const Send send(pair.a, pair.to_b, from(kLocal, size));
    std::set<fi_addr_t> sources;
    for (const Receive& receive : receives) {
      const Completion received = receive.await();
      CHECK_EQ(-received.error, 0);
      expect_envelope(received, from(received.source, size));
      receive.buffer().expect(pattern(received.source, size));
      sources.insert(received.source);
    }
    CHECK(sources == std::set<fi_addr_t>({kLocal, kRemote}));
    send.expect_done();
  }
  const Resources held = ResourceCounter().count();
  CHECK_EQ(held.qps, 1);
  CHECK_EQ(held.segments, 2);
  remote.meet();
}

Test(both_links, a_peer_with_shared_memory_off_is_reached_over_verbs) {
  require_device();
  PeerProcess peer(&talk_as_guest);
  use_both_links();
  talk_as_host(peer);
}

Test(both_links, another_user_is_reached_over_verbs) {
  use_both_links();
  require_root();
  PeerProcess stranger([](Channel& parent) {
    become_another_user();
    talk_as_guest(parent);
    _exit(EXIT_SUCCESS);
  });
  talk_as_host(stranger);
}
