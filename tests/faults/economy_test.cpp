// How often the device is called: for batches, for kept registrations, and for queue pairs.
#include <criterion/criterion.h>
#include <rdma/fi_rma.h>
#include <unistd.h>

#include "faults/support/fork_server.hpp"
#include "faults/support/round_trip.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace faults;

namespace {

uint64_t posts_for(Pair& pair, size_t count, size_t size, uint64_t flags) {
  pair.flush();
  std::list<Send> sends;
  wrapper::count_calls("ibv_post_send");
  while (sends.size() < count) {
    const bool is_last = sends.size() + 1 == count;
    sends.emplace_back(pair.a, pair.to_b,
                       Message{.size = size, .call = Call::Msg, .flags = is_last ? 0 : flags});
  }
  const uint64_t posts = wrapper::calls_counted();
  for (const Send& send : sends) Receive(pair.b, {.size = size}).expect(send);
  return posts;
}

constexpr uint64_t kRounds = 10;
constexpr size_t kLarge = 100000;

void await_success(FaultNode& node, Ticket ticket) { CHECK_EQ(-node.await(ticket).error, 0); }

// Each round has one registration's worth of each purpose, and two for receiving.
uint64_t registrations_for_the_same_buffers() {
  require_device();
  std::string here(kLarge, 'a');
  std::string there(kLarge, 'b');
  FaultNode node;
  FaultNode peer({.host = host_of(1)});
  Owned<fid_mr> region;
  peer.register_memory(region, there.data(), kLarge);
  const Address name = peer.name();
  const fi_addr_t index = node.insert(&name);
  const auto address = reinterpret_cast<uintptr_t>(there.data());
  const uint64_t key = fi_mr_key(region.get());
  const auto start = [](FaultNode& by, Callback<ssize_t(void*)> call) {
    Ticket ticket = nullptr;
    CHECK_EQ(retry_while_busy([&] { return by.post(ticket, call); }), 0);
    return ticket;
  };
  const auto run_round = [&](size_t size) {
    Ticket receiving = start(peer, [&](void* context) {
      return fi_recv(peer.ep(), there.data(), size, nullptr, FI_ADDR_UNSPEC, context);
    });
    await_success(node, start(node, [&](void* context) {
                    return fi_send(node.ep(), here.data(), size, nullptr, index, context);
                  }));
    await_success(peer, receiving);
    await_success(node, start(node, [&](void* context) {
                    return fi_write(node.ep(), here.data(), size, nullptr, index, address, key,
                                    context);
                  }));
    await_success(node, start(node, [&](void* context) {
                    return fi_read(node.ep(), here.data(), size, nullptr, index, address, key,
                                   context);
                  }));
  };
  run_round(8);
  wrapper::count_calls("ibv_reg_mr");
  for (uint64_t round = 0; round < kRounds; ++round) run_round(kLarge);
  return wrapper::calls_counted();
}

uint64_t queue_pairs_held() {
  const std::string held = wrapper::held_objects();
  const size_t line = held.find("ibv_create_qp");
  return line == std::string::npos ? 0 : std::stoul(held.substr(held.find(": ", line) + 2));
}

}  // namespace

Test(economy, one_post_for_each_message_or_batch) {
  require_ib_transport();
  Pair pair;
  for (const size_t size : {kInlineSize, kEagerSize}) {
    const Note note("size", size);
    CHECK_EQ(posts_for(pair, 8, size, 0), 8);
    CHECK_EQ(posts_for(pair, 8, size, FI_MORE), 1);
  }
  CHECK_EQ(posts_for(pair, 32, kInlineSize, FI_MORE), 1);
  CHECK_EQ(posts_for(pair, 33, kInlineSize, FI_MORE), 2);
}

// A stall of the whole machine lets entries expire, so a few more than one round's are allowed.
Test(economy, buffers_that_come_again_are_not_registered_again) {
  CHECK_LE(registrations_for_the_same_buffers(), 4 * 3);
}

Test(economy, without_the_cache_they_are) {
  set_setting("FI_LAZYVERBS_MR_CACHE", "0");
  CHECK_EQ(registrations_for_the_same_buffers(), 4 * kRounds);
}

Test(economy, the_cap_holds_at_every_moment_and_spares_the_connection_in_use) {
  require_device();
  set_setting("FI_LAZYVERBS_MAX_CONNECTIONS", "2");
  ForkServer fork_server;
  const EchoProcess peers[] = {EchoProcess(fork_server), EchoProcess(fork_server),
                               EchoProcess(fork_server)};
  FaultNode node;
  const Target targets[] = {
      {node, peers[0].contact()}, {node, peers[1].contact()}, {node, peers[2].contact()}};
  const auto is_over_the_cap = [] {
    CHECK_LE(queue_pairs_held(), 2);
    return false;
  };
  wrapper::count_calls("ibv_create_qp");
  expect_success(targets[0], kSmallRma);
  const uint64_t calls_for_each = wrapper::calls_counted();
  for (const size_t other : {1U, 2U, 1U, 2U}) {
    RoundTrip round_trip(targets[other], kSmallRma);
    CHECK_EQ(-finish(round_trip, is_over_the_cap), 0);
    // A connection younger than this is left alone, however little it is used.
    usleep(10000);
    expect_success(targets[0], kSmallRma);
  }
  CHECK_EQ(wrapper::calls_counted(), 5 * calls_for_each);
  CHECK_EQ(queue_pairs_held(), 2);
}
