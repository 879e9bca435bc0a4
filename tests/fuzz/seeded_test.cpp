// The fuzz targets on seeded inputs, and the floods that are too long for a fuzzer.
#include <criterion/criterion.h>

#include "cm/tcp_msg.hpp"
#include "fuzz/rig.hpp"
#include "fuzz/targets.hpp"
#include "support/check.hpp"
#include "support/random.hpp"
#include "transport/wireup.hpp"
#include "util/settings.hpp"

using namespace lazyverbs;
using support::Random;

namespace {

std::vector<uint8_t> random_bytes(Random& random, size_t size) {
  std::vector<uint8_t> bytes(size);
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random.next());
  return bytes;
}

// Returns how many the worker took before it dropped the connection.
size_t flood(Bytes packet, size_t most) {
  fuzz::Rig rig;
  size_t taken = 0;
  while (taken < most && rig.feed(0, packet)) ++taken;
  CHECK(rig.feed(1, packet));
  return taken;
}

}  // namespace

Test(fuzz, handshakes) {
  Random random(1);
  constexpr uint8_t kStart[] = {'L', 'Z', 'V', 'R', kWireVersion};
  for (int i = 0; i < 20000; ++i) {
    std::vector<uint8_t> bytes = random_bytes(random, random.below(57));
    copy_bytes(bytes.data(), kStart, std::min<size_t>(bytes.size(), random.below(6)));
    // It aborts if the parser is wrong.
    fuzz_handshake(bytes.data(), bytes.size());
  }
}

Test(fuzz, tcp_messages) {
  Random random(1);
  const TcpMsg good{
      .kind = TcpMsg::Kind::Request, .key = 2, .port = 1, .qp = {.qp_number = 2, .mtu = 1}};
  for (int i = 0; i < 5000; ++i) {
    std::vector<uint8_t> bytes(sizeof good);
    copy_bytes(bytes.data(), &good, sizeof good);
    for (int j = 0; j < 3; ++j)
      bytes[random.below(80)] = static_cast<uint8_t>(random.next() >> random.below(64));
    fuzz_tcp(bytes.data(), bytes.size());
  }
}

Test(fuzz, packets) {
  constexpr size_t kPrograms = 1000;
  size_t successes = 0;
  for (uint64_t seed = 0; seed < kPrograms; ++seed) {
    Random random(seed);
    const std::vector<uint8_t> bytes = random_bytes(random, 1000);
    successes += fuzz::run_program(bytes.data(), bytes.size());
  }
  // Otherwise the programs would show only that everything can fail.
  CHECK_LE(kPrograms, successes);
}

Test(fuzz, a_peer_that_ignores_the_throttle_loses_its_connection) {
  constexpr size_t kPerMiB = (size_t{1} << 20U) / kMaxPacketPayload;
  std::vector<std::byte> packet(sizeof(Header) + kMaxPacketPayload);
  packet[0] = static_cast<std::byte>(PacketType::EagerOnly);
  const size_t taken = flood(packet, 200 * kPerMiB);
  CHECK_LE((32 + 64) * kPerMiB, taken);
  CHECK_LE(taken, (32 + 64) * kPerMiB + settings().max_receive_buffers);
}

Test(fuzz, unmatched_rts_packets_count_against_the_limit) {
  constexpr size_t kMost = 1000000;
  PackedHeader rts({.type = PacketType::Rts});
  const size_t taken = flood(rts.append(RtsBody{.size = 1}).bytes(), kMost);
  CHECK_LE(100000, taken);
  CHECK_LE(taken, kMost - 1);
}
