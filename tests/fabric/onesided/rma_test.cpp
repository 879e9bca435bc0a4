// Reads and writes. No test registers a local buffer.
#include <criterion/criterion.h>
#include <sys/mman.h>

#include "fabric/onesided/support/atomic.hpp"
#include "fabric/onesided/support/pacing.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "support/ports.hpp"

using namespace onesided;

namespace {

constexpr size_t kHugeSize = (5 * kMiB) + 3;

void write_and_read(Node& node, fi_addr_t target, const Access& access) {
  const Write write(node, target, access);
  write.expect_done();
  for (const Piece& piece : access.pieces) piece.region->await();
  if (access.call != Call::Inject) Read(node, target, access).expect_done();
}

// Anonymous memory that can be replaced under its address.
class Pages {
 public:
  explicit Pages(size_t size) : size_(size) { map(0); }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  ~Pages() { munmap(start_, size_); }

  [[nodiscard]] char* start() const { return static_cast<char*>(start_); }
  void replace() { map(MAP_FIXED); }
  void make_read_only() { CHECK_EQ(mprotect(start_, size_, PROT_READ), 0); }

 private:
  void map(int flags) {
    start_ =
        mmap(start_, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    CHECK(start_ != MAP_FAILED);
  }

  void* start_ = nullptr;
  size_t size_;
};

}  // namespace

Test(rma, asks_for_no_local_registration) {
  require_link();
  const Node node(in_mode(kBasicMode, {.memory = Memory::Host}));
  const fi_info& info = *node.info.get();
  constexpr uint64_t kCaps =
      FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
  CHECK_EQ(info.caps & (kCaps | FI_RMA_EVENT), kCaps);
  CHECK_EQ(info.mode, 0);
  CHECK_EQ(info.domain_attr->mr_mode, FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY);
  CHECK_EQ(info.domain_attr->mr_iov_limit, 4);
  CHECK_EQ(info.domain_attr->cq_data_size, sizeof(uint64_t));
  CHECK_EQ(info.tx_attr->rma_iov_limit, 4);
}

Test(rma, every_call_moves_every_size) {
  Pair pair(with_rma());
  const size_t inject_size = pair.a.info->tx_attr->inject_size;
  Region region(pair.b, 256 * kKiB);
  size_t offset = 0;
  for (const size_t size : {size_t{0}, size_t{1}, kInlineSize, size_t{257}, kEagerSize, inject_size,
                            inject_size + 1, kRendezvousSize, 200 * kKiB}) {
    const Note note("size", size);
    for (const Call call : kEveryCall) {
      if (call == Call::Inject && size > inject_size) continue;
      const Note kind("call", static_cast<uint64_t>(call));
      const Piece piece = region.piece(offset++, size);
      write_and_read(pair.a, pair.to_b,
                     {.pieces = {piece}, .call = call, .misalignment = offset % 8});
    }
    if (size <= inject_size) {
      Write(pair.a, pair.to_b, flagged(region.piece(1, size), FI_INJECT)).expect_done();
      region.await();
    }
  }

  // From the first byte to the last, and the other way over the same connection.
  Region huge(pair.a, kHugeSize);
  write_and_read(pair.b, pair.to_a, {.pieces = {huge.whole()}});
}

Test(rma, the_two_sides_may_split_a_transfer_differently) {
  Pair pair(with_rma());
  for (const size_t unit : {size_t{2}, size_t{300}, size_t{9001}, 150 * kKiB}) {
    const Note note("unit", unit);
    Region first(pair.b, 10 * unit);
    Region second(pair.b, 10 * unit);
    const std::vector<size_t> all_cuts[] = {
        {}, {1}, {unit, 4 * unit, (7 * unit) + 1}, {0, 3 * unit, 3 * unit}};
    const std::vector<Piece> layouts[] = {
        {first.piece(1, 8 * unit)},
        {second.piece(7 * unit, 3 * unit), first.piece(0, 5 * unit)},
        {first.piece(9 * unit, 1), second.piece(0, (4 * unit) - 1), first.piece(0, unit),
         second.piece(5 * unit, 3 * unit)}};
    for (const std::vector<size_t>& cuts : all_cuts) {
      const Note local("local segments", cuts.size() + 1);
      write_and_read(pair.a, pair.to_b, {.pieces = layouts[0], .call = Call::Vector, .cuts = cuts});
      for (const std::vector<Piece>& pieces : layouts) {
        const Note remote("remote segments", pieces.size());
        write_and_read(pair.a, pair.to_b, {.pieces = pieces, .call = Call::Msg, .cuts = cuts});
      }
    }
  }
}

Test(rma, a_local_buffer_may_be_read_only_or_mapped_anew) {
  Pair pair(with_rma());
  constexpr size_t kSize = 256 * kKiB;
  Region region(pair.b, kSize);
  const fi_rma_iov to = region.whole().remote;
  Pages pages(kSize);
  const auto move = [&](auto call) {
    fi_context2 context{};
    const auto post = [&] {
      return call(pair.a.ep(), pages.start(), kSize, nullptr, pair.to_b, to.addr, to.key, &context);
    };
    CHECK_EQ(retry_while_busy(post), 0);
    CHECK_EQ(-pair.a.tx().take(&context).error, 0);
  };

  // A registration kept from an earlier step would still point at the old pages.
  for (uint64_t round = 0; round < 3; ++round) {
    const Note note("round", round);
    const std::string bytes = pattern(fresh_seed(), kSize);
    pages.replace();
    bytes.copy(pages.start(), kSize);
    if (round == 1) pages.make_read_only();
    region.record(0, bytes);
    move(fi_write);
    region.await();

    pages.replace();
    move(fi_read);
    CHECK(std::string_view(pages.start(), kSize) == bytes);
  }
}

Test(rma, data_tells_the_target_that_a_write_has_landed) {
  Pair pair(with_rma({.separate_cqs = true}));
  Region region(pair.b, kMiB);
  const Receive unrelated(pair.b, {.size = 8});
  uint64_t data = 0xfedcba9876543210;
  const auto write = [&](Access access) {
    access.data = ++data;
    const Write written(pair.a, pair.to_b, access);
    expect_remote_write(pair.b, data);
    region.expect();
    written.expect_done();
  };
  for (const size_t size : {size_t{0}, kInlineSize, kEagerSize, kMiB}) {
    const Note note("size", size);
    const Piece piece = region.piece(0, size);
    write({.pieces = {piece}});
    write({.pieces = {piece}, .call = Call::Msg});
    if (size <= kEagerSize) write({.pieces = {piece}, .call = Call::Inject});
  }
  // One entry, after the last piece.
  write({.pieces = {region.piece(9, kRendezvousSize), region.piece(kMiB / 2, kRendezvousSize)},
         .call = Call::Msg,
         .cuts = {5}});

  // More than any receive queue holds, while the target does not read them.
  constexpr uint64_t kBurst = 1500;
  pair.b.set_polling(Polling::ProgressOnly);
  for (uint64_t i = 0; i < kBurst; ++i) {
    const Write inject(pair.a, pair.to_b,
                       {.pieces = {region.piece(8 * i, 8)}, .call = Call::Inject, .data = i});
  }
  pair.b.set_polling(Polling::Read);
  for (uint64_t i = 0; i < kBurst; ++i) expect_remote_write(pair.b, i);
  region.expect();
  unrelated.cancel();
}

Test(rma, the_target_makes_no_call) {
  require_link();
  Pair pair(with_rma());
  Region region(pair.b, 2 * kMiB);
  // Not even to accept the connection.
  const Pause pause(pair.b);
  for (const size_t size : {kInlineSize, kEagerSize, kRendezvousSize, 2 * kMiB}) {
    const Note note("size", size);
    Read(pair.a, pair.to_b, region.piece(0, size)).expect_done();
    write_and_read(pair.a, pair.to_b, {.pieces = {region.piece(0, size)}});
    Write(pair.a, pair.to_b, flagged(region.piece(0, size), FI_DELIVERY_COMPLETE)).expect_done();
    region.expect();
  }

  // Nor does it have to hand back anything that these use up.
  for (size_t i = 0; i < 1500; ++i) {
    const Write inject(pair.a, pair.to_b, {.pieces = {region.piece(i, 8)}, .call = Call::Inject});
  }
  region.await();
}

Test(rma, an_endpoint_reaches_its_own_memory) {
  Node node(with_rma());
  const fi_addr_t itself = node.insert(node.name());
  Region region(node, kMiB);
  for (const size_t size : {size_t{0}, kInlineSize, kEagerSize, kMiB}) {
    const Note note("size", size);
    write_and_read(node, itself, {.pieces = {region.piece(0, size)}});
    const Write with_data(node, itself, {.pieces = {region.piece(0, size)}, .data = size});
    expect_remote_write(node, size);
    region.expect();
    with_data.expect_done();
  }
  write_and_read(node, itself, {.pieces = {region.piece(3, 8)}, .call = Call::Inject});
  write_and_read(
      node, itself,
      {.pieces = {region.piece(900, 70), region.piece(0, 30)}, .call = Call::Msg, .cuts = {1, 80}});
  Atomic(node, itself, region.piece(8, 8), fetch_add(5)).expect_done();
  region.expect();
}
