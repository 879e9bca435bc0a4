// FI_EP_DGRAM. Datagrams may be lost, but between two idle ports they are not.
#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <sched.h>

#include <cstring>

#include "fabric/connected/unconnected.hpp"
#include "support/contexts.hpp"
#include "support/files.hpp"
#include "support/kernel_counts.hpp"
#include "support/ports.hpp"
#include "support/user.hpp"

using namespace connected;

namespace {

const NodeOptions kFirst = for_verbs(FI_EP_DGRAM, {.port = 0});
const NodeOptions kSecond = for_verbs(FI_EP_DGRAM, {.port = 1});

// FI_ADDR_IB_UD as the verbs provider lays it out. No public header has it.
struct UdName {
  in6_addr gid;
  uint32_t qp_number;
  uint8_t rest[12];
};

void expect_datagram(Unconnected& sender, fi_addr_t destination, Unconnected& receiver, size_t size,
                     Where where = Where::current()) {
  const Note note(where);
  Region out(sender.host, size);
  Region in(receiver.host, size);
  const std::string bytes = out.fill();
  in.post_receive(receiver.ep());
  out.post_send(sender.ep(), destination);
  in.expect_received(bytes);
  out.expect_sent();
}

bool is_gid_of(const in6_addr& gid, const Port& port) {
  for (const std::string& path :
       find_paths("/sys/class/infiniband/" + port.device + "/ports/*/gids/*")) {
    in6_addr listed{};
    if (inet_pton(AF_INET6, read_file(path).c_str(), &listed) != 1) continue;
    if (IN6_ARE_ADDR_EQUAL(&listed, &gid)) return true;
  }
  return false;
}

}  // namespace

Test(datagrams, endpoints_share_a_receive_context_and_outlast_each_other) {
  if (is_under_irdma_profile()) skip("that device has no shared receive queues");
  SharedReceives shared(kSecond);
  Unconnected sender(kFirst);
  Region first(shared, 100);
  Region second(shared, 100);
  Member members[] = {{shared, {shared.endpoint.fid()}}, {shared, {shared.endpoint.fid()}}};
  CHECK_EQ(fi_recv(members[0].ep(), nullptr, 0, nullptr, 0, nullptr), -FI_EOPBADSTATE);
  first.post_receive(shared.ep());
  second.post_receive(shared.ep());
  for (Member& member : members) {
    UdName name{};
    size_t size = sizeof name;
    CHECK_EQ(fi_getname(member.endpoint.fid(), &name, &size), 0);
    Region out(sender.host, 100);
    const std::string bytes = out.fill();
    out.post_send(sender.ep(), sender.host.insert(&name));
    (&member == members ? first : second).expect_received(bytes);
    out.expect_sent();
    member.endpoint.close();
  }
}

Test(datagrams, an_index_that_is_used_again_leads_to_its_new_endpoint) {
  Unconnected sender(kFirst);
  Unconnected receivers[] = {Unconnected(kSecond), Unconnected(kSecond)};
  for (Unconnected& receiver : receivers) {
    fi_addr_t index = sender.insert(receiver.name());
    CHECK_EQ(index, 0);
    expect_datagram(sender, index, receiver, 100);
    CHECK_EQ(fi_av_remove(sender.host.av.get(), &index, 1, 0), 0);
    CHECK_EQ(fi_inject(sender.ep(), nullptr, 0, index), -FI_EINVAL);
  }
}

