// Which receive takes which message.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include "support/transfer.hpp"

using namespace support;

Test(matching, tags_select_and_ignore_masks_widen) {
  constexpr uint64_t kTopBit = uint64_t{1} << 63U;
  Pair pair;
  for (const Arrival arrival : kBothArrivals) {
    transfer(pair, {.size = 8, .tag = ~uint64_t{0}}, arrival);
    transfer(pair, {.size = 8, .tag = 0x1234}, {.size = 8, .tag = 0x12ff, .ignore = 0xff}, arrival);
    transfer(pair, {.size = 8, .tag = kTopBit | 5U}, {.size = 8, .tag = 0, .ignore = ~uint64_t{0}},
             arrival);
  }

  // Near misses, posted first so that any of them would win.
  const Receive untagged(pair.b, {.size = 8});
  const Receive top_bit(pair.b, {.size = 8, .tag = kTopBit});
  const Receive outside_mask(pair.b, {.size = 8, .tag = 0x100, .ignore = 0xff});
  transfer(pair, {.size = 8, .tag = 0});
  outside_mask.expect(Send(pair.a, pair.to_b, {.size = 8, .tag = 0x1ab}));
  top_bit.expect(Send(pair.a, pair.to_b, {.size = 8, .tag = kTopBit}));
  untagged.expect(Send(pair.a, pair.to_b, {.size = 8}));

  const Receive any_tag(pair.b, {.size = 8, .tag = 0, .ignore = ~uint64_t{0}});
  transfer(pair, {.size = 8});
  any_tag.cancel();
}

Test(matching, the_oldest_receive_wins_whether_directed_or_not) {
  Pair pair;
  Node other({.port = 2});
  const fi_addr_t other_to_b = other.insert(pair.b.name());
  const fi_addr_t to_other = pair.b.insert(other.name());

  for (const Tag& tag : kUntaggedAndTagged) {
    const Receive from_other(pair.b, {.size = 8, .tag = tag, .source = to_other});
    const Receive first_any(pair.b, {.size = 8, .tag = tag});
    const Receive from_a(pair.b, {.size = 8, .tag = tag, .source = pair.to_a});
    const Receive last_any(pair.b, {.size = 8, .tag = tag});
    for (const Receive* receive : {&first_any, &from_a, &last_any}) {
      CHECK_EQ(receive->expect(Send(pair.a, pair.to_b, {.size = 8, .tag = tag})).source, pair.to_a);
    }
    CHECK_EQ(from_other.expect(Send(other, other_to_b, {.size = 8, .tag = tag})).source, to_other);

    // A directed receive passes over an older message of another sender.
    const Send older(pair.a, pair.to_b, {.size = kRendezvousSize, .tag = tag});
    pair.flush();
    const Send newer(other, other_to_b, {.size = 8, .tag = tag});
    flush(other, other_to_b, pair.b);
    Receive(pair.b, {.size = 8, .tag = tag, .source = to_other}).expect(newer);
    Receive(pair.b, {.size = kRendezvousSize, .tag = tag}).expect(older);
  }
}

Test(matching, the_source_is_ignored_without_directed_receives) {
  Pair pair({.caps = FI_MSG | FI_TAGGED});
  const fi_addr_t not_the_sender = pair.b.insert(pair.b.name());
  for (const Tag& tag : kUntaggedAndTagged) {
    for (const Arrival arrival : kBothArrivals) {
      transfer(pair, {.size = 8, .tag = tag}, {.size = 8, .tag = tag, .source = not_the_sender},
               arrival);
    }
  }
}

