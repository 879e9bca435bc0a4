// Every mr_mode: whose key a region has, how its bytes are named, and what an old key can do.
#include <criterion/criterion.h>

#include <list>

#include "fabric/onesided/support/atomic.hpp"
#include "fabric/onesided/support/pacing.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "fabric/site/stats.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"
#include "support/progress.hpp"

using namespace onesided;

namespace {

void expect_each_access_works(Node& initiator, fi_addr_t target, Region& region) {
  for (const size_t size : kSizeOfEachProtocol) {
    const Note note("size", size);
    Write(initiator, target, region.piece(8, size)).expect_done();
    Read(initiator, target, region.piece(0, size + 8)).expect_done();
    Atomic(initiator, target, region.piece(16, 8), fetch_add(1)).expect_done();
    region.await();
  }
}

int status_of_key(Node& node, uint64_t key, uint64_t access = kRemoteAccess) {
  uint64_t word = 0;
  Owned<fid_mr> region;
  return fi_mr_reg(node.domain.get(), &word, sizeof word, access, 0, key, 0, region.out(), nullptr);
}

}  // namespace

Test(keys, each_bit_of_mr_mode_is_used_only_if_it_is_offered) {
  for (int mode = 0; mode <= kBasicMode; ++mode) {
    if ((mode & ~kBasicMode) != 0) continue;
    const Note note("mr_mode", static_cast<uint64_t>(mode));
    Pair pair(in_mode(mode));
    CHECK_EQ(pair.b.info->domain_attr->mr_mode,
             mode | (default_memory() != Memory::Host ? FI_MR_HMEM : 0));
    // One from before the device is open, and one from after.
    for (const uint64_t key : {uint64_t{0}, UINT64_MAX - 1}) {
      Region region(pair.b, kRendezvousSize + 8, kRemoteAccess, key);
      const fi_rma_iov first = region.whole().remote;
      CHECK_EQ(first.key == key, (mode & FI_MR_PROV_KEY) == 0);
      uint64_t base = 1;
      uint64_t raw = 1;
      size_t size = sizeof raw;
      CHECK_EQ(fi_mr_raw_attr(region.get(), &base, reinterpret_cast<uint8_t*>(&raw), &size, 0), 0);
      CHECK(base == first.addr && raw == first.key);
      expect_each_access_works(pair.a, pair.to_b, region);
      expect_each_access_works(pair.b, pair.b.insert(pair.b.name()), region);
    }
  }
}

Test(keys, a_key_names_one_region_at_a_time) {
  Node node(in_mode(0));
  Region region(node, 8, kRemoteAccess, 0);
  CHECK_EQ(status_of_key(node, 0), -FI_ENOKEY);
  CHECK_EQ(status_of_key(node, 0, FI_REMOTE_READ), -FI_ENOKEY);
  CHECK_EQ(status_of_key(node, 0, FI_SEND | FI_RECV), 0);
  CHECK_EQ(status_of_key(node, FI_KEY_NOTAVAIL), -FI_EKEYREJECTED);
  Read(node, node.insert(node.name()), region.whole()).expect_done();
  region.close();
  CHECK_EQ(status_of_key(node, 0), 0);
}

// The initiator makes no call between the two writes, so no packet can have told it.
Test(keys, a_key_that_is_registered_again_reaches_only_the_new_region) {
  for (const int mode : {0, FI_MR_ALLOCATED}) {
    Pair pair(in_mode(mode));
    for (const size_t size : kSizeOfEachProtocol) {
      const Note note("size", size);
      Region old(pair.b, size, kRemoteAccess, 7);
      Write(pair.a, pair.to_b, old.whole()).expect_done();
      old.await();
      old.close();
      Region later(pair.b, size + 8, kRemoteAccess, 7);
      Write(pair.a, pair.to_b, later.piece(8, size)).expect_done();
      later.await();
      old.expect();
    }
  }
}

// Adapters give an rkey out again after 256 registrations, or sooner.
Test(keys, an_old_provider_key_misses_later_regions_of_the_same_memory) {
  if (is_testing_iwarp()) skip("Soft-iWARP takes no iova, and so its keys have no generation");
  Pair pair(in_mode(kBasicMode));
  transfer(pair, {});
  std::string memory(64, 'm');
  const fi_rma_iov old = Registration(pair.b, memory.data(), memory.size()).remote(0, 8);
  const Registration later(pair.b, memory.data(), memory.size());
  // The old key as it would be if the adapter had chosen the same rkey both times.
  const uint64_t known =
      (old.key & 0x000fffff00000000) | static_cast<uint32_t>(later.remote(0, 8).key);
  const uint64_t check = known * 0x9e3779b97f4a7001 >> 52U << 52U;
  for (const uint64_t key : {old.key, known - check}) {
    CHECK_EQ(Write(pair.a, pair.to_b, Piece{{old.addr, 8, key}}).await(), FI_EACCES);
    CHECK_EQ(memory, std::string(64, 'm'));
  }
}

