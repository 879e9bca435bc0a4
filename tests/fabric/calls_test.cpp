// Every data call, with every size of message and shape of buffer.
#include <criterion/criterion.h>
#include <sys/mman.h>

#include "support/transfer.hpp"

using namespace support;

namespace {

constexpr uint64_t kData = 0xfedcba9876543210;
constexpr Call kReceiveCalls[] = {Call::Plain, Call::Vector, Call::Msg};

void transfer_into_each_receive(Pair& pair, Message message) {
  for (const Call call : kReceiveCalls) {
    for (const Arrival arrival : kBothArrivals) {
      message.seed = fresh_seed();
      transfer(pair, message, {.size = message.size + 5, .tag = message.tag, .call = call},
               arrival);
    }
  }
}

// The protocol changes at a power of two, or at one less the size of a header.
std::vector<size_t> sizes_around_limits() {
  std::vector<size_t> sizes{0, 1, 7, 8, 9};
  for (size_t size = 16; size <= 272; size += 8) sizes.insert(sizes.end(), {size, size + 1});
  for (size_t power = 512; power <= 32 * kKiB; power *= 2) {
    sizes.insert(sizes.end(), {power - 64, power - 32, power - 1, power, power + 1});
  }
  sizes.push_back(kMiB + 3);
  return sizes;
}

}  // namespace

Test(calls, every_send_meets_every_receive) {
  Pair pair;
  for (const Tag& tag : kUntaggedAndTagged) {
    for (const size_t size : kSizeOfEachProtocol) {
      transfer_into_each_receive(pair, {.size = size, .tag = tag, .call = Call::Vector});
      for (const Call call : {Call::Plain, Call::Msg}) {
        transfer_into_each_receive(pair, {.size = size, .tag = tag, .call = call});
        transfer_into_each_receive(pair, {.size = size, .tag = tag, .data = kData, .call = call});
      }
    }
    for (const size_t size : {size_t{0}, kInlineSize, pair.a.info->tx_attr->inject_size}) {
      const Call call = Call::Inject;
      transfer_into_each_receive(pair, {.size = size, .tag = tag, .call = call});
      transfer_into_each_receive(pair, {.size = size, .tag = tag, .data = kData, .call = call});
    }
    // Zero is data too.
    transfer(pair, {.tag = tag, .data = 0});
  }
}

Test(calls, every_size_arrives_whole) {
  Pair pair;
  for (const size_t size : sizes_around_limits()) {
    for (const Arrival arrival : kBothArrivals) {
      transfer(pair, {.size = size}, arrival);
      transfer(pair, {.size = size, .tag = size, .data = ~size}, arrival);
    }
  }
}

Test(calls, the_two_sides_may_split_a_message_differently) {
  Pair pair;
  for (const size_t size : {kInlineSize, size_t{200}, kEagerSize, kRendezvousSize}) {
    const std::vector<size_t> splits[] = {
        {}, {size / 2}, {1, size / 3, size - 1}, {0, size / 4, size / 4}, {size}};
    for (const auto& sent : splits) {
      for (const auto& wanted : splits) {
        transfer(pair, {.size = size, .call = Call::Vector, .cuts = sent},
                 {.size = size + 3, .call = Call::Msg, .cuts = wanted}, Arrival::Expected);
        transfer(pair, {.size = size, .tag = 1, .call = Call::Msg, .cuts = sent},
                 {.size = size, .tag = 1, .call = Call::Vector, .cuts = wanted},
                 Arrival::Unexpected);
      }
    }
  }
}

Test(calls, buffers_may_be_unaligned_read_only_or_absent) {
  Pair pair;
  for (const size_t size : kSizeOfEachProtocol) {
    const Note note("size", size);
    for (const Arrival arrival : kBothArrivals) {
      transfer(pair, {.size = size, .misalignment = 1}, {.size = size, .misalignment = 3}, arrival);
    }

    const Message message{.size = size};
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pages != MAP_FAILED);
    pattern(message.seed, size).copy(static_cast<char*>(pages), size);
    CHECK_EQ(mprotect(pages, size, PROT_READ), 0);
    const Receive receive(pair.b, {.size = size});
    fi_context2 context{};
    CHECK_EQ(fi_send(pair.a.ep(), pages, size, nullptr, pair.to_b, &context), 0);
    receive.expect(message);
    CHECK_EQ(-pair.a.tx().take(&context).error, 0);
    CHECK_EQ(munmap(pages, size), 0);
  }

  // Open MPI acknowledges a synchronous send without any iovec.
  fi_context2 sent{};
  fi_context2 received{};
  CHECK_EQ(fi_recvv(pair.b.ep(), nullptr, nullptr, 0, FI_ADDR_UNSPEC, &received), 0);
  CHECK_EQ(fi_sendv(pair.a.ep(), nullptr, nullptr, 0, pair.to_b, &sent), 0);
  CHECK_EQ(-pair.a.tx().take(&sent).error, 0);
  const Completion empty = pair.b.rx().take(&received);
  CHECK_EQ(-empty.error, 0);
  CHECK_EQ(empty.len, 0);
}

Test(calls, a_message_may_span_many_rendezvous_pieces) {
  constexpr size_t kPiece = 64 * kKiB;
  constexpr size_t kSize = (70 * kPiece) + 13;
  set_setting("FI_LAZYVERBS_RNDV_CHUNK", "64k");
  Pair pair;
  for (const Arrival arrival : kBothArrivals) {
    for (const size_t size : {kPiece - 1, kPiece, kPiece + 1, 2 * kPiece, kSize}) {
      transfer(pair, {.size = size, .tag = 1}, arrival);
    }
  }
  transfer(pair, {.size = kSize, .call = Call::Vector, .cuts = {5, kPiece, (9 * kPiece) + 1}},
           {.size = kSize, .call = Call::Vector, .cuts = {kPiece - 1, 3 * kPiece, kSize - 1}},
           Arrival::Expected);
  transfer(pair, {.size = kSize}, {.size = (5 * kPiece) + 7}, Arrival::Unexpected);

  // Several at once, in both directions.
  std::list<Send> sends;
  std::list<Receive> receives;
  for (int i = 0; i < 4; ++i) {
    sends.emplace_back(pair.a, pair.to_b, Message{.size = 5 * kPiece});
    receives.emplace_back(pair.b, Wanted{.size = 5 * kPiece});
    sends.emplace_back(pair.b, pair.to_a, Message{.size = 6 * kPiece});
    receives.emplace_back(pair.a, Wanted{.size = 6 * kPiece});
  }
  expect_in_order(receives, sends);
}
