// What transport/ep.hpp and iface.hpp promise, for every transport in all.hpp.
#include <criterion/criterion.h>

#include "support/buffer.hpp"
#include "support/ports.hpp"
#include "tests/transport/side.hpp"

using namespace transports;
using support::pattern;

namespace {

constexpr size_t kLargeSize = 100000;

bool send(Ep& ep, const std::string& packet, Completion completion,
          size_t header_size = kMinPacketHeader) {
  const Bytes bytes = std::as_bytes(std::span(packet));
  const IoVec payload(bytes.subspan(header_size));
  return ep.send(bytes.first(header_size), IoSlice::all_of(payload), completion);
}

bool put(Ep& ep, std::string& bytes, const MemHandle* memh, RemoteMemory to, size_t serial) {
  const IoVec source(bytes_in(bytes));
  return ep.put(IoSlice::all_of(source), memh, to, tracked(serial));
}

// Those with the serials from 1 on, each once and in order.
void expect_successes(Side& side, size_t count) {
  const std::vector<Event> completions = side.await(What::Completed, count);
  CHECK_EQ(completions.size(), count);
  for (size_t i = 0; i < count; ++i) {
    CHECK_EQ(completions[i].serial, i + 1);
    CHECK_EQ(completions[i].error, 0);
  }
}

void expect_packets(Side& side, const std::vector<std::string>& sent) {
  const std::vector<Event> packets = side.await(What::Packet, sent.size());
  CHECK_EQ(packets.size(), sent.size());
  for (size_t i = 0; i < sent.size(); ++i) CHECK(packets[i].packet == sent[i]);
}

// Every completion comes before it, and it comes once.
int await_loss(Side& side, size_t completions) {
  const int error = side.await(What::Lost).front().error;
  CHECK_EQ(side.events().back().what, What::Lost);
  CHECK_EQ(side.events(What::Lost).size(), 1);
  CHECK_EQ(side.events(What::Completed).size(), completions);
  return error;
}

// Runs the body with the handle, and keeps that until then. Only a system that forbids CMA fails.
void with_handle(Side& side, const Address& peer, std::string& bytes, RegFor purpose,
                 Callback<void(const MemHandle&)> body) {
  auto memh = side.locked([&] { return side.ep(peer)->reg(bytes_in(bytes), purpose, nullptr); });
  CHECK_EQ(memh.error(), 0);
  body(*memh);
  const BiasedLock::Guard guard(side.lock());
  *memh = {};
}

template <class... Queues>
bool send_short(Ep& ep, const std::string& packet, const std::tuple<Queues...>* /*list*/) {
  const auto pack = [&](std::byte* to) { std::memcpy(to, packet.data(), packet.size()); };
  const auto attempt = [&]<class Queue>(Queue* queue) {
    CHECK_LE(ep.short_path().max_packet, Queue::kMaxShort);
    return queue->has_short_room(packet.size(), false) &&
           queue->send_short(packet.size(), {}, pack) == 0;
  };
  return ((ep.transport() == Queues::kTransport &&
           attempt(static_cast<Queues*>(ep.short_path().queue))) ||
          ...);
}

// iWARP only ends the connection, and which side notices first is a race.
void expect_refusal(TransportId transport, int error, int expected) {
  const bool is_iwarp = transport == FI_LAZYVERBS_LINK_VERBS && support::is_testing_iwarp();
  CHECK_EQ(is_iwarp && error == -FI_ECONNRESET ? -FI_ECONNABORTED : error,
           is_iwarp ? -FI_ECONNABORTED : expected);
}

}  // namespace

Test(transport_contract, packets_of_every_size_arrive_whole_and_in_order) {
  for_each_transport([](TransportId transport) {
    Connected pair(transport);
    std::vector<std::string> sent;
    for (const size_t header : {kMinPacketHeader, kMaxPacketHeader}) {
      for (const size_t payload : {0UL, 1UL, 40UL, 41UL, 240UL, 241UL, 4096UL, kMaxPacketPayload}) {
        sent.push_back(pattern(sent.size(), header + payload));
        pair.post([&](Ep& ep) { return send(ep, sent.back(), tracked(sent.size()), header); });
      }
    }
    expect_packets(pair.b(), sent);
    expect_successes(pair.a(), sent.size());
  });
}

