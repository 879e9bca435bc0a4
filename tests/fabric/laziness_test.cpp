// Hardware resources and shared memory are taken at first need and given back, as the kernel counts
// them.
#include <criterion/criterion.h>

#include <barrier>
#include <thread>

#include "support/kernel_counts.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"
#include "support/rdma_cgroup.hpp"
#include "support/shared_memory.hpp"
#include "support/transfer.hpp"

using namespace support;

namespace {

constexpr size_t kPinnedLimit = 4 * kMiB;
const Message kGreeting{.size = kInlineSize, .tag = 1, .seed = 1};

void expect_untouched_links(const char* when) {
  const Note note(when);
  CHECK_EQ(open_contexts(), 0);
  CHECK_EQ(pinned_bytes(), 0);
  CHECK_EQ(count_shared_mappings(), 0);
}

size_t contexts_for_traffic() { return is_testing_shared_memory() ? 0 : 1; }

void expect_light_holdings() {
  CHECK_EQ(open_contexts(), contexts_for_traffic());
  CHECK_EQ(pinned_bytes() > 0, !is_testing_shared_memory());
  CHECK_LE(pinned_bytes(), kPinnedLimit);
}

void expect_nothing_left(ResourceCounter& counter) {
  counter.count().expect_none();
  CHECK_EQ(pinned_bytes(), 0);
  // librdmacm keeps its context until exit.
  CHECK_LE(open_contexts(), is_testing_tcp_wireup() ? 0 : contexts_for_traffic());
}

void receive_greetings(Node& node, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    Receive(node, {.size = kGreeting.size, .tag = kGreeting.tag}).expect(kGreeting);
  }
}

// The same life on both sides of a connection, except for who speaks first.
void live_lazily(Channel& other, bool is_sender) {
  const Message large{.size = 8 * kMiB, .seed = 2};
  ResourceCounter counter;
  {
    get_info(make_hints());
    expect_untouched_links("after fi_getinfo");
    Node node({.port = is_sender ? 0U : 1U, .stage = Stage::Bound});
    expect_untouched_links("after fi_domain and fi_endpoint");
    CHECK_EQ(fi_enable(node.ep()), 0);
    const fi_addr_t peer = node.insert(other.exchange(node.name()));
    expect_untouched_links("after fi_enable, fi_getname and fi_av_insert");
    const Receive large_receive(node, {.size = large.size});
    const Receive never_matched(node, {.size = kEagerSize, .tag = 99});
    poll_all();
    expect_untouched_links("after posting receives and polling");
    other.meet();

    if (is_sender) {
      Send(node, peer, kGreeting).expect_done();
    } else {
      receive_greetings(node, 1);
    }
    expect_light_holdings();
    const Resources held = counter.count();
    held.expect_connections(1);
    for (const size_t count : {held.pds, held.cqs, held.regions}) {
      CHECK_EQ(count > 0, !is_testing_shared_memory());
    }
    CHECK_EQ(held.cm_ids > 0, !is_testing_shared_memory() && !is_testing_tcp_wireup());
    other.meet();

    // Rendezvous registers the application's memory, and that must be given back too.
    const Send large_send(node, peer, large);
    large_receive.expect(large_send);
    CHECK_EQ(open_contexts(), contexts_for_traffic());
    other.meet();
  }
  expect_nothing_left(counter);
}

}  // namespace

Test(laziness, a_link_is_opened_by_the_first_message_and_emptied_by_closing) {
  PeerProcess peer([](Channel& parent) { live_lazily(parent, false); });
  live_lazily(peer, true);
}

Test(laziness, idle_endpoints_on_every_device_open_none) {
  require_link();
  ResourceCounter counter;
  {
    std::list<Node> nodes;
    const size_t domains = is_testing_shared_memory() ? 1 : active_ports().size();
    for (size_t i = 0; i < domains; ++i) nodes.emplace_back(NodeOptions{.port = i});
    poll_all();
    expect_untouched_links("with idle endpoints");
  }
  expect_untouched_links("after closing");
  expect_nothing_left(counter);
}

Test(laziness, racing_threads_share_one_context_but_no_pd) {
  constexpr size_t kThreads = 16;
  PeerProcess peer([](Channel& parent) {
    Node node({.port = 1});
    parent.exchange(node.name());
    receive_greetings(node, kThreads);
    parent.meet();  // Received.
    parent.meet();  // Counted.
  });
  const Address peer_name = peer.exchange({});

  std::barrier everyone(kThreads + 1);
  const auto race = [&] {
    Node node;
    const fi_addr_t destination = node.insert(peer_name);
    everyone.arrive_and_wait();  // Ready.
    everyone.arrive_and_wait();  // Go.
    Send(node, destination, kGreeting).expect_done();
    everyone.arrive_and_wait();  // Sent.
    everyone.arrive_and_wait();  // Counted.
  };
  std::thread threads[kThreads];
  for (std::thread& thread : threads) thread = std::thread(race);

  everyone.arrive_and_wait();
  expect_untouched_links("before the race");
  everyone.arrive_and_wait();
  everyone.arrive_and_wait();
  peer.meet();
  CHECK_EQ(open_contexts(), contexts_for_traffic());
  ResourceCounter counter;
  const Resources held = counter.count();
  held.expect_connections(kThreads);
  CHECK_EQ(held.pds_with_qps, held.qps);
  // The other one is librdmacm's.
  CHECK_LE(held.pds, held.qps + contexts_for_traffic());
  peer.meet();
  everyone.arrive_and_wait();
  for (std::thread& thread : threads) thread.join();
  expect_nothing_left(counter);
}

Test(laziness, a_refused_context_fails_the_send_and_can_be_tried_again) {
  const std::string& device = test_port(0).device;
  const RdmaCgroup group;
  group.forbid_contexts(device);
  PeerProcess limited([&](Channel& parent) {
    group.join();
    Node node;
    const fi_addr_t peer = node.insert(parent.exchange(node.name()));
    for (const size_t size : kSizeOfEachProtocol) {
      Send(node, peer, {.size = size, .tag = kGreeting.tag}).expect_error();
      expect_untouched_links("after a refusal");
    }

    group.allow_contexts(device);
    Send(node, peer, kGreeting).expect_done();
    expect_light_holdings();
    parent.meet();
  });
  Node node({.port = 1});
  limited.exchange(node.name());
  // A send that was reported as failed would arrive first, and have the wrong bytes.
  receive_greetings(node, 1);
  limited.meet();
}
