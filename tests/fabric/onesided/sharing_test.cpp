// Several endpoints on one AV or CQ, and several domains under one fabric.
#include <criterion/criterion.h>

#include "fabric/onesided/support/atomic.hpp"
#include "fabric/onesided/support/rma.hpp"

using namespace onesided;

namespace {

void use_every_interface(Node& from, fi_addr_t destination, Node& to, fi_addr_t source,
                         Region& region) {
  for (const size_t size : kSizeOfEachProtocol) {
    const Note note("size", size);
    const Receive receive(to, {.size = size, .tag = 1, .source = source});
    CHECK_EQ(receive.expect(Send(from, destination, {.size = size, .tag = 1})).source, source);
    Write(from, destination, region.piece(0, size)).expect_done();
    region.await();
    Read(from, destination, region.piece(0, size)).expect_done();
  }
  Atomic(from, destination, region.piece(0, 8), fetch_add(1)).expect_done();
  region.expect();
}

}  // namespace

Test(sharing, endpoints_share_an_av_a_cq_and_their_domains_regions) {
  for (const Sharing sharing : {Sharing::Av, Sharing::Queues}) {
    const Note note(sharing == Sharing::Av ? "sharing the AV" : "sharing the AV and the CQ");
    Node host(with_rma());
    Node peer(with_rma({.port = 1}));
    // One address is there before the second endpoint, and two come after it.
    const fi_addr_t to_peer = host.insert(peer.name());
    Node guest(with_rma({.sharing = sharing, .owner = &host}));
    const fi_addr_t to_guest = host.insert(guest.name());
    const fi_addr_t to_host = guest.insert(host.name());
    Region here(host, kRendezvousSize);
    Region there(peer, kRendezvousSize);

    // A receive belongs to its endpoint, whatever else is shared.
    const Receive idle(host, {.size = kRendezvousSize, .tag = 1});
    const fi_addr_t peer_to_guest = peer.insert(guest.name());
    use_every_interface(peer, peer_to_guest, guest, to_peer, here);
    use_every_interface(guest, to_peer, peer, peer_to_guest, there);
    use_every_interface(host, to_guest, guest, to_host, here);
    idle.cancel();
    const fi_addr_t peer_to_host = peer.insert(host.name());
    use_every_interface(peer, peer_to_host, host, to_peer, here);

    // Closing one leaves the other, and the completions that it has not read, in working order.
    const Receive receive(guest, {.size = 8});
    guest.set_polling(Polling::ProgressOnly);
    const Send send(peer, peer_to_guest, {.size = 8});
    const std::string bytes = pattern(send.message().seed, 8);
    wait_until("the bytes", [&] { return receive.buffer().holds(bytes); });
    host.endpoint.close();
    CHECK_EQ(host.av.try_close(), -FI_EBUSY);
    CHECK_EQ(guest.rx().handle().try_close(), -FI_EBUSY);
    guest.set_polling(Polling::Read);
    receive.expect(send);
    use_every_interface(peer, peer_to_guest, guest, to_peer, here);
  }
}

// MPICH 4 opens every device's domain under the first one's fabric.
Test(sharing, domains_under_one_fabric_keep_their_keys_apart) {
  Node first(with_rma());
  Node twin(with_rma({.sharing = Sharing::Fabric, .owner = &first}));
  Node second(with_rma({.port = 1, .sharing = Sharing::Fabric, .owner = &first}));
  Region in_first(first, kRendezvousSize);
  Region in_twin(twin, kRendezvousSize);
  Region in_second(second, kRendezvousSize);
  const fi_addr_t to_first = second.insert(first.name());
  const fi_addr_t to_twin = second.insert(twin.name());
  const fi_addr_t to_second = twin.insert(second.name());
  use_every_interface(second, to_first, first, first.insert(second.name()), in_first);
  use_every_interface(twin, to_second, second, to_twin, in_second);

  // The two are on one device, which knows the key.
  const Piece foreign{in_first.piece(0, 8).remote};
  CHECK_EQ(Write(second, to_twin, foreign).await(), FI_EACCES);
  CHECK_EQ(Read(second, to_twin, foreign).await(), FI_EACCES);
  CHECK_EQ(Atomic(second, to_twin, foreign, fetch_add(1)).await(), FI_EACCES);
  in_first.expect();

  // A region alone keeps its domain open, and the other domains keep the fabric.
  first.endpoint.close();
  first.tx().handle().close();
  first.av.close();
  CHECK_EQ(first.domain.try_close(), -FI_EBUSY);
  in_first.close();
  first.domain.close();
  CHECK_EQ(first.fabric.try_close(), -FI_EBUSY);
  use_every_interface(second, to_twin, twin, to_second, in_twin);
}
