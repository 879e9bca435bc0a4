// Discovery on made-up sysfs trees of real kinds of node.
#include <arpa/inet.h>
#include <criterion/criterion.h>

#include "api/info/placement.hpp"
#include "support/check.hpp"
#include "unit/made_up_files.hpp"
#include "util/resolver.hpp"
#include "verbs/device.hpp"
#include "verbs/network.hpp"
#include "verbs/wireup_choice.hpp"

using namespace lazyverbs;
using support::Note;

namespace {

struct Spec {
  std::string name;
  unsigned gigabits = 100;
  int numa_node = 0;
  uint64_t guid = 1;
  unsigned port = 1;
  bool iwarp = false;
};

lazyverbs::Address parse(const std::string& host) {
  return resolve(host.c_str(), nullptr, true).at(0);
}

// Processor 0 is on the first socket, and 1 on the second.
class Tree : MadeUpFiles {
 public:
  Tree() {
    node_.sysfs = root();
    put("nodes/online", "0-1");
    put("nodes/node0/cpulist", "0");
    put("nodes/node0/distance", "10 32");
    put("nodes/node1/cpulist", "1");
    put("nodes/node1/distance", "32 10");
  }

  void add_infiniband(const Spec& spec, const std::string& interface, const std::string& host) {
    put(add_port(spec, "InfiniBand", interface) + "/gids/0",
        "fe80:0000:0000:0000:" + guid_text(spec));
    add_ipoib(spec, interface, host, "ff:ff");
  }
  // Only the parent interface is in the adapter's folder.
  void add_ipoib(const Spec& spec, const std::string& interface, const std::string& host,
                 const std::string& key) {
    put("class/net/" + interface + "/address",
        "80:00:02:08:fe:80:00:00:00:00:00:00:" + guid_text(spec));
    put("class/net/" + interface + "/broadcast",
        "00:ff:ff:ff:ff:12:40:1b:" + key + ":00:00:00:00:00:00:ff:ff:ff:ff");
    if (!host.empty()) add_address(interface, host);
  }
  void add_ethernet(const Spec& spec, const std::string& interface) {
    add_port(spec, "Ethernet", interface);
  }
  void add_roce(const Spec& spec, const std::string& interface, const std::string& host,
                unsigned bits = 24) {
    add_ethernet(spec, interface);
    add_address(interface, host, bits);
    add_gid(spec, 3, interface, "::ffff:" + host);
  }
  void add_gid(const Spec& spec, int index, const std::string& interface, const std::string& gid) {
    put(path_of(spec) + "/gids/" + std::to_string(index), gid);
    put(path_of(spec) + "/gid_attrs/ndevs/" + std::to_string(index), interface);
  }
  void add_address(const std::string& interface, const std::string& host, unsigned bits = 24) {
    node_.addresses.push_back({parse(host), bits, interface});
  }
  void take_down(const Spec& spec) const { put(path_of(spec) + "/state", "1: DOWN"); }

  [[nodiscard]] std::vector<lazyverbs::Port> ports(unsigned processor = 0) const {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(processor, &set);
    return list_ports(node_, Locality(set, root() + "/nodes"), chosen);
  }
  // The RDM entries, as "domain=address", with "tcp:" before those of that connector.
  [[nodiscard]] std::string entries(unsigned processor = 0) const {
    std::vector<lazyverbs::Port> all = ports(processor);
    std::erase_if(all, [](const lazyverbs::Port& port) { return port.lacks_roce; });
    std::string text;
    for (const Placement& each : find_placements(all, {}, FI_EP_RDM)) {
      text += (text.empty() ? "" : " ") + each.port->domain_name +
              (each.port->wireup == Wireup::Tcp ? "=tcp:" : "=") + each.source.host_text().c_str();
    }
    return text;
  }
  [[nodiscard]] std::string first(unsigned processor) const {
    return ports(processor).at(0).domain_name;
  }

