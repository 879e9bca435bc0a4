// What rails decide without a device: which ports, which paths, what names say, and which slices.
#include <criterion/criterion.h>

#include <numeric>

#include "support/check.hpp"
#include "support/random.hpp"
#include "transport/rc/paths.hpp"
#include "transport/rc/slice_queue.hpp"
#include "util/name_hint.hpp"
#include "util/resolver.hpp"
#include "verbs/rail_choice.hpp"

using namespace lazyverbs;
using namespace std::chrono_literals;
using rc::Path;
using rc::Paths;

namespace {

lazyverbs::Address host_at(const char* host) { return resolve(host, "7000", true).at(0); }

Paths::Addresses rails_at(std::initializer_list<const char*> hosts) {
  Paths::Addresses all{};
  size_t rail = 0;
  for (const char* host : hosts) all[rail++] = rc::RailAddress::of(host_at(host), 96 + 24);
  return all;
}

std::string text_of(Path path) {
  return std::to_string(path.local) + std::to_string(path.remote) + " ";
}

std::string text_of(const Paths::Disjoint& paths) {
  std::string text;
  for (const Path path : paths.all()) text += text_of(path);
  return text;
}

lazyverbs::Port port_on_card(const char* name, uint8_t bus, int numa_node, size_t gigabits = 400) {
  lazyverbs::Port port;
  port.device_name = port.domain_name = name;
  port.device.guid = std::hash<std::string>()(name);
  port.active = true;
  port.bits_per_second = gigabits;
  port.pci = fi_pci_attr{0, bus, 0, 0};
  port.numa_node = numa_node;
  port.rdm_addresses = port.addresses = {{host_at("10.0.0.1"), 24, name}};
  return port;
}

// The names of the further rails, and then the complaints.
std::string rails_for(const std::vector<lazyverbs::Port>& ports, size_t own,
                      const Settings& chosen) {
  const RailChoice choice = choose_rails(ports[own], AF_INET, ports, chosen);
  std::string text;
  for (const lazyverbs::Port& port : choice.ports) text += port.domain_name + " ";
  for (const std::string& complaint : choice.complaints) text += "| " + complaint;
  return text;
}

// Lanes of these rates move one transfer after another. Gives how many times as fast as a lane of
// rate 1 they move the last.
double simulate_striping(const std::vector<double>& rates, size_t size) {
  constexpr double kBytesPerSecond = 1e10;
  std::vector<rc::SliceQueue> lanes(rates.size());
  std::vector<Clock::time_point> started(rates.size());
  Clock::time_point now{1s};
  Clock::time_point begun;
  const auto end_of = [&](size_t i) {
    const std::chrono::duration<double> time(static_cast<double>(lanes[i].front().size) / rates[i] /
                                             kBytesPerSecond);
    return started[i] + std::chrono::duration_cast<Clock::duration>(time);
  };
  for (int transfer = 0; transfer < 3; ++transfer) {
    begun = now;
    for (size_t backlog = size, left = size; left != 0;) {
      std::optional<size_t> first;
      for (size_t i = 0; i < lanes.size(); ++i) {
        for (size_t slice = 1; backlog != 0 && slice != 0 && !lanes[i].full(); backlog -= slice) {
          std::vector<rc::LaneLoad> loads(lanes.size());
          std::ranges::transform(lanes, loads.begin(),
                                 [&](const auto& lane) { return lane.load(now); });
          slice = std::min(rc::next_slice(loads, i, backlog), backlog);
          if (lanes[i].empty()) started[i] = now;
          if (slice != 0) lanes[i].push({.size = slice}, now);
        }
        if (!lanes[i].empty() && (!first || end_of(i) < end_of(*first))) first = i;
      }
      CHECK(first.has_value());
      const size_t lane = first.value_or(0);
      started[lane] = now = end_of(lane);
      left -= lanes[lane].complete(now).size;
    }
  }
  return static_cast<double>(size) / kBytesPerSecond /
         std::chrono::duration<double>(now - begun).count();
}

}  // namespace

Test(rail_choice, takes_near_ports_of_other_cards_first) {
  const std::vector ports{port_on_card("a0", 1, 0), port_on_card("a1", 1, 0),
                          port_on_card("b0", 2, 0), port_on_card("far", 3, 1),
                          port_on_card("slow", 4, 0, 25)};
  CHECK_EQ(rails_for(ports, 0, {.rails = "auto"}), "b0 a1 ");
  CHECK_EQ(rails_for(ports, 0, {.rails = "1"}), "");
  CHECK_EQ(rails_for(ports, 0, {.rails = "2"}), "b0 ");
  CHECK_EQ(rails_for(ports, 2, {.rails = "4"}), "a0 a1 far ");
  CHECK_EQ(rails_for(ports, 3, {.rails = "auto"}), "");
  CHECK_EQ(rails_for(ports, 0, {.devices = "a0,a1", .rails = "auto"}), "a1 ");
  CHECK(rails_for(ports, 0, {.rails = "5"})
            .starts_with("b0 a1 far | FI_LAZYVERBS_RAILS asks for 5 rails, but a0 gets 4"));
}

