// A node's interfaces and addresses, added while the process runs: each is listed and carries data.
#include <arpa/inet.h>
#include <criterion/criterion.h>

#include <cstring>

#include "faults/support/fork_server.hpp"
#include "faults/support/scratch_devices.hpp"
#include "support/buffer.hpp"
#include "support/files.hpp"
#include "support/log_capture.hpp"
#include "support/ports.hpp"

using namespace faults;

namespace {

constexpr const char* kNear = ScratchDevices::kNear;
constexpr const char* kFar = ScratchDevices::kFar;

void run_ip(const std::string& lines) { run_shell("ip -batch - <<END\n" + lines + "\nEND"); }

// As for the scratch devices' own addresses, these send traffic over the switch although both ends
// are local. All else that a test adds goes with the interfaces.
class Rules {
 public:
  Rules() {
    apply("del");
    apply("add");
  }
  Rules(const Rules&) = delete;
  Rules& operator=(const Rules&) = delete;
  ~Rules() { apply("del"); }

 private:
  static void apply(const std::string& verb) {
    std::string lines;
    for (const char* rule :
         {"10 iif scratch0.7 lookup local", "10 iif scratch1.7 lookup local",
          "30 from 203.0.113.1 lookup 202", "30 from 203.0.113.2 lookup 203",
          "30 from 198.51.100.11 lookup 200", "30 from 198.51.100.12 lookup 201"}) {
      lines += "rule " + verb + " pref " + rule + "\n";
    }
    if (verb == "add") return run_ip(lines);
    run_shell("ip -force -batch - 2>/dev/null <<END || true\n" + lines + "END");
  }
};

// The kernel fills a port's GID table a little after the address has come.
void await_gid(const std::string& device, const std::string& interface, const std::string& host) {
  in6_addr wanted{};
  const std::string text = host.find(':') == std::string::npos ? "::ffff:" + host : host;
  CHECK_EQ(inet_pton(AF_INET6, text.c_str(), &wanted), 1);
  const std::string port = "/sys/class/infiniband/" + device + "/ports/1/";
  wait_until("a GID", [&] {
    for (int index = 0; index < 8; ++index) {
      in6_addr gid{};
      inet_pton(AF_INET6, read_file(port + "gids/" + std::to_string(index)).c_str(), &gid);
      if (IN6_ARE_ADDR_EQUAL(&gid, &wanted) &&
          read_file(port + "gid_attrs/ndevs/" + std::to_string(index)) == interface) {
        return read_file(port + "state").ends_with(": ACTIVE");
      }
    }
    return false;
  });
}

// The addresses that fi_getinfo lists for a device, each with its fabric.
std::string listed(const std::string& device) {
  const Info list = get_info(make_hints());
  std::string text;
  for (const fi_info* entry : list.entries()) {
    if (entry->domain_attr->name != device) continue;
    text += (text.empty() ? "" : ", ") + Address::from(entry->src_addr, entry->src_addrlen).host() +
            " in " + entry->fabric_attr->name;
  }
  return text;
}

uint64_t bytes_received_by(const std::string& interface) {
  return std::stoull(read_file("/sys/class/net/" + interface + "/statistics/rx_bytes"));
}

// A node with an endpoint of any type.
struct End {
  End(const std::string& host, fi_ep_type type) : node({.host = host, .type = type}) {}

  void open_connected(fi_info* entry) {
    CHECK_EQ(fi_endpoint(node.domain.get(), entry, node.endpoint.out(), nullptr), 0);
    CHECK_EQ(fi_ep_bind(node.ep(), node.events.handle().fid(), 0), 0);
    CHECK_EQ(fi_ep_bind(node.ep(), node.tx().handle().fid(), FI_TRANSMIT | FI_RECV), 0);
    CHECK_EQ(fi_enable(node.ep()), 0);
  }

  Event expect_event(fid_t source, uint32_t type) {
    Event taken = node.events.take(source);
    CHECK_EQ(-taken.error, 0);
    CHECK_EQ(taken.type, type);
    return taken;
  }