  void remove_rdma_cm() { node_.has_rdma_cm = false; }

  Settings chosen;

 private:
  static std::string path_of(const Spec& spec) {
    return "class/infiniband/" + spec.name + "/ports/" + std::to_string(spec.port);
  }
  static std::string guid_text(const Spec& spec) {
    char text[32];
    std::snprintf(text, sizeof text, "0000:0000:%04x:%04x", static_cast<unsigned>(spec.guid),
                  spec.guid != 0 ? spec.port : 0);
    return text;
  }
  std::string add_port(const Spec& spec, const char* link_layer, const std::string& interface) {
    if (std::ranges::count(node_.adapters, spec.name, &lazyverbs::Node::Adapter::name) == 0) {
      node_.adapters.push_back(
          {{spec.guid, static_cast<int>(node_.adapters.size())}, spec.name, spec.iwarp});
    }
    const std::string device = "class/infiniband/" + spec.name + "/device";
    put(device + "/numa_node", std::to_string(spec.numa_node));
    put(device + "/net/" + interface + "/dev_port", std::to_string(spec.port - 1));
    put(path_of(spec) + "/state", "4: ACTIVE");
    put(path_of(spec) + "/link_layer", link_layer);
    put(path_of(spec) + "/rate", std::to_string(spec.gigabits) + " Gb/sec (4X)");
    return path_of(spec);
  }

  lazyverbs::Node node_;
};

Spec fast_adapter(unsigned index) {
  return {"mlx5_" + std::to_string(index), 400, index <= 4 ? 0 : 1, index};
}

}  // namespace

Test(discovery, both_sockets_choose_the_eight_fast_adapters_over_the_slow_one) {
  for (const int socket_of_slow : {0, 1}) {
    Tree tree;
    tree.add_roce({"mlx5_0", 25, socket_of_slow, 99}, "eno1", "10.0.0.1");
    for (unsigned i = 1; i <= 8; ++i) {
      tree.add_infiniband(fast_adapter(i), "ib" + std::to_string(i), "10.1.0." + std::to_string(i));
    }
    CHECK_EQ(tree.first(0), "mlx5_1");
    CHECK_EQ(tree.first(1), "mlx5_5");
    const std::vector<lazyverbs::Port> ports = tree.ports(1);
    CHECK_EQ(ports.at(8).domain_name, "mlx5_0");
    CHECK(is_same_kind(ports[0], ports[7]) && !is_same_kind(ports[0], ports[8]));
  }
}

Test(discovery, a_socket_without_a_fast_adapter_still_chooses_it) {
  Tree tree;
  tree.add_roce({"bnxt_re0", 25, 1, 2}, "eno1", "10.0.0.1");
  tree.add_roce({"mlx5_0", 200, 0}, "ens1", "10.1.0.1");
  CHECK_EQ(tree.entries(1), "mlx5_0=10.1.0.1 bnxt_re0=10.0.0.1");
  tree.take_down({"mlx5_0"});
  CHECK_EQ(tree.first(0), "bnxt_re0");
}

Test(discovery, both_sockets_choose_one_subnet_unless_all_are_routed) {
  for (const unsigned bits : {24U, 31U}) {
    const Note note("prefix", bits);
    Tree tree;
    for (unsigned i = 1; i <= 8; ++i) {
      tree.add_roce(fast_adapter(i), "ens" + std::to_string(i), "10." + std::to_string(i) + ".0.1",
                    bits);
    }
    CHECK_EQ(tree.first(0), "mlx5_1");
    CHECK_EQ(tree.first(1), bits == 24 ? "mlx5_1" : "mlx5_5");
  }
}

Test(discovery, a_card_with_both_link_layers_offers_infiniband_first) {
  Tree tree;
  tree.add_roce({.name = "mlx4_0", .port = 1}, "eth0", "10.0.0.1");
  tree.add_infiniband({.name = "mlx4_0", .port = 2}, "ib0", "10.1.0.1");
  CHECK_EQ(tree.entries(), "mlx4_0-p2=10.1.0.1 mlx4_0=10.0.0.1");
}

