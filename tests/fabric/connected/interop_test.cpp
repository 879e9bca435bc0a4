// A lazyverbs FI_EP_MSG endpoint talks to one of libfabric's verbs provider, in another process.
#include <criterion/criterion.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "fabric/connected/endpoints.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"

using namespace connected;

namespace {

constexpr size_t kSize = 10000;
constexpr uint32_t kData = 0x01020304;

// Each direction's connection data is as long as can be, and begins with the sender's key.
std::string introduction(const Region& region) {
  std::string data = pattern(7, kCmDataSize);
  const Remote remote = region.remote();
  std::memcpy(data.data(), &remote, sizeof remote);
  return data;
}

Remote read_introduction(const std::string& data) {
  Remote remote;
  CHECK_LE(kCmDataSize, data.size());
  CHECK(data.substr(sizeof remote).starts_with(pattern(7, kCmDataSize).substr(sizeof remote)));
  std::memcpy(&remote, data.data(), sizeof remote);
  return remote;
}

// What one side has, and does once it is connected. Both sides do the same.
struct Side {
  explicit Side(Node& owner)
      : host(owner), exposed(owner, kSize, kAnyAccess), in(owner, kSize), notice(owner, 8) {
    exposed.write(pattern(1, kSize));
  }

  void post_receives(const Endpoint& endpoint) {
    in.post_receive(endpoint.ep());
    notice.post_receive(endpoint.ep());
  }

  void converse(const Endpoint& endpoint, Remote peer) {
    fid_ep* ep = endpoint.ep();
    Region out(host, kSize);
    CHECK_EQ(fi_read(ep, out.start(), kSize, out.descriptor(), 0, peer.address, peer.key, &out), 0);
    host.tx().expect_done(&out, FI_RMA | FI_READ);
    out.expect(pattern(1, kSize));

    Region word(host, 8);
    CHECK_EQ(fi_fetch_atomic(ep, out.start(), 1, out.descriptor(), word.start(), word.descriptor(),
                             0, peer.address, peer.key, FI_UINT64, FI_SUM, &word),
             0);
    host.tx().expect_done(&word, FI_ATOMIC | FI_READ);
    word.expect(pattern(1, 8));

    out.write(pattern(2, kSize));
    CHECK_EQ(fi_senddata(ep, out.start(), kSize, out.descriptor(), kData, 0, &out), 0);
    out.expect_sent();
    CHECK_EQ(fi_writedata(ep, out.start(), kSize, out.descriptor(), kData + 1, 0, peer.address,
                          peer.key, &out),
             0);
    host.tx().expect_done(&out, FI_RMA | FI_WRITE);

    CHECK_EQ(in.expect_received(pattern(2, kSize), FI_REMOTE_CQ_DATA).data, kData);
    const uint64_t flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA;
    CHECK_EQ(host.tx().expect_done(&notice, flags).data, kData + 1);
    exposed.expect(pattern(2, kSize));
  }

  Node& host;
  Region exposed;
  Region in;
  Region notice;
};

void serve(Channel& other) {
  Node host(for_verbs(FI_EP_MSG, {.port = 1}));
  Listener listener(host);
  Side side(host);
  other.exchange(listener.name());

  const Event unwelcome = listener.next_request();
  CHECK(unwelcome.data.starts_with("knock"));
  CHECK_EQ(listener.reject(unwelcome, pattern(3, kCmDataSize)), 0);

  const Event request = listener.next_request();
  Endpoint server(host, request);
  side.post_receives(server);
  CHECK_EQ(server.accept(introduction(side.exposed)), 0);
  server.expect_connected();
  side.converse(server, read_introduction(request.data));
  other.meet();
  server.expect_shutdown();
  CHECK_EQ(fi_shutdown(server.ep(), 0), 0);
}

void call(Channel& other) {
  Node host(for_verbs());
  Side side(host);
  const Address destination = other.exchange({});

  Endpoint unwelcome(host, destination);
  CHECK_EQ(unwelcome.connect("knock"), 0);
  CHECK(unwelcome.expect_refused().starts_with(pattern(3, kCmDataSize)));

  Endpoint client(host, destination);
  side.post_receives(client);
  CHECK_EQ(client.connect(introduction(side.exposed)), 0);
  side.converse(client, read_introduction(client.expect_connected()));
  other.meet();
  CHECK_EQ(fi_shutdown(client.ep(), 0), 0);
  client.expect_shutdown();
}

void play_over_verbs(void (*role)(Channel&), Channel& parent) {
  set_setting("LAZYVERBS_TEST_PROVIDER", "verbs");
  set_setting("FI_PROVIDER", "verbs");
  unsetenv("FI_VERBS_TX_SIZE");
  // Its registration cache patches libc, which AddressSanitizer has done too.
  set_setting("FI_MR_CACHE_MONITOR", "disabled");
  role(parent);
  // Its leaks are not for LeakSanitizer to charge to us.
  _exit(EXIT_SUCCESS);
}

}  // namespace

Test(interop, a_verbs_client_reaches_our_server) {
  require_ib_transport();
  PeerProcess peer([](Channel& parent) { play_over_verbs(call, parent); });
  serve(peer);
}

Test(interop, our_client_reaches_a_verbs_server) {
  require_ib_transport();
  PeerProcess peer([](Channel& parent) { play_over_verbs(serve, parent); });
  call(peer);
}
