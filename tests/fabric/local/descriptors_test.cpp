// Linux caps the descriptors that a user has in flight on Unix sockets at `ulimit -n`.
#include <criterion/criterion.h>
#include <sys/socket.h>
#include <unistd.h>

#include <list>

#include "fabric/local/raw_socket.hpp"
#include "support/log_capture.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"
#include "support/user.hpp"

using namespace local;
using namespace support;

namespace {

constexpr rlim_t kLimit = 200;
const Message kRequest{.size = 8, .seed = 1};

void lower_the_cap() {
  require_shared_memory();
  if (geteuid() == 0) skip("the cap does not bind root");
  set_soft_limit(RLIMIT_NOFILE, kLimit);
}

// Another program of the same user, whose descriptors nobody takes.
class Hoard {
 public:
  Hoard() {
    const Address name = listener_.bind();
    listener_.listen();
    sender_.connect(name);
    Files files;
    while (files.size() < 8) files.push_back(File::shared(0));
    set_soft_limit(RLIMIT_NOFILE, 1024);
    for (rlim_t sent = 0; sent <= kLimit; sent += files.size()) sender_.send("x", files);
    set_soft_limit(RLIMIT_NOFILE, kLimit);
  }

 private:
  RawSocket listener_;
  RawSocket sender_;
};

void greet_all(Channel& parent, size_t rank, size_t ranks) {
  Node node;
  parent.exchange(node.name());
  for (size_t i = 0; i < ranks; ++i) node.insert(parent.exchange({}));
  parent.meet();
  std::list<Send> sends;
  for (size_t step = 1; step < ranks; ++step)
    sends.emplace_back(node, (rank + step) % ranks, kRequest);
  for (const Send& send : sends) send.expect_done();
  for (size_t step = 1; step < ranks; ++step)
    Receive(node, {.size = kRequest.size}).expect(kRequest);
  parent.meet();
}

}  // namespace

// programs/full-node does the same with 256 processes and the default limit.
Test(shm_descriptors, all_connect_to_all_although_their_files_far_exceed_the_cap) {
  constexpr size_t kRanks = 40;
  lower_the_cap();
  std::list<PeerProcess> ranks;
  for (size_t rank = 0; rank < kRanks; ++rank) {
    ranks.emplace_back([&](Channel& parent) { greet_all(parent, rank, kRanks); });
  }
  std::vector<Address> names;
  for (PeerProcess& rank : ranks) names.push_back(rank.exchange({}));
  for (const Address& name : names) {
    for (PeerProcess& rank : ranks) rank.exchange(name);
  }
  for (int round = 0; round < 2; ++round) {
    for (PeerProcess& rank : ranks) rank.meet();
  }
}

Test(shm_descriptors, stopped_peers_keep_none_in_flight_and_are_waited_for) {
  constexpr size_t kStopped = 120;
  lower_the_cap();
  set_setting("FI_LAZYVERBS_CONNECT_TIMEOUT", "5");
  PeerProcess stopped([](Channel& parent) {
    set_soft_limit(RLIMIT_NOFILE, 1024);
    std::list<Node> nodes(kStopped);
    for (const Node& node : nodes) parent.exchange(node.name());
    for (Node& node : nodes) Receive(node, {.size = kRequest.size}).expect(kRequest);
    parent.meet();
  });
  Pair pair;
  std::vector<fi_addr_t> peers;
  while (peers.size() < kStopped) peers.push_back(pair.a.insert(stopped.exchange({})));
  stopped.stop();
  std::list<Send> sends;
  for (const fi_addr_t peer : peers) sends.emplace_back(pair.a, peer, kRequest);
  transfer(pair, kRequest);
  const double later = seconds_now() + 5.5;
  wait_until("the timeout to pass", [&] { return seconds_now() > later; });
  stopped.resume();
  for (const Send& send : sends) send.expect_done();
  stopped.meet();
}

Test(shm_descriptors, a_send_waits_for_room_and_then_names_the_limit) {
  lower_the_cap();
  set_setting("FI_LAZYVERBS_CONNECT_TIMEOUT", "4");
  capture_log();
  Pair pair;
  std::optional<Hoard> hoard(std::in_place);
  Send(pair.a, pair.to_b, kRequest).expect_error();
  CHECK(take_log().find("more than 200 descriptors in flight") != std::string::npos);

  const Send send(pair.a, pair.to_b, kRequest);
  const double later = seconds_now() + 0.2;
  wait_until("a few tries", [&] { return seconds_now() > later; });
  CHECK(!send.has_completed());
  hoard.reset();
  Receive(pair.b, {.size = kRequest.size}).expect(send);
}