Test(transport_contract, a_full_ep_refuses_and_loses_nothing) {
  for_each_transport([](TransportId transport) {
    Connected pair(transport);
    std::vector<std::string> sent;
    const bool will_notify = pair.on_a([&](Ep& ep) {
      while (send(ep, pattern(sent.size(), 1000), tracked(sent.size() + 1))) {
        sent.push_back(pattern(sent.size(), 1000));
        CHECK_LE(sent.size(), 1000);
      }
      return ep.notify_on_progress();
    });
    if (will_notify) pair.a().await(What::Progress);
    sent.push_back(pattern(0, 1000));
    pair.post([&](Ep& ep) { return send(ep, sent.back(), tracked(sent.size())); });
    expect_packets(pair.b(), sent);
    expect_successes(pair.a(), sent.size());
    CHECK_EQ(pair.a().events(What::Progress).size(), will_notify ? 1 : 0);
  });
}

Test(transport_contract, short_and_general_sends_keep_their_order) {
  for_each_transport([](TransportId transport) {
    Connected pair(transport);
    const size_t most = pair.on_a([](Ep& ep) { return ep.short_path().max_packet; });
    std::vector<std::string> sent;
    size_t short_ones = 0;
    while (sent.size() < 60) {
      sent.push_back(
          pattern(sent.size(), std::max(sent.size() % 4 == 1 ? most : 0, kMinPacketHeader)));
      pair.post([&](Ep& ep) {
        const bool is_short = most != 0 && sent.size() % 3 != 0 &&
                              send_short(ep, sent.back(), static_cast<ShortQueues*>(nullptr));
        short_ones += is_short ? 1 : 0;
        return is_short || send(ep, sent.back(), {});
      });
    }
    expect_packets(pair.b(), sent);
    CHECK_EQ(short_ones != 0, most != 0);
    CHECK_EQ(pair.a().events(What::Completed).size(), 0);
  });
}

Test(transport_contract, puts_and_gets_work_with_and_without_a_handle) {
  for_each_transport([](TransportId transport) {
    std::string region(kLargeSize, '\0');
    std::string small = pattern(1, kMaxPacketPayload);
    std::string large = pattern(2, kLargeSize);
    std::string copy(kMaxPacketPayload, '\0');
    Connected pair(transport);
    const RemoteMemory remote = pair.b().expose(region, FI_REMOTE_READ | FI_REMOTE_WRITE);
    pair.post([&](Ep& ep) { return put(ep, small, nullptr, remote, 1); });
    pair.post([&](Ep& ep) { return ep.get(bytes_in(copy), nullptr, remote, tracked(2)); });
    expect_successes(pair.a(), 2);
    CHECK(copy == small && region.starts_with(small));

    with_handle(pair.a(), pair.b().name(), large, RegFor::Sending, [&](const MemHandle& memh) {
      pair.post([&](Ep& ep) { return put(ep, large, &memh, remote, 3); });
      expect_successes(pair.a(), 3);
    });
    CHECK(region == large);
    copy.assign(kLargeSize, '\0');
    with_handle(pair.a(), pair.b().name(), copy, RegFor::Receiving, [&](const MemHandle& memh) {
      pair.post([&](Ep& ep) { return ep.get(bytes_in(copy), &memh, remote, tracked(4)); });
      expect_successes(pair.a(), 4);
    });
    CHECK(copy == large);
  });
}

Test(transport_contract, exposed_bytes_can_be_read) {
  for_each_transport([](TransportId transport) {
    std::string source = pattern(1, kMaxPacketPayload);
    std::string copy(source.size(), '\0');
    Connected pair(transport);
    with_handle(
        pair.b(), pair.a().name(), source, RegFor::RemoteReading, [&](const MemHandle& memh) {
          const RemoteMemory remote{reinterpret_cast<uintptr_t>(source.data()), memh.remote_key()};
          pair.post(
              [&](Ep& ep) { return ep.get_exposed(bytes_in(copy), nullptr, remote, tracked(1)); });
          expect_successes(pair.a(), 1);
        });
    CHECK(copy == source);
  });
}

Test(transport_contract, no_key_reaches_memory_outside_a_region) {
  for_each_transport([](TransportId transport) {
    std::string secret = pattern(1, 8);
    std::string copy(secret.size(), '\0');
    Connected pair(transport);
    const RemoteMemory raw{reinterpret_cast<uintptr_t>(secret.data()), 0};
    pair.post([&](Ep& ep) { return ep.get(bytes_in(copy), nullptr, raw, tracked(1)); });
    expect_refusal(transport, pair.a().await(What::Completed).front().error, -FI_EACCES);
    CHECK(copy != secret);
  });
}

