// A peer that breaks the protocol loses its own connection, and reaches only what it was granted.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include <utility>

#include "faults/support/audit.hpp"
#include "faults/support/raw_peer.hpp"
#include "faults/support/round_trip.hpp"
#include "support/log_capture.hpp"
#include "support/ports.hpp"

using namespace faults;
using wire::Header;
using wire::Type;

namespace {

Ticket post_send(FaultNode& node, const RawPeer& peer, const char* bytes, size_t size) {
  const Address name = peer.name();
  const fi_addr_t index = node.insert(&name);
  const auto send = [&](void* context) {
    return fi_tsend(node.ep(), bytes, size, nullptr, index, 0, context);
  };
  Ticket ticket = nullptr;
  insist("fi_tsend", [&] { return node.post(ticket, send); });
  return ticket;
}

void expect_heard(FaultNode& node, RawConnection& connection) {
  constexpr uint64_t kTag = 9;
  char bytes[8] = "";
  Ticket ticket = nullptr;
  const auto receive = [&](void* context) {
    return fi_trecv(node.ep(), bytes, sizeof bytes, nullptr, FI_ADDR_UNSPEC, kTag, 0, context);
  };
  CHECK_EQ(node.post(ticket, receive), 0);
  const Header header{.type = Type::EagerOnly, .flags = wire::kTagged, .value = kTag};
  CHECK_EQ(connection.send(pack(header) + "hello"), IBV_WC_SUCCESS);
  CHECK_EQ(-node.await(ticket).error, 0);
  CHECK_EQ(bytes, "hello");
}

void expect_refused(const FaultNode& node, const Handshake& request, Refusal why) {
  const RawConnection connection(node.name(), pack(request));
  CHECK(!connection.is_accepted());
  CHECK_EQ(unpack<Handshake>(connection.reply()).refusal, why);
}

struct Offence {
  const char* name;
  std::vector<std::string> packets;
};

std::vector<Offence> offences() {
  const std::string start = pack(Header{.type = Type::EagerFirst, .id = 10}) + "half";
  constexpr uint32_t kFetchSumOfOneWord = 1U | FI_SUM << 8U | FI_UINT64 << 16U | 1U << 24U;
  const Header atomic{.type = Type::Atomic, .id = kFetchSumOfOneWord};
  std::vector<Offence> all = {
      {"a short header", {"\x01\x01"}},
      {"an unknown signal", {"\x7f"}},
      {"no type", {pack(Header{})}},
      {"an unknown type", {pack(Header{.type = Type{200}})}},
      {"an unknown flag", {pack(Header{.type = Type::EagerOnly, .flags = 0x80})}},
      {"a field that is not zero", {pack(Header{.type = Type::EagerOnly, .zero = 1})}},
      {"missing CQ data", {pack(Header{.type = Type::EagerOnly, .flags = wire::kHasData})}},
      {"an oversized packet", {pack(Header{.type = Type::EagerOnly}) + std::string(9000, 'x')}},
      {"a huge Start", {pack(Header{.type = Type::EagerFirst, .id = UINT32_MAX})}},
      {"a Start below its body", {pack(Header{.type = Type::EagerFirst, .id = 1}) + "more"}},
      {"a Start in a message", {start, start}},
      {"More past the end",
       {start, pack(Header{.type = Type::EagerMiddle}) + "far too many bytes"}},
      {"a short Listed", {pack(Header{.type = Type::Listed}, uint64_t{1})}},
      {"a short Offer", {pack(Header{.type = Type::Rts}, uint64_t{1})}},
      {"a grant beyond its Offer",
       {pack(Header{.type = Type::Rts}, uint64_t{1}, wire::RndvFrag{.size = 2})}},
      {"an unknown atomic", {pack(Header{.type = Type::Atomic, .id = 0xffff})}},
      {"a huge atomic", {pack(atomic, uint64_t{0}, uint64_t{1} << 61U, uint64_t{0})}},
      {"an atomic without operands", {pack(atomic, uint64_t{0}, uint64_t{1}, uint64_t{0})}}};
  for (const Type type : {Type::EagerMiddle, Type::Cts, Type::RndvFrag, Type::RndvData,
                          Type::RndvAck, Type::Ats, Type::Ack, Type::Result, Type::Held}) {
    all.push_back(
        {"an answer to nothing", {pack(Header{.type = type, .id = 1}, wire::RndvFrag{})}});
  }
  return all;
}

// A message in the middle of a page's worth of other bytes, offered to a raw peer.
class RtsMessage {
 public:
  explicit RtsMessage(FaultNode& node)
      : connection(peer_.connect(node)),
        node_(node),
        send_(post_send(node, peer_, &memory_[kMargin], kRendezvous.size)) {
    const std::string offer = connection->receive();
    CHECK_EQ(unpack<Header>(offer).type, Type::Rts);
    id_ = unpack<Header>(offer).id;
    grant = unpack<wire::RndvFrag>(offer, sizeof(Header) + sizeof(uint64_t));
    CHECK_EQ(grant.size, kRendezvous.size);
    std::string bytes;
    CHECK_EQ(connection->read(grant, bytes), IBV_WC_SUCCESS);
    CHECK(bytes == memory_.substr(kMargin, kRendezvous.size));
  }
  ~RtsMessage() {
    connection.reset();
    if (send_ != nullptr) CHECK(node_.await(send_).error != 0);
    CHECK(memory_ == pattern(1, memory_.size()));
  }

