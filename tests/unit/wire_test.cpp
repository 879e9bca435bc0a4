// Packets and handshakes. A change to the bytes spelt out here needs a new wire version.
#include <criterion/criterion.h>

#include <vector>

#include "rdm/packet.hpp"
#include "support/check.hpp"
#include "support/random.hpp"
#include "transport/rc/handshake.hpp"

using namespace lazyverbs;
using namespace support;

namespace {

using Buffer = std::vector<std::byte>;

constexpr uint64_t kTag = 0x1112131415161718;
constexpr uint64_t kData = 0x2122232425262728;
constexpr const char* kOffer =
    "04 07 0000 04030201 1817161514131211 2827262524232221"
    "3837363534333231 4847464544434241 54535251 64636261";
constexpr const char* kHandshake =
    "4c5a5652 05 02 2f1d 1817161514131211 2827262524232221 3231000000000000"
    "4241000000000000 51 61 000000000000";

Buffer from_hex(std::string text) {
  std::erase(text, ' ');
  Buffer bytes(text.size() / 2);
  for (size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] = static_cast<std::byte>(std::stoi(text.substr(2 * i, 2), nullptr, 16));
  }
  return bytes;
}

bool same(Bytes a, Bytes b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }

// Cut or padded with zeros, then damaged. Its size is exact, so a sanitizer sees any overrun.
Buffer mutate(const Buffer& good, Random& random) {
  Buffer bytes(random.below(good.size() + 8));
  std::copy_n(good.begin(), std::min(good.size(), bytes.size()), bytes.begin());
  const uint64_t rarity = uint64_t{1} << random.below(7);
  for (std::byte& byte : bytes) {
    if (random.one_in(rarity))
      byte = static_cast<std::byte>(random.next() >> 56 >> random.below(8));
  }
  return bytes;
}

}  // namespace

Test(packet, is_written_as_specified) {
  const Envelope envelope{kTag, kData, FI_TAGGED | FI_REMOTE_CQ_DATA};
  PackedHeader offer(PacketType::Rts, envelope, 0x01020304, Header::kWantsAck);
  offer.append(RtsBody{0x3132333435363738, {0x4142434445464748, 0x51525354, 0x61626364}});
  CHECK(same(offer.bytes(), from_hex(kOffer)));
  CHECK(same(PackedHeader(PacketType::EagerOnly, {0, kData, FI_MSG}).bytes(),
             from_hex("01 00 0000 00000000 0000000000000000")));
  CHECK(same(PackedHeader(PacketType::EagerFirst, {kTag, 0, FI_TAGGED}, 0x10000).bytes(),
             from_hex("02 01 0000 00000100 1817161514131211")));

  using enum PacketType;
  int number = 0;
  for (const PacketType type :
       {EagerOnly, EagerFirst, EagerMiddle, Rts,         Cts,      RndvFrag, RndvData,
        RndvAck,   Ats,        Ack,         FlowControl, Accessed, Atomic,   Result,
        EagerCma,  Listed,     Held,        RkeyRequest, Rkey,     Write,    Read}) {
    CHECK_EQ(type, ++number);
  }
}

Test(packet, is_read_as_specified) {
  const Buffer bytes = from_hex(kOffer);
  Packet packet = Packet::parse(bytes).value_or(Packet());
  CHECK(packet.header.type == PacketType::Rts && packet.has(Header::kWantsAck));
  CHECK_EQ(packet.header.id, 0x01020304);
  CHECK(packet.envelope().tag == kTag && packet.envelope().data == kData);
  CHECK_EQ(packet.envelope().flags, FI_TAGGED | FI_REMOTE_CQ_DATA);
  RtsBody body;
  CHECK(packet.take(body) && packet.body.empty() && !packet.take(body));
  CHECK(body.size == 0x3132333435363738 && body.first.address == 0x4142434445464748);
  CHECK(body.first.key == 0x51525354 && body.first.size == 0x61626364);

  const Buffer untagged = from_hex("01 00 0000 00000000 1817161514131211 ff");
  packet = Packet::parse(untagged).value_or(Packet());
  CHECK(packet.envelope().tag == 0 && packet.envelope().flags == FI_MSG && packet.body.size() == 1);
}

Test(packet, is_refused_if_cut_or_damaged) {
  const Buffer good = from_hex(kOffer);
  Random random(1);
  int accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    const Buffer bytes = mutate(good, random);
    const auto at = [&](size_t i) { return i < bytes.size() ? static_cast<int>(bytes[i]) : 0; };
    const size_t header = (at(1) & 2) != 0 ? 24 : 16;
    const auto packet = Packet::parse(bytes);
    CHECK_EQ(packet.has_value(), bytes.size() >= header && at(1) < 8 && at(2) + at(3) == 0);
    if (!packet) continue;
    ++accepted;
    CHECK(same(bytes_of(packet->header), Bytes(bytes).first(16)));
    CHECK(same(packet->body, Bytes(bytes).subspan(header)));
  }
  CHECK(accepted > 1000);
}

Test(handshake, is_written_as_specified) {
  using enum Refusal;
  const rc::Handshake sent{.refusal = Crossed,
                           .port = 7471,
                           .incarnation = kTag,
                           .attempt = kData,
                           .session = 0x3132,
                           .proof = 0x4142,
                           .context = 0x51,
                           .peer_context = 0x61};
  CHECK(same(bytes_of(sent), from_hex(kHandshake)));
  int number = 0;
  for (const Refusal refusal : {None, Version, Crossed, Stale, WrongAddress, NoResources, WrongKey,
                                Busy, WrongAdapter, NoContext}) {
    CHECK_EQ(refusal, number++);
  }
}

Test(handshake, needs_six_bytes_of_another_version_and_all_of_ours) {
  const Buffer good = from_hex(kHandshake);
  Random random(1);
  int ours = 0;
  int others = 0;
  for (int round = 0; round < 20000; ++round) {
    const Buffer bytes = mutate(good, random);
    const bool has_prefix = bytes.size() >= 6 && same(Bytes(bytes).first(4), Bytes(good).first(4));
    const bool is_ours = has_prefix && bytes[4] == good[4];
    const size_t needed = is_ours ? good.size() : 6;
    const auto handshake = rc::parse_handshake(bytes);
    CHECK_EQ(handshake.has_value(), has_prefix && bytes.size() >= needed);
    if (!handshake) continue;
    ++(is_ours ? ours : others);
    CHECK(same(bytes_of(*handshake).first(needed), Bytes(bytes).first(needed)));
  }
  CHECK(ours > 100 && others > 100);
}