Test(transport_contract, nothing_follows_a_refused_access) {
  for_each_transport([](TransportId transport) {
    std::string read_only(8, '\0');
    std::string writable(8, '\0');
    std::string bytes = pattern(1, 8);
    Connected pair(transport);
    const RemoteMemory refusing = pair.b().expose(read_only, FI_REMOTE_READ);
    const RemoteMemory open = pair.b().expose(writable, FI_REMOTE_WRITE);
    const size_t posted = pair.on_a([&](Ep& ep) {
      CHECK(put(ep, bytes, nullptr, refusing, 1));
      return put(ep, bytes, nullptr, open, 2) ? 2U : 1U;
    });
    expect_refusal(transport, await_loss(pair.a(), posted), -FI_ECONNABORTED);
    const std::vector<Event> completions = pair.a().events(What::Completed);
    expect_refusal(transport, completions.front().error, -FI_EACCES);
    CHECK(completions.back().error != 0);
    CHECK(read_only + writable == std::string(16, '\0'));
  });
}

Test(transport_contract, empty_accesses_need_a_region_only_where_the_ep_says_so) {
  for_each_transport([](TransportId transport) {
    Connected pair(transport);
    pair.post([&](Ep& ep) { return ep.get({}, nullptr, {}, tracked(1)); });
    expect_successes(pair.a(), 1);
    const bool checks = pair.on_a([](Ep& ep) { return !ep.needs_rkeys(); });
    pair.post([&](Ep& ep) { return ep.put({}, nullptr, {}, tracked(2)); });
    CHECK_EQ(pair.a().await(What::Completed, 2).back().error, checks ? -FI_EACCES : 0);
  });
}

Test(transport_contract, a_flush_covers_what_nobody_tracks) {
  for_each_transport([](TransportId transport) {
    std::string region(8, '\0');
    std::string bytes = pattern(1, 8);
    Connected pair(transport);
    const RemoteMemory remote = pair.b().expose(region, FI_REMOTE_WRITE);
    const IoVec source(bytes_in(bytes));
    pair.post([&](Ep& ep) { return ep.put(IoSlice::all_of(source), nullptr, remote, {}); });
    FlushMark mark;
    pair.post([&](Ep& ep) { return ep.flush(mark); });
    CHECK(pair.b().locked([&] { return region == bytes; }));
    CHECK_EQ(pair.a().events(What::Completed).size(), 0);
  });
}

Test(transport_contract, an_abort_ends_all_that_was_posted_and_then_the_ep) {
  for_each_transport([](TransportId transport) {
    Connected pair(transport);
    const Ep::Status status = pair.on_a([&](Ep& ep) {
      for (size_t serial = 1; serial <= 3; ++serial)
        CHECK(send(ep, pattern(1, 100), tracked(serial)));
      ep.abort(-FI_EIO);
      CHECK(!send(ep, pattern(1, 100), tracked(4)));
      return ep.status();
    });
    CHECK_EQ(status, Ep::Status::Failing);
    CHECK_EQ(await_loss(pair.a(), 3), -FI_EIO);
    if (!pair.is_self()) pair.b().await(What::Lost);
  });
}

Test(transport_contract, what_a_peer_sent_before_it_closed_arrives_before_the_loss) {
  for_each_connecting_transport([](TransportId transport) {
    Connected pair(transport);
    const std::string last = pattern(1, 100);
    CHECK(pair.on_b([&](Ep& ep) { return send(ep, last, {}); }));
    FlushMark mark;
    support::wait_until("the flush",
                        [&] { return pair.on_b([&](Ep& ep) { return ep.flush(mark); }); });
    // The peer may answer with a disconnect, which takes the Ep away.
    support::wait_until("the close", [&] {
      return pair.b().locked([&] {
        Ep* ep = pair.b().ep(pair.a().name());
        return ep == nullptr || ep->close();
      });
    });
    pair.end_b();
    CHECK_EQ(await_loss(pair.a(), 0), -FI_ECONNRESET);
    expect_packets(pair.a(), {last});
  });
}

Test(transport_contract, cma_copies_from_the_peer_where_it_is_offered) {
  size_t offers = 0;
  for_each_transport([&](TransportId transport) {
    std::string payload = pattern(1, kLargeSize);
    std::string packet = pattern(2, kMinPacketHeader);
    std::string copy(kLargeSize, '\0');
    Connected pair(transport);
    if (!pair.on_a(
            [](Ep& ep) { return ep.cma() != nullptr && ep.cma()->suits_cma(size_t{1} << 16); }))
      return;
    ++offers;
    const auto address = reinterpret_cast<uintptr_t>(payload.data());
    CHECK_EQ(pair.on_b([&](Ep& ep) { return ep.cma()->read_cma(address, bytes_in(copy)); }), 0);
    CHECK(copy == payload);
    pair.post([&](Ep& ep) {
      return ep.cma()->send_cma(bytes_in(packet), bytes_in(payload), tracked(1));
    });
    expect_successes(pair.a(), 1);
    expect_packets(pair.b(), {packet});
  });
  CHECK_EQ(offers, support::is_testing_shared_memory() ? 1 : 0);
}
