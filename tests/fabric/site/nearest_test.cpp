// The order of fi_getinfo on a made-up machine with two NUMA nodes.
#include <criterion/criterion.h>
#include <sched.h>
#include <sys/mount.h>

#include <filesystem>
#include <fstream>
#include <set>

#include "support/check.hpp"
#include "support/files.hpp"
#include "support/info.hpp"
#include "support/ports.hpp"
#include "support/user.hpp"

using namespace support;

namespace {

constexpr const char* kNodes = "/sys/devices/system/node";
constexpr const char* kInterfaces = "/sys/class/net";

// For this thread alone, until it ends.
void hide_real_topology() {
  require_root();
  CHECK_EQ(unshare(CLONE_NEWNS), 0);
  CHECK_EQ(mount("none", "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
  for (const char* path : {kNodes, kInterfaces}) CHECK_EQ(mount("none", path, "tmpfs", 0, ""), 0);
}

void put(const std::filesystem::path& root, const std::string& name, const std::string& line) {
  std::filesystem::create_directories((root / name).parent_path());
  CHECK((std::ofstream(root / name) << line << '\n').good());
}

void place_device(const std::string& device, int node) {
  const std::string interface = read_file("/sys/class/infiniband/" + device + "/parent");
  put(kInterfaces, interface + "/device/numa_node", std::to_string(node));
}

void run_on(unsigned processor) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(processor, &set);
  CHECK_EQ(sched_setaffinity(0, sizeof set, &set), 0);
}

std::string domains_in(const Info& list) {
  std::set<std::string> names;
  for (const fi_info* entry : list.entries()) names.insert(entry->domain_attr->name);
  return std::string(names.contains("rxe0") ? "slow " : "") +
         (names.contains("rxe1") ? "fast" : "");
}

std::string first_domain(const Query& query = {}) {
  return get_info(make_hints(), query)->domain_attr->name;
}

}  // namespace

Test(site_locality, a_slow_adapter_is_offered_only_to_those_who_name_it) {
  require_guest_network();
  if (test_port(1).device != "rxe1") skip("needs two devices");
  hide_real_topology();
  put(kNodes, "rate", "1 Gb/sec (1X SDR)");
  CHECK_EQ(mount((std::string(kNodes) + "/rate").c_str(), "/sys/class/infiniband/rxe0/ports/1/rate",
                 nullptr, MS_BIND, nullptr),
           0);
  CHECK_EQ(domains_in(get_info(make_hints())), "fast");
  CHECK_EQ(domains_in(get_info(make_hints(FI_EP_UNSPEC))), "slow fast");
  CHECK_EQ(first_domain({.node = test_port(0).ipv4.c_str(), .flags = FI_SOURCE}), "rxe0");
  const Info by_name = make_hints();
  by_name->domain_attr->name = strdup("rxe0");
  CHECK_EQ(domains_in(get_info(by_name)), "slow ");
}

Test(site_locality, the_nearest_adapter_is_listed_first) {
  require_guest_network();
  if (test_port(1).device != "rxe1") skip("needs two devices");
  hide_real_topology();
  put(kNodes, "online", "0-1");
  put(kNodes, "node0/cpulist", "0");
  put(kNodes, "node0/distance", "10 21");
  put(kNodes, "node1/cpulist", "1");
  put(kNodes, "node1/distance", "21 10");
  place_device("rxe0", 1);
  place_device("rxe1", 0);

  run_on(1);
  CHECK_EQ(first_domain(), "rxe0");
  run_on(0);
  CHECK_EQ(first_domain(), "rxe1");
  // The route to a destination counts for more.
  CHECK_EQ(first_domain({.node = test_port(0).ipv4.c_str()}), "rxe0");

  place_device("rxe0", 0);
  CHECK_EQ(first_domain(), "rxe0");
  place_device("rxe0", -1);
  place_device("rxe1", 1);
  CHECK_EQ(first_domain(), "rxe1");
}