  void finish() {
    CHECK_EQ(connection->send(pack(Header{.type = Type::Ats, .id = id_})), IBV_WC_SUCCESS);
    CHECK_EQ(-node_.await(std::exchange(send_, nullptr)).error, 0);
  }

  void expect_unreadable(uint64_t address, uint32_t size) {
    std::string bytes;
    CHECK_EQ(connection->read({address, grant.key, size}, bytes), IBV_WC_REM_ACCESS_ERR);
  }

 private:
  static constexpr size_t kMargin = 100;
  std::string memory_ = pattern(1, kRendezvous.size + (2 * kMargin));
  RawPeer peer_;

 public:
  std::unique_ptr<RawConnection> connection;
  wire::RndvFrag grant;

 private:
  FaultNode& node_;
  Ticket send_;
  uint32_t id_ = 0;
};

}  // namespace

Test(raw_peer, malformed_requests_are_refused) {
  require_ib_rdmacm();
  FaultNode node;
  const RawPeer peer;
  for (const char* request : {"", "LZV", "LZVD\x01", "GET / HTTP/1.0"}) {
    const Note note(request);
    CHECK(!RawConnection(node.name(), request).is_accepted());
  }
  Handshake handshake = peer.handshake();
  handshake.version = 2;
  expect_refused(node, handshake, Refusal::Version);
  handshake = peer.handshake(0);
  handshake.incarnation = 0;
  CHECK(!RawConnection(node.name(), pack(handshake)).is_accepted());
  // It has left nothing behind that keeps us from calling that peer.
  Ticket send = post_send(node, peer, "", 0);
  {
    const RawConnection answered(peer, pack(peer.handshake(0)));
    CHECK_EQ(-node.await(send).error, 0);
  }

  // The listener is on the wildcard address, and so hears this too.
  Address elsewhere = peer.name();
  elsewhere.v4.sin_port = node.name().v4.sin_port;
  if (host_of(0) != host_of(1)) {
    const RawConnection astray(elsewhere, pack(peer.handshake()));
    CHECK_EQ(unpack<Handshake>(astray.reply()).refusal, Refusal::WrongAddress);
  }
  expect_heard(node, *peer.connect(node));
}

Test(raw_peer, a_malformed_acceptance_fails_the_send) {
  require_ib_rdmacm();
  FaultNode node;
  const RawPeer peer;
  for (const std::string& answer : {std::string("hello"), pack(Handshake{.version = 4})}) {
    Ticket send = post_send(node, peer, "", 0);
    const RawConnection connection(peer, answer);
    CHECK_EQ(-node.await(send).error, -FI_ECONNREFUSED);
  }
}

Test(raw_peer, a_delayed_crossed_request_leaves_the_connection_alone) {
  require_ib_rdmacm();
  FaultNode node;
  const RawPeer peer;
  // The peer answers while its own request, the seventh, is still on its way.
  Ticket send = post_send(node, peer, "", 0);
  RawConnection connection(peer, pack(peer.handshake(7)));
  CHECK_EQ(-node.await(send).error, 0);
  for (const uint64_t delayed : {7U, 6U}) {
    expect_refused(node, peer.handshake(delayed), Refusal::Stale);
    expect_heard(node, connection);
    CHECK(!connection.is_disconnected());
  }
  // A later one means that the peer has given the connection up.
  expect_heard(node, *peer.connect(node, 8));
  wait_until("the old connection to end", [&] { return connection.is_disconnected(); });
}

