// The packets of a resumable session, from a peer that breaks their rules.
#include <criterion/criterion.h>

#include "faults/support/audit.hpp"
#include "faults/support/raw_peer.hpp"
#include "support/log_capture.hpp"
#include "support/ports.hpp"

using namespace faults;

namespace {

struct RawSessionMsg {
  enum Type : uint8_t { Hello = 0x80, KeyRequest, Key, Fence, Fenced, Write, Read, Data, Served };

  uint8_t type = Hello;
  uint8_t rail = 0;
  uint8_t askers_rail = 0;
  uint8_t is_done = 0;
  uint32_t key = 0;
  uint64_t address = 0;
  uint64_t size = 0;
  uint32_t value = 0;
  uint32_t zero = 0;
};

// One rail, which has an address.
std::string raw_hello(uint32_t packets = 0) {
  return pack(RawSessionMsg{.value = packets}) + std::string(16, '\1') + "\x80\x01";
}

std::unique_ptr<RawConnection> open_raw_session(const RawPeer& peer, const FaultNode& node,
                                                uint64_t attempt) {
  Handshake request = peer.handshake(attempt);
  request.flags = 1;
  auto connection = std::make_unique<RawConnection>(node.name(), pack(request));
  CHECK(connection->is_accepted());
  CHECK_EQ(unpack<Handshake>(connection->reply()).flags, 1);
  CHECK_EQ(connection->send(""), IBV_WC_SUCCESS);
  CHECK_EQ(unpack<RawSessionMsg>(connection->receive()).type, RawSessionMsg::Hello);
  return connection;
}

void ask_for_two_rails() {
  require_ib_rdmacm();
  if (active_ports().size() < 2) skip("needs two devices");
  set_setting("FI_LAZYVERBS_RAILS", "2");
}

}  // namespace

Test(raw_session, a_malformed_packet_ends_the_session) {
  using enum RawSessionMsg::Type;
  ask_for_two_rails();
  const std::string message = pack(wire::Header{.type = wire::Type::EagerOnly});
  const std::vector<std::vector<std::string>> offences{
      {message},
      {pack(RawSessionMsg{.type = KeyRequest, .rail = 1})},
      {pack(RawSessionMsg{})},
      {raw_hello() + "x"},
      {raw_hello() + std::string(size_t{18} * 8, '\1')},
      {raw_hello(1)},
      {raw_hello(), raw_hello()},
      {raw_hello(), raw_hello().substr(0, 20)},
      {raw_hello(), pack(RawSessionMsg{.type = 0xff})},
      {raw_hello(), pack(RawSessionMsg{.type = KeyRequest, .rail = 2})},
      {raw_hello(), pack(RawSessionMsg{.type = Key, .rail = 1})},
      {raw_hello(), pack(RawSessionMsg{.type = Fenced, .rail = 200})},
      {raw_hello(), pack(RawSessionMsg{.type = Write, .size = 1}) + "more"},
      {raw_hello(), pack(RawSessionMsg{.type = Data}) + "unasked"},
      {raw_hello(), pack(RawSessionMsg{.type = Served})},
  };
  const Audit audit;
  capture_log();
  {
    const FaultNode node;
    const RawPeer peer;
    uint64_t attempt = 0;
    for (const std::vector<std::string>& packets : offences) {
      const Note note("offence", ++attempt);
      const auto connection = open_raw_session(peer, node, attempt);
      for (const std::string& packet : packets) connection->send(packet);
      wait_until("the disconnect", [&] { return connection->is_disconnected(); });
      CHECK(take_log().find("malformed") != std::string::npos);
    }
    Handshake stray = peer.handshake(++attempt);
    for (const int rails : {0x20, 0x08}) {
      stray.rails = static_cast<uint8_t>(rails);
      CHECK_EQ(unpack<Handshake>(RawConnection(node.name(), pack(stray)).reply()).refusal,
               Refusal::WrongAddress);
    }
  }
  audit.expect_nothing_held();
}

Test(raw_session, a_peer_reaches_no_more_through_another_rail_than_through_the_first) {
  using enum RawSessionMsg::Type;
  ask_for_two_rails();
  const FaultNode node;
  const RawPeer peer;
  const auto connection = open_raw_session(peer, node, 1);
  connection->send(raw_hello());
  std::string memory(64, 'x');
  Owned<fid_mr> region;
  CHECK_EQ(fi_mr_reg(node.domain.get(), memory.data(), 32, FI_REMOTE_READ, 0, 0, 0, region.out(),
                     nullptr),
           0);
  const uint64_t key = fi_mr_key(region.get());
  const auto ask = [&](uint8_t type, uint64_t offset, uint64_t size,
                       const std::string& bytes = "") {
    connection->send(pack(RawSessionMsg{.type = type,
                                        .rail = 1,
                                        .key = static_cast<uint32_t>(key),
                                        .address = reinterpret_cast<uintptr_t>(memory.data()) +
                                                   (key >> 32U << 48U) + offset,
                                        .size = size}) +
                     bytes);
    return connection->receive();
  };
  const auto is_granted = [](const std::string& answer) {
    const auto msg = unpack<RawSessionMsg>(answer);
    return msg.type == Data || msg.is_done != 0;
  };

  CHECK_EQ(ask(Read, 28, 4).substr(sizeof(RawSessionMsg)), "xxxx");
  CHECK(is_granted(connection->receive()));
  CHECK(is_granted(ask(KeyRequest, 0, 32)));
  for (const uint8_t type : {KeyRequest, Read}) {
    CHECK(!is_granted(ask(type, 29, 4)));
    CHECK(!is_granted(ask(type, UINT64_MAX, 4)));
    CHECK(!is_granted(ask(type, 1, UINT64_MAX)));
  }
  CHECK(!is_granted(ask(Write, 0, 4, "oooo")));
  CHECK_EQ(memory, std::string(64, 'x'));
  region.close();
  CHECK(!is_granted(ask(Read, 0, 4)));
  CHECK(!is_granted(ask(KeyRequest, 0, 4)));
}
