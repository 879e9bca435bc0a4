// A flooder that has lost its connection, and makes another.
#include <criterion/criterion.h>

#include "fuzz/rig.hpp"
#include "support/check.hpp"

using namespace lazyverbs;

namespace {

// Returns how many the engine took before it dropped the connection.
size_t flood(fuzz::Rig& rig, size_t peer, Bytes packet) {
  size_t taken = 0;
  while (rig.feed(peer, packet)) CHECK_LE(++taken, 100000);
  return taken;
}

void receive(fuzz::Rig& rig, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    rig.start(fuzz::Rig::Kind::Plain, kMaxPacketPayload, [&](fuzz::Rig::Work& work) {
      return rig.engine().receive({IoList(work.buffer), {}, work.context, FI_MSG | FI_COMPLETION});
    });
  }
}

}  // namespace

Test(reconnecting, buys_no_room_for_messages_until_the_old_ones_are_received) {
  std::vector<std::byte> packet(sizeof(Header) + kMaxPacketPayload);
  packet[0] = static_cast<std::byte>(PacketType::Message);
  fuzz::Rig rig;
  const size_t allowance = flood(rig, 0, packet);
  size_t held = allowance;
  // Under its own name, and under another. The first packet is what brings the throttle.
  for (const size_t peer : {0U, 0U, 1U}) {
    const size_t taken = flood(rig, peer, packet);
    CHECK_LE(taken, 1);
    held += taken;
  }
  receive(rig, held);
  CHECK_EQ(rig.successes(), held);
  CHECK_EQ(flood(rig, 0, packet), allowance);
}

Test(reconnecting, buys_room_for_offers_only_a_few_times) {
  Preamble offer({.type = PacketType::Offer});
  offer.append(OfferBody{.size = 1});
  fuzz::Rig rig;
  size_t held = 0;
  for (size_t round = 0; round < 8; ++round) held += flood(rig, round % 2, offer.bytes());
  CHECK_LE(held, 4 * 65537 + 4);
  receive(rig, held);
  CHECK_EQ(flood(rig, 0, offer.bytes()), 65537);
}