Test(datagrams, every_call_delivers_the_bytes_alone) {
  constexpr uint64_t kData = 0xa1b2c3d4;
  Unconnected a(kFirst);
  Unconnected b(kSecond);
  const fi_addr_t to_b = a.insert(b.name());
  expect_datagram(a, to_b, b, 1);
  expect_datagram(b, b.insert(a.name()), a, 200);
  expect_datagram(a, a.insert(a.name()), a, 200);

  Region out(a.host, 100);
  const std::string bytes = out.fill();
  const auto expect_call = [&](const std::string& sent, uint64_t flags, Callback<ssize_t()> call,
                               Where where = Where::current()) {
    const Note note(where);
    Region in(b.host, 150);
    in.post_receive(b.ep());
    CHECK_EQ(retry_while_busy(call), 0);
    const Completion completion = in.expect_received(sent, flags);
    if (flags != 0) CHECK_EQ(completion.data, kData);
  };
  expect_call("", 0, [&] { return fi_inject(a.ep(), nullptr, 0, to_b); });
  expect_call(bytes, 0, [&] { return fi_inject(a.ep(), bytes.data(), bytes.size(), to_b); });
  expect_call(bytes, FI_REMOTE_CQ_DATA,
              [&] { return fi_injectdata(a.ep(), bytes.data(), bytes.size(), kData, to_b); });
  expect_call(bytes, FI_REMOTE_CQ_DATA, [&] {
    return fi_senddata(a.ep(), out.start(), out.size(), out.descriptor(), kData, to_b, &out);
  });
  out.expect_sent();

  Region gathered(a.host, 200, FI_SEND, {33});
  Region scattered(b.host, 200, FI_RECV, {7});
  const std::string pieces = gathered.fill();
  const fi_msg receive = scattered.message();
  CHECK_EQ(fi_recvmsg(b.ep(), &receive, 0), 0);
  const fi_msg send = gathered.message(to_b);
  CHECK_EQ(retry_while_busy([&] { return fi_sendmsg(a.ep(), &send, 0); }), 0);
  scattered.expect_received(pieces);
  gathered.expect_sent();
}

Test(datagrams, the_mtu_fits_and_mistakes_are_refused) {
  Unconnected a(kFirst);
  Unconnected b(kSecond);
  const fi_addr_t to_b = a.insert(b.name());
  const size_t mtu = a.host.info->ep_attr->max_msg_size;
  CHECK(mtu >= 256 && mtu <= 4096 && (mtu & (mtu - 1)) == 0);
  expect_datagram(a, to_b, b, mtu);

  Region whole(a.host, mtu + 1);
  Region cut(a.host, mtu + 1, FI_SEND, {mtu / 2});
  CHECK_EQ(fi_send(a.ep(), whole.start(), mtu + 1, whole.descriptor(), to_b, &whole), -FI_EMSGSIZE);
  CHECK_EQ(fi_sendv(a.ep(), cut.vector(), cut.descriptors(), 2, to_b, &cut), -FI_EMSGSIZE);
  CHECK_EQ(fi_inject(a.ep(), whole.start(), a.host.info->tx_attr->inject_size + 1, to_b),
           -FI_EMSGSIZE);
  CHECK_EQ(fi_inject(a.ep(), "x", 1, to_b + 1), -FI_EINVAL);

  // Nobody reports a datagram to an endpoint that is gone.
  const fi_addr_t to_nobody = a.insert(Unconnected(kSecond).name());
  Region lost(a.host, 8);
  lost.post_send(a.ep(), to_nobody);
  lost.expect_sent();
  expect_datagram(a, to_b, b, mtu);
}

Test(datagrams, an_av_holds_names_and_opens_no_device) {
  constexpr size_t kNames = 50;
  Node host(kFirst);
  Owned<fid_av> av;
  fi_av_attr attributes{};
  attributes.type = FI_AV_TABLE;
  CHECK_EQ(fi_av_open(host.domain.get(), &attributes, av.out(), nullptr), 0);
  UdName names[kNames]{};
  for (uint32_t i = 0; i < kNames; ++i) {
    CHECK_EQ(inet_pton(AF_INET6, ("::ffff:" + test_port(1).ipv4).c_str(), &names[i].gid), 1);
    names[i].qp_number = 100 + i;
  }
  fi_addr_t addresses[kNames];
  CHECK_EQ(fi_av_insert(av.get(), names, kNames, addresses, 0, nullptr), kNames);
  for (size_t i = 0; i < kNames; ++i) {
    CHECK_EQ(addresses[i], i);
    UdName found{};
    size_t length = sizeof found;
    CHECK_EQ(fi_av_lookup(av.get(), i, &found, &length), 0);
    CHECK_EQ(length, sizeof found);
    CHECK_EQ(found.qp_number, names[i].qp_number);
  }
  CHECK_EQ(open_contexts(), 0);
}