Test(rail_choice, a_list_may_name_any_port_and_says_why_one_is_left_out) {
  std::vector ports{port_on_card("a0", 1, 0), port_on_card("b0", 2, 1, 25),
                    port_on_card("c0", 3, 0)};
  ports[1].active = false;
  CHECK_EQ(rails_for(ports, 0, {.devices = "a0", .rails = "c0, a0;b0 c0"}), "c0 b0 ");
  const auto complains = [&](const char* rails, const char* words) {
    return rails_for(ports, 0, {.rails = rails}).find(words) != std::string::npos;
  };
  CHECK(complains("d0", "names d0, which is left out, since this node has no such port"));
  ports[2].wireup = Wireup::Tcp;
  CHECK(complains("c0", "another connector"));
  ports[1].rdm_addresses.clear();
  CHECK(complains("b0", "no IP address"));
  ports[0].iwarp = true;
  CHECK(complains("auto", "a0 is iWARP"));
}

Test(paths, rails_pair_up_by_subnet_whatever_their_order_and_count) {
  const Paths::Addresses own = rails_at({"10.0.1.1", "10.0.2.1", "10.0.3.1"});
  Paths paths(own);
  paths.set_remote(rails_at({"10.0.3.2", "10.0.1.2"}));
  CHECK_EQ(paths.count(), 2);
  CHECK_EQ(text_of(paths.preferred()), "01 ");
  CHECK_EQ(text_of(paths.beside(paths.preferred())), "20 ");
  // Routed.
  paths.set_remote(rails_at({"10.1.1.2", "10.1.2.2"}));
  CHECK_EQ(paths.count(), 6);
  CHECK_EQ(text_of(paths.beside(paths.preferred())), "11 ");
}

Test(paths, each_is_tried_in_turn_and_first_those_that_share_nothing_with_a_failure) {
  const Paths::Addresses own = rails_at({"10.0.0.1", "10.0.0.2"});
  Paths paths(own);
  paths.set_remote(rails_at({"10.0.0.3", "10.0.0.4"}));
  Clock::time_point now{1h};
  CHECK_EQ(text_of(paths.choose({}, 0b11, now)), "00 ");
  CHECK_EQ(text_of(paths.choose({}, 0b10, now)), "11 ");
  std::string tried;
  for (Path path; tried.size() < 15; tried += text_of(path)) {
    paths.note_failure(path, now += 1s);
    path = paths.choose(path, 0b11, now);
  }
  CHECK_EQ(tried, "11 01 10 00 11 ");
}

Test(paths, one_that_flaps_needs_ever_more_probes_until_it_has_long_been_well) {
  const Paths::Addresses own = rails_at({"10.0.0.1"});
  Paths paths(own);
  Clock::time_point now{1h};
  CHECK_EQ(paths.probes_needed({}), 0);
  for (const unsigned probes : {5U, 10U, 20U, 40U, 80U, 80U}) {
    paths.note_failure({}, now += 5s);
    paths.note_failure({}, now += 1s);
    CHECK_EQ(paths.probes_needed({}), probes);
    paths.note_working({});
  }
  paths.note_failure({}, now += 5h);
  CHECK_EQ(paths.probes_needed({}), 5);
}

Test(name_hint, a_name_keeps_its_address_and_gains_its_second_rail) {
  const auto carried = [](const char* host, const char* second) -> std::string {
    const lazyverbs::Address name = host_at(host);
    const SocketAddress raw =
        name_with_hint(name, {second != nullptr ? host_at(second) : lazyverbs::Address()});
    CHECK(lazyverbs::Address::parse(&raw) == name);
    const std::optional<NameHint> hint = hint_in(&raw, name);
    return hint ? hint->second_rail.host_text().c_str() : "no hint";
  };
  CHECK_EQ(carried("10.0.0.1", "192.168.7.9"), "192.168.7.9");
  CHECK_EQ(carried("10.0.0.1", "10.0.0.1"), "10.0.0.1");
  CHECK_EQ(carried("10.0.0.1", nullptr), "none");
  CHECK_EQ(carried("2001:db8:1::a:1", "2001:db8:2::b:2"), "2001:db8:2::b:2");
  CHECK_EQ(carried("2001:db8:1::1", "2001:db8:2::1111:2222"), "none");
  CHECK_EQ(carried("fe80::1%1", "fe80::2%1"), "no hint");
}

Test(name_hint, zeros_are_none_and_stray_bytes_hardly_ever) {
  support::Random random(1);
  int mistaken = 0;
  for (unsigned port = 1; port <= UINT16_MAX; ++port) {
    const lazyverbs::Address name =
        lazyverbs::Address::loopback(AF_INET).with_port(static_cast<uint16_t>(port));
    SocketAddress raw = name.socket_address();
    CHECK(!hint_in(&raw, name));
    const uint64_t stray = random.next();
    copy_bytes(raw.v4.sin_zero, &stray, sizeof stray);
    mistaken += hint_in(&raw, name) ? 1 : 0;
  }
  CHECK_LE(mistaken, 2);
}

Test(slice_plan, lanes_add_up_and_a_slow_one_never_costs) {
  const std::vector<std::vector<double>> cases{{1},      {1, 1},     {1, 1, 1, 1},  {1, 0.1},
                                               {0.1, 1}, {1, 0.001}, {1, 0.5, 0.02}};
  for (const std::vector<double>& rates : cases) {
    const support::Note note("lanes, with the last in thousandths",
                             (rates.size() * 10000) + static_cast<uint64_t>(rates.back() * 1000));
    CHECK(simulate_striping(rates, size_t{4} << 20) >=
          0.97 * std::accumulate(rates.begin(), rates.end(), 0.0));
    CHECK(simulate_striping(rates, size_t{256} << 10) >= 0.999);
  }
}