Test(discovery, an_address_that_no_port_has_means_the_node) {
  Tree tree;
  tree.add_roce({"mlx5_0"}, "ens1", "10.1.0.1");
  tree.add_roce({.name = "mlx5_1", .guid = 2}, "ens2", "10.2.0.1");
  tree.add_address("eno1", "10.0.0.1");
  const auto meaning_of = [&](const char* host) {
    return std::string(tree.ports().front().without_alias(parse(host).with_port(7)).text().c_str());
  };
  for (const char* host : {"10.0.0.1", "127.0.1.1"}) CHECK_EQ(meaning_of(host), "0.0.0.0:7");
  for (const char* host : {"10.1.0.1", "10.2.0.1", "10.0.0.2"})
    CHECK_EQ(meaning_of(host), host + std::string(":7"));
  tree.add_roce({.name = "rxe0", .guid = 3}, "lo", "127.0.0.1");
  CHECK_EQ(meaning_of("127.0.0.1"), "127.0.0.1:7");
}

Test(discovery, p_key_children_belong_to_their_port) {
  Tree tree;
  const Spec one{.name = "mlx5_0", .guid = 1};
  const Spec other{.name = "mlx5_1", .guid = 2};
  tree.add_infiniband(one, "ib0", "");
  tree.add_infiniband(other, "ib1", "");
  tree.add_ipoib(other, "ib1.8012", "10.18.0.1", "80:12");
  CHECK_EQ(tree.entries(), "mlx5_1=10.18.0.1 mlx5_0=tcp:10.18.0.1");
  CHECK(!is_same_kind(tree.ports().at(0), tree.ports().at(1)));
  CHECK_EQ(tree.ports().at(0).addresses.at(0).partition_key, 0x8012);
}

Test(discovery, a_bond_belongs_to_its_active_port) {
  Tree tree;
  const Spec active{.name = "mlx5_1", .guid = 2};
  tree.add_infiniband({"mlx5_0"}, "ib0", "");
  tree.add_infiniband(active, "ib1", "");
  tree.add_ipoib(active, "bond0", "10.1.0.1", "ff:ff");
  const Spec lag{"mlx5_bond_0", 25, 0, 3};
  tree.add_ethernet(lag, "ens1");
  tree.add_address("bond1", "10.0.0.1");
  tree.add_gid(lag, 2, "bond1", "::ffff:10.0.0.1");
  CHECK_EQ(tree.entries(), "mlx5_1=10.1.0.1 mlx5_0=tcp:10.1.0.1 mlx5_bond_0=10.0.0.1");
}

Test(discovery, virtual_functions_without_a_guid_stay_apart) {
  Tree tree;
  tree.add_infiniband({.name = "mlx5_2", .guid = 0}, "ib2", "10.1.0.2");
  tree.add_infiniband({.name = "mlx5_3", .guid = 0}, "ib3", "10.1.0.3");
  CHECK_EQ(tree.entries(), "mlx5_2=10.1.0.2 mlx5_3=10.1.0.3");
  AsyncThread async_thread;
  DeviceTable devices(async_thread);
  CHECK(&devices.device(tree.ports()[0].device) != &devices.device(tree.ports()[1].device));
}

Test(discovery, an_ethernet_address_needs_its_gid) {
  Tree tree;
  tree.add_ethernet({"mlx5_0", 400}, "ens0");
  tree.add_address("ens0", "10.0.0.1");
  tree.add_roce({"mlx5_1"}, "ens1", "10.1.0.1");
  // The table is full, so this one has none.
  tree.add_address("ens1", "10.1.0.2");
  CHECK_EQ(tree.entries(), "mlx5_1=10.1.0.1");
  CHECK(!tree.ports().at(0).lacks_roce && tree.ports().at(1).lacks_roce);
}