Test(matching, a_stranger_has_no_address_until_it_is_inserted) {
  Node receiver({.port = 1});
  Node stranger;
  const fi_addr_t destination = stranger.insert(receiver.name());
  // Takes index 0, which a provider might report for want of a better answer.
  const fi_addr_t itself = receiver.insert(receiver.name());
  const Receive from_itself(receiver, {.size = 8, .tag = 1, .source = itself});

  for (const size_t size : kSizeOfEachProtocol) {
    const Receive receive(receiver, {.size = size, .tag = 1});
    CHECK_EQ(receive.expect(Send(stranger, destination, {.size = size, .tag = 1})).source,
             FI_ADDR_NOTAVAIL);
  }

  const Send eager(stranger, destination, {.size = kEagerSize, .tag = 1});
  const Send rendezvous(stranger, destination, {.size = kRendezvousSize, .tag = 1});
  const Send untagged(stranger, destination, {.size = 8});
  flush(stranger, destination, receiver);
  const fi_addr_t known = receiver.insert(stranger.name());
  for (const Send* send : {&eager, &rendezvous}) {
    const Receive directed(receiver, {.size = kRendezvousSize, .tag = 1, .source = known});
    CHECK_EQ(directed.expect(*send).source, known);
  }
  CHECK_EQ(Receive(receiver, {.size = 8}).expect(untagged).source, known);

  const Receive later(receiver, {.size = 8, .source = known});
  CHECK_EQ(later.expect(Send(stranger, destination, {.size = 8})).source, known);
  const Receive reply(stranger, {.size = 8});
  CHECK_EQ(reply.expect(Send(receiver, known, {.size = 8})).source, destination);
  from_itself.cancel();
}

Test(matching, messages_of_mixed_sizes_keep_their_order) {
  constexpr size_t kSizes[] = {kRendezvousSize, 0, kEagerSize, kInlineSize, 9000, 1, 300};
  constexpr size_t kCount = 42;
  Pair pair;
  // The first round also queues behind the connection's set-up.
  for (const Tag& tag : kUntaggedAndTagged) {
    for (const Arrival arrival : kBothArrivals) {
      std::list<Send> sends;
      std::list<Receive> receives;
      const auto post_receives = [&] {
        while (receives.size() < kCount) {
          receives.emplace_back(pair.b, Wanted{.size = kRendezvousSize, .tag = tag});
        }
      };
      if (arrival == Arrival::Expected) post_receives();
      for (size_t i = 0; i < kCount; ++i) {
        const size_t size = kSizes[i % std::size(kSizes)];
        const Call call = size <= kInlineSize && i % 2 == 1 ? Call::Inject : Call::Plain;
        sends.emplace_back(pair.a, pair.to_b,
                           Message{.size = size, .tag = tag, .data = i, .call = call});
      }
      pair.flush();
      post_receives();
      expect_in_order(receives, sends);
    }
  }
}

Test(matching, a_short_receive_reports_truncation_and_harms_nothing) {
  Pair pair;
  for (const Tag& tag : kUntaggedAndTagged) {
    for (const Arrival arrival : kBothArrivals) {
      for (const size_t size : kSizeOfEachProtocol) {
        for (const size_t room : {size_t{0}, size_t{5}, size - 1}) {
          transfer(pair, {.size = size, .tag = tag, .data = size},
                   {.size = room, .tag = tag, .call = Call::Vector, .cuts = {room / 2}}, arrival);
        }
        transfer(pair, {.size = size, .tag = tag}, arrival);
      }
    }
  }
  // The error has the message's tag, not the receive's.
  transfer(pair, {.size = 9, .tag = 0x35}, {.size = 8, .tag = 0x30, .ignore = 0xf},
           Arrival::Expected);
}

Test(matching, cancel_removes_just_that_receive) {
  Pair pair;
  // The first round comes before there is a connection.
  for (const Tag& tag : kUntaggedAndTagged) {
    for (const fi_addr_t source : {FI_ADDR_UNSPEC, pair.to_a}) {
      const Wanted wanted{.size = 8, .tag = tag, .source = source};
      const Receive first(pair.b, wanted);
      const Receive second(pair.b, wanted);
      const Receive third(pair.b, wanted);
      second.cancel();
      first.expect(Send(pair.a, pair.to_b, {.size = 8, .tag = tag}));
      third.expect(Send(pair.a, pair.to_b, {.size = 8, .tag = tag}));

      // Too late for either, which must not produce another completion.
      for (const Receive* ended : {&first, &second}) {
        const ssize_t status = fi_cancel(pair.b.endpoint.fid(), ended->context());
        CHECK(status == 0 || status == -FI_ENOENT);
      }
      pair.flush();
      CHECK_EQ(pair.b.rx().untaken(), 0);
    }
  }
}