  FaultNode node;
  fi_addr_t peer = FI_ADDR_UNSPEC;
};

struct Name {
  explicit Name(fid_t object) {
    size_t size = sizeof bytes;
    CHECK_EQ(fi_getname(object, bytes, &size), 0);
  }
  char bytes[FI_NAME_MAX] = {};
};

void join(End& near, End& far) {
  if (near.node.info->ep_attr->type != FI_EP_MSG) {
    near.peer = near.node.insert(Name(far.node.endpoint.fid()).bytes);
    far.peer = far.node.insert(Name(near.node.endpoint.fid()).bytes);
    return;
  }
  Owned<fid_pep> listener;
  far.node.listen(listener, far.node.info.get());
  near.open_connected(near.node.info.get());
  CHECK_EQ(fi_connect(near.node.ep(), Name(listener.fid()).bytes, nullptr, 0), 0);
  const Event request = far.expect_event(listener.fid(), FI_CONNREQ);
  CHECK_EQ(request.info->domain_attr->name, std::string(far.node.info->domain_attr->name));
  far.open_connected(request.info.get());
  CHECK_EQ(fi_accept(far.node.ep(), nullptr, 0), 0);
  for (End* end : {&near, &far}) end->expect_event(end->node.endpoint.fid(), FI_CONNECTED);
}

constexpr size_t kMessageSize = 4000;

void send_one(End& from, End& to) {
  std::string out = pattern(from.node.posted, kMessageSize);
  std::string in(kMessageSize, '\0');
  Owned<fid_mr> source;
  Owned<fid_mr> target;
  from.node.register_memory(source, out.data(), out.size());
  to.node.register_memory(target, in.data(), in.size());
  Ticket receive = nullptr;
  Ticket send = nullptr;
  insist("fi_recv", [&] {
    return to.node.post(receive, [&](void* context) {
      return fi_recv(to.node.ep(), in.data(), in.size(), fi_mr_desc(target.get()), FI_ADDR_UNSPEC,
                     context);
    });
  });
  insist("fi_send", [&] {
    return from.node.post(send, [&](void* context) {
      return fi_send(from.node.ep(), out.data(), out.size(), fi_mr_desc(source.get()), from.peer,
                     context);
    });
  });
  CHECK_EQ(-from.node.await(send).error, 0);
  CHECK_EQ(-to.node.await(receive).error, 0);
  CHECK(in == out);
}

struct Path {
  std::string near_host;
  std::string far_host;
  std::string suffix{};  // Of the interfaces that must carry the data.
};

void expect_traffic(const Path& path,
                    std::initializer_list<fi_ep_type> types = {FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM}) {
  for (const fi_ep_type type : types) {
    const Note note(fi_tostr(&type, FI_TYPE_EP_TYPE) + (" from " + path.near_host));
    End near(path.near_host, type);
    End far(path.far_host, type);
    CHECK_EQ(near.node.info->domain_attr->name, kNear);
    CHECK_EQ(far.node.info->domain_attr->name, kFar);
    join(near, far);
    if (type != FI_EP_DGRAM) {
      CHECK_EQ(near.node.name().host(), path.near_host.substr(0, path.near_host.find('%')));
    }
    const uint64_t near_before = bytes_received_by(kNear + path.suffix);
    const uint64_t far_before = bytes_received_by(kFar + path.suffix);
    send_one(near, far);
    send_one(far, near);
    CHECK_LE(near_before + kMessageSize, bytes_received_by(kNear + path.suffix));
    CHECK_LE(far_before + kMessageSize, bytes_received_by(kFar + path.suffix));
  }
}

void add_vlan() {
  run_ip(R"(link add link scratch0 name scratch0.7 type vlan id 7
            link add link scratch1 name scratch1.7 type vlan id 7
            link set scratch0.7 addrgenmode none
            link set scratch1.7 addrgenmode none
            link set scratch0.7 up
            link set scratch1.7 up)");
}

void use_more_addresses(SharedState& /*shared*/) {
  CHECK_EQ(listed(kNear), "198.51.100.1 in 198.51.100.0/24");
  add_vlan();
  run_ip(R"(address add 198.51.100.11/24 dev scratch0 label scratch0:1
            address add 198.51.100.12/24 dev scratch1
            address add 203.0.113.1/24 dev scratch0.7
            address add 203.0.113.2/24 dev scratch1.7
            route add 203.0.113.0/24 dev scratch0.7 table 202
            route add 203.0.113.0/24 dev scratch1.7 table 203)");
  await_gid(kNear, "scratch0", "198.51.100.11");
  await_gid(kFar, "scratch1", "198.51.100.12");
  await_gid(kNear, "scratch0.7", "203.0.113.1");
  await_gid(kFar, "scratch1.7", "203.0.113.2");
  CHECK_EQ(listed(kNear),
           "198.51.100.1 in 198.51.100.0/24, 198.51.100.11 in 198.51.100.0/24, "
           "203.0.113.1 in 203.0.113.0/24");
  expect_traffic({"198.51.100.11", "198.51.100.12"});
  expect_traffic({"198.51.100.1", "198.51.100.12"}, {FI_EP_RDM});
  expect_traffic({"203.0.113.1", "203.0.113.2", ".7"});
}

void use_link_local_addresses(SharedState& /*shared*/) {
  run_ip(R"(address add fe80::a:1/64 dev scratch0 nodad
            address add fe80::a:2/64 dev scratch1 nodad)");
  await_gid(kNear, "scratch0", "fe80::a:1");
  await_gid(kFar, "scratch1", "fe80::a:2");
  // Only those who ask get one.
  CHECK_EQ(listed(kNear), "198.51.100.1 in 198.51.100.0/24");
  expect_traffic({"fe80::a:1%scratch0", "fe80::a:2%scratch1"});

  // A VLAN has its port's MAC address, and so by default the same link-local one. Only the scope
  // tells them apart.
  add_vlan();
  run_ip(R"(address add fe80::a:1/64 dev scratch0.7 nodad
            address add fe80::a:3/64 dev scratch1.7 nodad)");
  await_gid(kNear, "scratch0.7", "fe80::a:1");
  await_gid(kFar, "scratch1.7", "fe80::a:3");
  expect_traffic({"fe80::a:1%scratch0", "fe80::a:2%scratch1"});
  expect_traffic({"fe80::a:1%scratch0.7", "fe80::a:3%scratch1.7", ".7"});

  // Another device may have the same one, on another link.
  run_ip("address add fe80::a:2/64 dev scratch0.7 nodad");
  await_gid(kNear, "scratch0.7", "fe80::a:2");
  expect_traffic({"fe80::a:1%scratch0", "fe80::a:2%scratch1"});
}

// As when one adapter answers ARP for another.
void arrive_on_another_adapter(SharedState& /*shared*/) {
  run_ip(R"(address add fe80::a:1/64 dev scratch0 nodad
address add fe80::a:2/64 dev scratch0 nodad
address add fe80::a:2/64 dev scratch1 nodad)");
  await_gid(kNear, "scratch0", "fe80::a:2");
  await_gid(kFar, "scratch1", "fe80::a:2");
  capture_log();
  End caller("fe80::a:1%scratch0", FI_EP_RDM);
  End callee("fe80::a:2%scratch0", FI_EP_RDM);
  run_ip("address del fe80::a:2/64 dev scratch0");
  join(caller, callee);
  Ticket send = nullptr;
  CHECK_EQ(caller.node.post(send,
                            [&](void* context) {
                              return fi_send(caller.node.ep(), "", 0, nullptr, caller.peer,
                                             context);
                            }),
           0);
  CHECK_EQ(-caller.node.await(send).error, -FI_ENETUNREACH);
  CHECK(take_log().find("arp_ignore=1 and arp_announce=2") != std::string::npos);
}

// Soft-RoCE makes a device's GUID from the hardware address that its interface has at that moment.
void use_one_guid_twice(SharedState& /*shared*/) {
  ScratchDevices::delete_far_device();
  run_shell(
      "set -e; own=$(cat /sys/class/net/scratch1/address)\n"
      "ip link set scratch1 address $(cat /sys/class/net/scratch0/address)\n"
      "rdma link add scratch1 type rxe netdev scratch1\n"
      "ip link set scratch1 address $own");
  await_gid(kFar, "scratch1", ScratchDevices::kFarHost);
  CHECK_EQ(read_file("/sys/class/infiniband/scratch0/node_guid"),
           read_file("/sys/class/infiniband/scratch1/node_guid"));
  // Not between the two: the kernel takes equal GUIDs and QP numbers for a stale connection.
  for (const char* host : {ScratchDevices::kNearHost, ScratchDevices::kFarHost}) {
    End one(host, FI_EP_RDM);
    End other(host, FI_EP_RDM);
    join(one, other);
    send_one(one, other);
  }
}

void use_new_device(SharedState& /*shared*/) {
  ScratchDevices::delete_far_device();
  // With a connection open, librdmacm has its list of devices too.
  End one(ScratchDevices::kNearHost, FI_EP_RDM);
  End other(ScratchDevices::kNearHost, FI_EP_RDM);
  join(one, other);
  send_one(one, other);
  CHECK_EQ(listed(kFar), "");

  run_shell("rdma link add scratch1 type rxe netdev scratch1");
  await_gid(kFar, "scratch1", ScratchDevices::kFarHost);
  CHECK_EQ(listed(kFar), "198.51.100.2 in 198.51.100.0/24");
  expect_traffic({ScratchDevices::kNearHost, ScratchDevices::kFarHost});
}

// librdmacm keeps a device open until its process ends, so a child does the work.
void on_scratch_devices(void (*body)(SharedState&)) {
  int child_status = 0;
  {
    const ScratchDevices devices;
    const Rules rules;
    ForkServer fork_server;
    child_status = Child(fork_server, body).wait();
  }
  CHECK_EQ(child_status, 0);
}

}  // namespace

Test(interfaces, a_second_address_and_a_vlan) {
  require_ib_transport();
  on_scratch_devices(use_more_addresses);
}
Test(interfaces, link_local_addresses) {
  require_ib_transport();
  on_scratch_devices(use_link_local_addresses);
}
Test(interfaces, a_request_on_another_adapter_is_refused) {
  require_ib_rdmacm();
  on_scratch_devices(arrive_on_another_adapter);
}

Test(interfaces, two_devices_with_one_guid) { on_scratch_devices(use_one_guid_twice); }

Test(interfaces, a_device_added_later) {
  require_ib_transport();
  on_scratch_devices(use_new_device);
}