Test(discovery, iwarp_needs_none) {
  Tree tree;
  tree.add_ethernet({.name = "cxgb4_0", .iwarp = true}, "ens0");
  tree.add_address("ens0", "10.0.0.1");
  CHECK(!tree.ports().at(0).lacks_roce);
  CHECK_EQ(tree.ports().at(0).addresses.size(), 1);
}

Test(discovery, infiniband_without_ipoib_connects_by_tcp_on_the_first_real_interface) {
  Tree tree;
  tree.add_address("lo", "127.0.0.1", 8);
  tree.add_infiniband({"mlx5_1", 400}, "ib0", "");
  CHECK_EQ(tree.entries(), "mlx5_1=tcp:127.0.0.1");
  tree.add_address("docker0", "172.17.0.1");
  tree.add_address("enp0s20u1", "169.254.3.1");
  tree.add_address("eno0", "fe80::1");
  tree.add_roce({"mlx5_0", 25, 0, 2}, "eno1", "10.0.0.1");
  tree.add_address("eno2", "10.9.0.1");
  CHECK_EQ(tree.entries(), "mlx5_1=tcp:10.0.0.1 mlx5_0=10.0.0.1");
  CHECK_EQ(reason_for_wireup(tree.ports().at(0), tree.chosen), "the port has no IP address");
  const std::vector<lazyverbs::Port> ports = tree.ports();
  const AddressQuery by_address{.sources = {parse("10.0.0.1")}, .destinations = {}};
  CHECK_EQ(find_placements(ports, by_address, FI_EP_RDM).at(0).port->domain_name, "mlx5_0");

  for (const char* typed :
       {"eno2", "ib9, eno2", "en?2", "10.9.0.0/16", "'10.9.0.1'", "eno2,eno1"}) {
    const Note note(typed);
    tree.chosen.interface = typed;
    CHECK_EQ(tree.entries(), "mlx5_1=tcp:10.9.0.1 mlx5_0=10.0.0.1");
  }
  tree.chosen.interface = "eth0";
  CHECK_EQ(tree.entries(), "mlx5_0=10.0.0.1");
  CHECK(obstacle_to_wireup(tree.ports().at(1), tree.chosen)
            .cause.starts_with("FI_LAZYVERBS_INTERFACE=eth0"));
}

Test(discovery, each_port_gets_the_connector_that_it_can_use) {
  Tree tree;
  tree.add_infiniband({"mlx5_0"}, "ib0", "");
  tree.add_roce({.name = "mlx5_1", .guid = 2}, "ens1", "10.1.0.1");
  tree.add_ethernet({.name = "irdma0", .guid = 3, .iwarp = true}, "ens2");
  tree.add_address("ens2", "10.2.0.1");
  CHECK_EQ(tree.entries(), "mlx5_0=tcp:10.1.0.1 mlx5_1=10.1.0.1 irdma0=10.2.0.1");
  CHECK(!is_same_kind(tree.ports().at(1), tree.ports().at(2)));
  tree.chosen.wireup = Wireup::Rdmacm;
  CHECK_EQ(tree.entries(), "mlx5_1=10.1.0.1 irdma0=10.2.0.1");
  tree.chosen.wireup = Wireup::Tcp;
  CHECK_EQ(tree.entries(), "mlx5_0=tcp:10.1.0.1 mlx5_1=tcp:10.1.0.1");
  tree.chosen.wireup.reset();
  tree.remove_rdma_cm();
  CHECK_EQ(tree.entries(), "mlx5_0=tcp:10.1.0.1 mlx5_1=tcp:10.1.0.1");
}

Test(discovery, representors_past_port_255_are_left_out) {
  Tree tree;
  tree.add_roce({"mlx5_0"}, "ens0", "10.0.0.1");
  tree.add_ethernet({.name = "mlx5_0", .port = 257}, "ens0_255");
  CHECK_EQ(tree.ports().size(), 1);
}
