// Seeded runs of registering, closing and registering again, with accesses from several peers,
// against a model of which memory each key reaches.
#include <criterion/criterion.h>

#include <array>
#include <list>
#include <memory>

#include "fabric/onesided/support/atomic.hpp"
#include "fabric/onesided/support/counter.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "support/ports.hpp"
#include "support/random.hpp"

using namespace onesided;

namespace {

class RegionModel {
 public:
  RegionModel(int mode, uint64_t caps, uint64_t seed)
      : random_(seed),
        has_own_keys_((mode & FI_MR_PROV_KEY) == 0),
        target_(in_mode(mode, {.caps = FI_TAGGED | caps})),
        counter_(target_),
        counts_(caps != 0) {
    for (Node*& initiator : initiators_) {
      initiator = &initiator == initiators_.data()
                      ? &target_
                      : &others_.emplace_back(in_mode(mode, {.port = 1, .caps = FI_TAGGED | caps}));
      initiator->insert(target_.name());
    }
  }

  void run(int steps) {
    for (int step = 0; step < steps; ++step) {
      const Note note("step", static_cast<uint64_t>(step));
      const size_t index = random_.below(slots_.size());
      if (slots_[index].region == nullptr || random_.one_in(5)) {
        change(index);
      } else {
        access(slots_[index]);
      }
    }
  }

 private:
  // What a key names now. A closed region's memory is kept, to see that nothing reaches it.
  struct Slot {
    Region* region = nullptr;
    uint64_t access = 0;
    bool is_open = false;
  };
  struct Issued {
    std::unique_ptr<Write> write;
    std::unique_ptr<Read> read;
    std::unique_ptr<Atomic> atomic;
    bool is_allowed = false;
  };

  void change(size_t index) {
    Slot& slot = slots_[index];
    if (std::exchange(slot.is_open, false)) {
      slot.region->close();
      if (random_.one_in(2)) return;
    }
    constexpr uint64_t kAccesses[] = {kRemoteAccess, kRemoteAccess, FI_REMOTE_READ,
                                      FI_REMOTE_WRITE};
    const uint64_t access = kAccesses[random_.below(std::size(kAccesses))];
    const size_t size = kPeers * (random_.one_in(2) ? 64 : 8 * (1 + random_.below(3000)));
    slot = {&regions_.emplace_back(target_, size, access, index), access, true};
    if (counts_) counter_.bind_to(slot.region->get());
  }

  // All peers at once, each in a share of its own.
  void access(const Slot& slot) {
    std::array<Issued, kPeers> issued;
    for (size_t peer = 0; peer < kPeers; ++peer) issued[peer] = issue(slot, peer);
    for (const Issued& each : issued) {
      const int error = each.write  ? each.write->await()
                        : each.read ? each.read->await()
                                    : each.atomic->await();
      // iWARP does not say why a connection has ended.
      const bool was_cut_off =
          is_testing_iwarp() && (error == FI_ECONNABORTED || error == FI_ECONNRESET);
      CHECK_EQ(was_cut_off ? FI_EACCES : error, each.is_allowed ? 0 : FI_EACCES);
      if (each.read) each.read->expect_bytes();
      if (counts_ && each.is_allowed && !each.read) ++writes_;
    }
    counter_.expect(writes_);
    for (const Region& region : regions_) region.await();
  }

  Issued issue(const Slot& slot, size_t peer) {
    const size_t share = slot.region->whole().remote.len / kPeers;
    const uint64_t kind = random_.below(5);
    const size_t size = kind == 0 || random_.one_in(2) ? 8 : 1 + random_.below(share);
    Piece piece = slot.region->piece(peer * share + random_.below(share - size + 1) / 8 * 8, size);
    const bool is_read = kind >= 3;
    bool is_allowed =
        slot.is_open && (slot.access & (is_read ? FI_REMOTE_READ : FI_REMOTE_WRITE)) != 0;
    if (random_.one_in(10)) {
      is_allowed = false;
      if (random_.one_in(2)) {
        piece.remote.addr += (kPeers - peer) * share - size / 2 - (piece.offset - peer * share);
      } else {
        piece.remote.key ^= has_own_keys_ ? 64 : uint64_t{1} << random_.below(64);
      }
    }
    if (!is_allowed) piece.region = nullptr;
    Node& node = *initiators_[peer];
    if (is_read) return {{}, std::make_unique<Read>(node, 0, piece), {}, is_allowed};
    if (kind == 0)
      return {{}, {}, std::make_unique<Atomic>(node, 0, piece, add(random_.next())), is_allowed};
    return {std::make_unique<Write>(node, 0, piece), {}, {}, is_allowed};
  }

  static constexpr size_t kPeers = 4;

  Random random_;
  const bool has_own_keys_;
  Node target_;
  Counter counter_;
  const bool counts_;
  uint64_t writes_ = 0;
  std::list<Node> others_;
  // The first is the target itself. Each has the target at index 0.
  std::array<Node*, kPeers> initiators_{};
  std::list<Region> regions_;
  // By the key that is requested.
  std::array<Slot, 3> slots_{};
};

void run_region_model(int mode, uint64_t caps = 0) {
  for (uint64_t seed = 1; seed <= (is_testing_shared_memory() ? 4 : 1); ++seed) {
    const Note note("seed", seed);
    RegionModel(mode, caps, seed * 1000 + static_cast<uint64_t>(mode) + caps).run(120);
  }
}

}  // namespace

Test(region_model, with_no_mr_mode) { run_region_model(0); }
Test(region_model, with_counters) { run_region_model(0, FI_RMA_EVENT); }
Test(region_model, with_own_keys_to_allocated_memory) {
  run_region_model(FI_MR_ALLOCATED | FI_MR_VIRT_ADDR);
}
Test(region_model, with_provider_keys_and_offsets) { run_region_model(FI_MR_PROV_KEY); }
Test(region_model, in_the_basic_mode) { run_region_model(kBasicMode); }