Test(keys, a_wrong_key_of_the_callers_fails_only_its_own_operation) {
  Pair pair(in_mode(0));
  Region open(pair.b, kRendezvousSize, kRemoteAccess, 1);
  Region closed(pair.b, kRendezvousSize, kRemoteAccess, 2);
  Write(pair.a, pair.to_b, closed.whole()).expect_done();
  closed.await();
  closed.close();
  // Registering waits until the peer has lost its rkey.
  const Region other(pair.b, 8, kRemoteAccess, 3);
  for (const size_t size : kSizeOfEachProtocol) {
    for (const fi_rma_iov& wrong :
         {fi_rma_iov{0, size, 2}, {0, size, 99}, {kRendezvousSize - size + 1, size, 1}}) {
      const Write before(pair.a, pair.to_b, open.piece(0, size));
      const Write culprit(pair.a, pair.to_b, Access{.pieces = {{wrong}}, .data = 1});
      const Write plain(pair.a, pair.to_b, Piece{wrong});
      const Read after(pair.a, pair.to_b, open.piece(0, size));
      CHECK_EQ(plain.await(), FI_EACCES);
      before.expect_done();
      CHECK_EQ(culprit.await(), FI_EACCES);
      after.expect_done();
      open.expect();
      closed.expect();
    }
  }
}

Test(keys, a_bad_write_in_pieces_changes_nothing_in_a_region_that_cannot_be_read) {
  for (const int mode : {0, kBasicMode}) {
    Pair pair(in_mode(mode));
    transfer(pair, {});
    Region region(pair.b, kRendezvousSize, FI_REMOTE_WRITE);
    const auto [address, size, key] = region.whole().remote;
    const Access bad[] = {
        {.pieces = {{{address + 8, size, key}}}, .call = Call::Vector, .cuts = {kEagerSize * 4}},
        {.pieces = {{{address, 8, key}}, {{address + size - 4, 8, key}}}, .call = Call::Msg}};
    for (const Access& access : bad) {
      CHECK_EQ(Write(pair.a, pair.to_b, access).await(), FI_EACCES);
      pair.flush();
      region.expect();
    }
    Write(pair.a, pair.to_b,
          Access{.pieces = {region.whole()}, .call = Call::Vector, .cuts = {kEagerSize * 4}})
        .expect_done();
    region.await();
  }
}

Test(keys, a_region_of_several_parts_is_one_range) {
  for (const int mode : {0, kBasicMode}) {
    Pair pair(in_mode(mode));
    std::string parts[] = {std::string(24, 'a'), std::string(kRendezvousSize + 4, 'b'),
                           std::string(40, 'c')};
    const auto contents = [&] { return parts[0] + parts[1] + parts[2]; };
    const Registration region(pair.b, {{parts[0].data(), parts[0].size()},
                                       {nullptr, 0},
                                       {parts[1].data(), parts[1].size()},
                                       {parts[2].data(), parts[2].size()}});
    const size_t size = contents().size();
    for (const auto& [offset, length] :
         {std::pair<size_t, size_t>{0, size}, {20, 8}, {size - 44, 44}}) {
      std::string expected = contents();
      const std::string bytes = pattern(fresh_seed(), length);
      expected.replace(offset, length, bytes);
      CHECK_EQ(put(pair.a, pair.to_b, region.remote(offset, length), bytes), 0);
      CHECK_EQ(get(pair.a, pair.to_b, region.remote(0, size)), expected);
      CHECK_EQ(contents(), expected);
    }
    const std::string words = pattern(fresh_seed(), 16);
    const Update store{Family::Base, FI_ATOMIC_WRITE, FI_UINT64, words};
    CHECK_EQ(Atomic(pair.a, pair.to_b, Piece{region.remote(16, 16)}, store).await(), 0);
    CHECK_EQ(contents().substr(16, 16), words);
    // One element would lie in two parts.
    CHECK_EQ(Atomic(pair.a, pair.to_b, Piece{region.remote(size - 44, 16)}, store).await(),
             FI_EACCES);
    CHECK_EQ(put(pair.a, pair.to_b, region.remote(size - 4, 8), "12345678"), FI_EACCES);
  }
}