Test(datagrams, a_removed_address_is_forgotten_and_closing_frees_everything) {
  ResourceCounter counter;
  {
    Unconnected a(kFirst);
    Unconnected b(kSecond);
    Unconnected c(kFirst);
    UdName name{};
    CHECK_EQ(b.name().size(), sizeof name);
    std::memcpy(&name, b.name().data(), sizeof name);
    CHECK(is_gid_of(name.gid, test_port(1)));
    CHECK(name.qp_number > 1 && name.qp_number < (1U << 24U));

    fi_addr_t to_b = a.insert(b.name());
    expect_datagram(a, to_b, b, 64);
    CHECK_EQ(fi_av_remove(a.host.av.get(), &to_b, 1, 0), 0);
    CHECK_EQ(fi_inject(a.ep(), "x", 1, to_b), -FI_EINVAL);
    // The slot may be used again, but not its address handle.
    expect_datagram(a, a.insert(c.name()), c, 64);
    CHECK_EQ(a.host.av.try_close(), -FI_EBUSY);
    CHECK_EQ(counter.count().qps, 3);
  }
  const Resources left = counter.count();
  CHECK_EQ(left.qps + left.cqs + left.regions + left.pds + left.cm_ids, 0);
}

Test(datagrams, a_service_is_found_by_node_and_port) {
  const std::string& node = test_port(1).ipv4;
  const std::string service = std::to_string(private_port(0));
  const Info served =
      get_info(hints_for(kSecond), {.service = service.c_str(), .flags = FI_SOURCE});
  Unconnected server(kSecond, choose_entry(served, kSecond));

  const Info found =
      get_info(hints_for(kFirst), {.node = node.c_str(), .service = service.c_str()});
  Unconnected client(kFirst, Info(fi_dupinfo(found.get())));
  CHECK(found->dest_addr != nullptr);
  CHECK_EQ(found->dest_addrlen, sizeof(UdName));
  const std::string destination(static_cast<const char*>(found->dest_addr), found->dest_addrlen);
  expect_datagram(client, client.insert(destination), server, 64);

  Unconnected other(kFirst);
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  CHECK_EQ(
      fi_av_insertsvc(other.host.av.get(), node.c_str(), service.c_str(), &address, 0, nullptr), 1);
  expect_datagram(other, address, server, 64);
  Unconnected neighbour(kSecond);
  CHECK_EQ(
      fi_av_insertsvc(neighbour.host.av.get(), "localhost", service.c_str(), &address, 0, nullptr),
      1);
  expect_datagram(neighbour, address, server, 64);
}

Test(datagrams, a_level_that_nothing_could_confirm_is_refused) {
  Unconnected a(kFirst);
  const fi_msg empty{nullptr, nullptr, 0, a.insert(a.name()), nullptr, 0};
  for (const uint64_t level : {FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE, FI_FENCE}) {
    CHECK_EQ(fi_sendmsg(a.ep(), &empty, level), -FI_EBADFLAGS);
    uint64_t flags = FI_TRANSMIT | level;
    CHECK_EQ(fi_control(&a.ep()->fid, FI_SETOPSFLAG, &flags), -FI_EBADFLAGS);
  }
  CHECK_EQ(fi_recvmsg(a.ep(), &empty, FI_TRANSMIT_COMPLETE), 0);
}

// In a network namespace of its own, a process still has the devices but sees no IP address on
// them.
Test(datagrams, a_port_needs_no_ip_address) {
  require_guest_network();
  require_root();
  if (unshare(CLONE_NEWNET) != 0) skip("needs the right to make a network namespace");
  CHECK_EQ(get_info_status(hints_for(for_verbs())), -FI_ENODATA);
  Unconnected a(kFirst);
  Unconnected b(kSecond);
  expect_datagram(a, a.insert(b.name()), b, 200);
  expect_datagram(b, b.insert(a.name()), a, 200);
}
