// Segments as a machine with pages of 64 KiB lays them out.
#include <criterion/criterion.h>

#include <cstring>

#include "support/check.hpp"
#include "support/random.hpp"
#include "transport/shm/segment.hpp"
#include "util/shared_file.hpp"

using namespace lazyverbs;
using namespace lazyverbs::shm;

namespace {

constexpr size_t kLargePage = size_t{64} << 10;

}  // namespace

Test(segment, large_pages_keep_80_peers_within_3_mib) {
  size_t ring_bytes = 0;
  size_t share = 0;
  for (int peer = 0; peer < 80; ++peer) {
    const uint32_t size = Segment::affordable_ring_size(ring_bytes, kLargePage);
    ring_bytes += size;
    share += Segment::file_size(size, kLargePage) / 2;
  }
  CHECK_LE(share, size_t{3} << 20);
}

Test(segment, rings_smaller_than_a_page_carry_every_record_both_ways) {
  constexpr uint32_t kRing = Segment::kSmallestRing;
  const Fd file = create_shared_file(Segment::file_size(kRing, kLargePage)).take();
  const Segment ends[] = {Segment::map(file, kRing, Segment::End::Acceptor, kLargePage).take(),
                          Segment::map(file, kRing, Segment::End::Connector, kLargePage).take()};
  RingWriter writers[] = {ends[0].writer(), ends[1].writer()};
  RingReader readers[] = {ends[1].reader(), ends[0].reader()};
  support::Random random(1);
  for (int round = 0; round < 3000; ++round) {
    const size_t size = random.below(random.one_in(2) ? 100 : kMaxPacket + 1);
    for (int way = 0; way < 2; ++way) {
      CHECK(writers[way].fits(size));
      std::memset(writers[way].body(), round + way, size);
      writers[way].publish(writers[way].body(), RecordKind::Packet, size);
    }
    for (int way = 0; way < 2; ++way) {
      CHECK(readers[way].has_record());
      CHECK_EQ(readers[way].peek().packet_size(), size);
      CHECK_EQ(std::ranges::count(readers[way].take(size), static_cast<std::byte>(round + way)),
               size);
      CHECK(!readers[way].has_record());
      CHECK(writers[way].free_up_to(readers[way].position()));
    }
  }
  CHECK_EQ(ends[1].peer_ctl().own_address.load(), reinterpret_cast<uintptr_t>(&ends[0].own_ctl()));
}