Test(keys, the_first_access_needs_no_call_at_the_target) {
  for (const fi_wait_obj wait : {FI_WAIT_NONE, FI_WAIT_FD}) {
    for (const int mode : {0, kBasicMode}) {
      Pair pair(in_mode(mode, {.wait = wait}));
      Region first(pair.b, kRendezvousSize);
      Region second(pair.b, kRendezvousSize);
      const Pause pause(pair.b);
      for (Region* region : {&first, &second}) {
        Write(pair.a, pair.to_b, region->piece(0, 8)).expect_done();
        Read(pair.a, pair.to_b, region->whole()).expect_done();
      }
    }
  }
}

Test(keys, a_region_opens_nothing_until_a_peer_on_another_node_touches_it) {
  require_device();
  for (const int mode : {0, kBasicMode}) {
    Pair pair(in_mode(mode, {.memory = Memory::Host}));
    Region region(pair.b, kMiB);
    Write(pair.b, pair.b.insert(pair.b.name()), region.whole()).expect_done();
    CHECK_EQ(site::stats_of(pair.b.domain).contexts, 0);
    transfer(pair, {});
    const uint64_t pinned = site::stats_of(pair.b.domain).pinned_bytes;
    Read(pair.a, pair.to_b, region.piece(0, 8)).expect_done();
    CHECK_LE(pinned + 1, site::stats_of(pair.b.domain).pinned_bytes);
    region.close();
    CHECK_EQ(site::stats_of(pair.b.domain).pinned_bytes, pinned);
  }
}

namespace {

// Only its adapter can serve a target that is stopped.
void expect_adapter_to_serve(int mode, bool is_touched_first) {
  require_device();
  PeerProcess target([&](Channel& test) {
    Node node(in_mode(mode, {.port = 1}));
    const fi_addr_t initiator = node.insert(test.exchange(node.name()));
    Send(node, initiator, {}).expect_done();
    std::string memory(kRendezvousSize, '\0');
    const Registration region(node, memory.data(), memory.size());
    test.trade(region.remote(0, memory.size()));
    test.meet();
    CHECK_EQ(memory, pattern(1, kRendezvousSize));
  });
  Node node(in_mode(mode));
  const fi_addr_t peer = node.insert(target.exchange(node.name()));
  CHECK_EQ(Receive(node, {}).await().error, 0);
  const fi_rma_iov remote = target.trade(fi_rma_iov{});
  if (is_touched_first) {
    CHECK_EQ(get(node, peer, remote), std::string(kRendezvousSize, '\0'));
  }
  target.stop();
  CHECK_EQ(put(node, peer, {remote.addr, 8, remote.key}, "12345678"), 0);
  CHECK_EQ(get(node, peer, {remote.addr, 8, remote.key}), "12345678");
  CHECK_EQ(put(node, peer, remote, pattern(1, kRendezvousSize)), 0);
  target.resume();
  target.meet();
  target.join();
}

}  // namespace

Test(keys, after_the_first_access_the_adapter_does_the_work) { expect_adapter_to_serve(0, true); }

Test(keys, a_provider_key_from_an_open_device_needs_no_look_up) {
  expect_adapter_to_serve(kBasicMode, false);
}

Test(keys, closing_and_registering_wait_for_no_peer) {
  require_link();
  PeerProcess initiator([](Channel& test) {
    Node node(in_mode(0, {.port = 1}));
    const fi_addr_t target = node.insert(test.exchange(node.name()));
    for (const char* bytes : {"first   ", "second  "}) {
      CHECK_EQ(put(node, target, {0, 8, 5}, bytes), 0);
      test.meet();
      test.meet();
    }
  });
  Node node(in_mode(0));
  std::string old(8, '.');
  std::string later(8, '.');
  Registration region(node, old.data(), 8, kRemoteAccess, 5);
  initiator.exchange(node.name());
  initiator.meet();
  initiator.stop();
  region.close();
  const Registration again(node, later.data(), 8, kRemoteAccess, 5);
  initiator.resume();
  initiator.meet();
  initiator.meet();
  initiator.meet();
  initiator.join();
  CHECK_EQ(old + later, "first   second  ");
}

Test(keys, rkeys_are_looked_up_again_on_each_connection) {
  require_device();
  set_setting("FI_LAZYVERBS_MAX_CONNECTIONS", "1");
  Node target(in_mode(0));
  std::list<Node> initiators;
  for (int i = 0; i < 2; ++i)
    initiators.emplace_back(in_mode(0, {.port = 1})).insert(target.name());
  for (int round = 0; round < 3; ++round) {
    Region region(target, kEagerSize, kRemoteAccess, 1);
    for (int turn = 0; turn < 2; ++turn) {
      for (Node& initiator : initiators) Write(initiator, 0, region.whole()).expect_done();
    }
    region.await();
  }
}
