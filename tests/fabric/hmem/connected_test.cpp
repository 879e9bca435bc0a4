// Device memory on FI_EP_MSG.
#include <criterion/criterion.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "fabric/connected/endpoints.hpp"
#include "fabric/connected/region.hpp"
#include "fabric/hmem/rig.hpp"

namespace {

using namespace support;

connected::Network device_network() {
  require_ib_transport();
  return connected::Network(for_verbs(FI_EP_MSG, hmem::with_device_memory()));
}

}  // namespace

Test(hmem_msg, messages_and_rma_of_every_size_move) {
  using connected::Region;
  connected::Network network = device_network();
  const connected::Connection connection(network);
  fid_ep* const client = connection.client.ep();

  // The smaller ones would go inline, or be copied.
  for (const size_t size : {size_t{4}, size_t{256}, size_t{257}, 300 * kKiB}) {
    const Note note("size", size);
    Region near(network.a, size);
    Region far(network.b, size, connected::kAnyAccess);
    std::string bytes = near.fill();
    far.post_receive(connection.server.ep());
    near.post_send(client);
    far.expect_received(bytes);
    near.expect_sent();

    const auto [address, key] = far.remote();
    Region notice(network.b, 1);
    notice.post_receive(connection.server.ep());
    bytes = near.fill();
    CHECK_EQ(fi_writedata(client, near.start(), size, near.descriptor(), 9, 0, address, key, &near),
             0);
    CHECK_EQ(network.b.tx().take(&notice).data, 9);
    far.expect(bytes);
    network.a.tx().expect_done(&near, FI_RMA | FI_WRITE);

    Region parts(network.a, size, connected::kLocalAccess, {1, 2, 3});
    CHECK_EQ(fi_readv(client, parts.vector(), parts.descriptors(), parts.count(), 0, address, key,
                      &parts),
             0);
    network.a.tx().expect_done(&parts, FI_RMA | FI_READ);
    parts.expect(bytes);
  }
}

Test(hmem_msg, a_message_may_have_parts_in_both_memories) {
  using connected::Region;
  connected::Network network = device_network();
  const connected::Connection connection(network);
  Region on_device(network.a, 20);
  network.a.options.memory = Memory::Host;
  Region on_host(network.a, 10);
  Region in(network.b, 30);
  std::string bytes = on_host.fill();
  bytes += on_device.fill();

  in.post_receive(connection.server.ep());
  const iovec parts[] = {*on_host.vector(), *on_device.vector()};
  void* descs[] = {on_host.descriptor(), on_device.descriptor()};
  CHECK_EQ(fi_sendv(connection.client.ep(), parts, descs, 2, 0, &on_host), 0);
  in.expect_received(bytes);
  on_host.expect_sent();
}

Test(hmem_msg, only_injects_and_operands_need_the_applications_functions) {
  using connected::Region;
  using onesided::bytes_of;
  connected::Network network = device_network();
  const connected::Connection connection(network);
  fid_ep* const client = connection.client.ep();
  Region operand(network.a, 8);
  Region result(network.a, 8);
  Region word(network.b, 8, connected::kAnyAccess);
  const auto [address, key] = word.remote();
  word.write(bytes_of(uint64_t{40}));
  operand.write(bytes_of(uint64_t{2}));

  const auto add = [&, address = address, key = key](const void* term, void* desc) {
    return fi_fetch_atomic(client, term, 1, desc, result.start(), result.descriptor(), 0, address,
                           key, FI_UINT64, FI_SUM, &result);
  };
  const uint64_t one = 1;
  CHECK_EQ(add(&one, nullptr), 0);
  network.a.tx().expect_done(&result, FI_ATOMIC | FI_READ);
  result.expect(bytes_of(uint64_t{40}));

  const fi_msg message = operand.message();
  CHECK_EQ(add(operand.start(), operand.descriptor()), -FI_EOPNOTSUPP);
  CHECK_EQ(fi_sendmsg(client, &message, FI_INJECT), -FI_EOPNOTSUPP);

  set_overrides(network.a.its_domain());
  CHECK_EQ(add(operand.start(), operand.descriptor()), 0);
  network.a.tx().expect_done(&result, FI_ATOMIC | FI_READ);
  word.expect(bytes_of(uint64_t{43}));
  word.post_receive(connection.server.ep());
  CHECK_EQ(fi_sendmsg(client, &message, FI_INJECT), 0);
  operand.fill();
  word.expect_received(bytes_of(uint64_t{2}));
  operand.expect_sent();
}