Test(raw_peer, a_malformed_packet_costs_only_its_connection) {
  require_ib_rdmacm();
  const Audit audit;
  capture_log();
  {
    FaultNode node;
    const Echo bystander;
    const Target steady(node, bystander.contact());
    const RawPeer peer;
    const std::vector<Offence> all = offences();
    const std::vector<uint64_t> chosen = choose(all.size(), 8);
    expect_success(steady, kEager);
    for (const uint64_t nth : chosen) {
      const Offence& offence = all[nth - 1];
      const Note note(offence.name);
      const std::unique_ptr<RawConnection> connection = peer.connect(node, nth);
      expect_heard(node, *connection);
      take_log();
      // The device's verdict may come before or after the disconnection.
      for (const std::string& packet : offence.packets) connection->send(packet);
      wait_until("the disconnection", [&] { return connection->is_disconnected(); });
      expect_success(steady, kEager);
      const std::string log = take_log();
      CHECK(offence.packets.back().size() > 8320 || log.find("malformed") != std::string::npos);
      CHECK(log.find(":" + std::to_string(steady.contact.name.port()) + " ") == std::string::npos);
    }
    report_count("malformed packets", chosen.size());
  }
  audit.expect_nothing_held();
}

// A refused access ends the connection, so each gets a message of its own.
Test(raw_peer, a_fragment_reaches_only_its_bytes) {
  require_ib_rdmacm();
  FaultNode node;
  {
    RtsMessage message(node);
    message.expect_unreadable(message.grant.address - 1, 1);
  }
  {
    RtsMessage message(node);
    message.expect_unreadable(message.grant.address + message.grant.size, 1);
  }
  RtsMessage message(node);
  const wire::RndvFrag word{message.grant.address + 8, message.grant.key, 8};
  CHECK_EQ(message.connection->write(word), IBV_WC_REM_ACCESS_ERR);
}

// A disconnect could overtake the refusal, and have the write flushed without its cause.
Test(raw_peer, a_target_that_refuses_lets_the_initiator_disconnect_first) {
  require_ib_rdmacm();
  FaultNode node;
  const RawPeer peer;
  const std::unique_ptr<RawConnection> connection = peer.connect(node);
  expect_heard(node, *connection);
  const double start = seconds_now();
  CHECK_EQ(connection->write({.address = 8, .key = 0x550000, .size = 8}), IBV_WC_REM_ACCESS_ERR);
  wait_until("the disconnection", [&] { return connection->is_disconnected(); });
  CHECK(seconds_now() - start > kLeastWaitForRefusedPeer);
}

Test(raw_peer, a_fragment_ends_at_ats_without_the_cache) {
  require_ib_rdmacm();
  set_setting("FI_LAZYVERBS_MR_CACHE", "0");
  FaultNode node;
  RtsMessage message(node);
  message.finish();
  message.expect_unreadable(message.grant.address, 1);
}

Test(raw_peer, a_cached_fragment_ends_by_itself) {
  require_ib_rdmacm();
  FaultNode node;
  RtsMessage message(node);
  message.finish();
  const wire::RndvFrag byte{message.grant.address, message.grant.key, 1};
  ibv_wc_status status = IBV_WC_SUCCESS;
  wait_until("the grant to end", [&] {
    std::string bytes;
    status = message.connection->read(byte, bytes);
    return status != IBV_WC_SUCCESS;
  });
  CHECK_EQ(status, IBV_WC_REM_ACCESS_ERR);
}

// The disconnect that says so too is sent only once.
Test(raw_peer, a_close_is_announced_on_the_connection_itself) {
  require_ib_rdmacm();
  const std::string closed = "\x02";
  FaultNode node;
  const RawPeer peer;
  const std::unique_ptr<RawConnection> first = peer.connect(node, 1);
  capture_log();
  first->send(closed);
  wait_until("the disconnection", [&] { return first->is_disconnected(); });
  CHECK(take_log().find("malformed") == std::string::npos);

  const std::unique_ptr<RawConnection> second = peer.connect(node, 2);
  expect_heard(node, *second);
  node.endpoint.close();
  CHECK_EQ(second->receive(), closed);
}

Test(raw_peer, a_fin_is_answered_and_the_session_can_be_taken_up_again) {
  require_ib_rdmacm();
  const std::string fin = "\x01";
  FaultNode node;
  const RawPeer peer;
  const auto session_for = [&](uint64_t attempt, uint64_t kept) {
    Handshake request = peer.handshake(attempt);
    request.session = kept;
    RawConnection connection(node.name(), pack(request));
    CHECK(connection.is_accepted());
    CHECK_EQ(connection.send(""), IBV_WC_SUCCESS);
    expect_heard(node, connection);
    CHECK_EQ(connection.send(fin), IBV_WC_SUCCESS);
    CHECK_EQ(connection.receive(), fin);
    wait_until("the disconnection", [&] { return connection.is_disconnected(); });
    return unpack<Handshake>(connection.reply()).session;
  };
  const uint64_t session = session_for(1, 0);
  CHECK(session != 0);
  CHECK_EQ(session_for(2, session), session);
  const uint64_t other = session_for(3, session + 2);
  CHECK(other != session && other != session + 2);
}
