// Peers that ignore being throttled, or break off a message.
#include <criterion/criterion.h>

#include "fuzz/rig.hpp"
#include "support/check.hpp"

using namespace lazyverbs;

namespace {

// Returns how many the worker took before it dropped the connection.
size_t flood(fuzz::Rig& rig, size_t peer, Bytes packet) {
  size_t taken = 0;
  while (rig.feed(peer, packet)) CHECK_LE(++taken, 400000);
  return taken;
}

void receive(fuzz::Rig& rig, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    rig.start(fuzz::Rig::Kind::Plain, kMaxPacketPayload, [&](fuzz::Rig::Work& work) {
      return rig.worker().receive({IoVec(work.buffer), {}, work.context, FI_MSG | FI_COMPLETION});
    });
  }
}

std::vector<std::byte> largest_message() {
  std::vector<std::byte> packet(sizeof(Header) + kMaxPacketPayload);
  packet[0] = static_cast<std::byte>(PacketType::EagerOnly);
  return packet;
}

}  // namespace

Test(misbehaving, reconnecting_buys_no_room_for_messages_until_the_old_ones_are_received) {
  const std::vector<std::byte> packet = largest_message();
  fuzz::Rig rig;
  const size_t allowance = flood(rig, 0, packet);
  CHECK_EQ(flood(rig, 0, packet), 0);
  receive(rig, allowance);
  CHECK_EQ(rig.successes(), allowance);
  CHECK_EQ(flood(rig, 0, packet), allowance);
}

Test(misbehaving, reconnecting_buys_no_room_for_rts_packets_either) {
  PackedHeader rts({.type = PacketType::Rts});
  rts.append(RtsBody{.size = 1});
  fuzz::Rig rig;
  CHECK_LE(flood(rig, 0, rts.bytes()) * sizeof(UnexpectedMsg), size_t{105} << 20);
  CHECK_EQ(flood(rig, 0, rts.bytes()), 0);
}

Test(misbehaving, a_flooder_does_not_cost_an_honest_peer_its_connection) {
  const std::vector<std::byte> packet = largest_message();
  fuzz::Rig rig;
  flood(rig, 0, packet);
  // As many as can be on their way when it is throttled.
  for (int i = 0; i < 1024; ++i) CHECK(rig.feed(1, packet));
}

Test(misbehaving, no_message_may_come_between_the_packets_of_another) {
  fuzz::Rig rig;
  receive(rig, 2);
  CHECK(rig.feed(
      0, PackedHeader({.type = PacketType::EagerFirst, .id = 10}).append(uint32_t{0}).bytes()));
  CHECK(!rig.feed(0, PackedHeader({.type = PacketType::EagerOnly}).bytes()));
  CHECK_EQ(rig.successes(), 0);
}
