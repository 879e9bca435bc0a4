// Distances to NUMA nodes, on made-up machines.
#include "verbs/locality.hpp"

#include <criterion/criterion.h>

#include <climits>

#include "support/check.hpp"
#include "unit/made_up_files.hpp"

using namespace lazyverbs;
using namespace support;

namespace {

// A stand-in for /sys/devices/system/node.
class Machine : MadeUpFiles {
 public:
  explicit Machine(const std::string& online) { put("online", online); }

  void add(int node, const std::string& processors, const std::string& distances) const {
    const std::string name = "node" + std::to_string(node);
    put(name + "/cpulist", processors);
    put(name + "/distance", distances);
  }

  [[nodiscard]] Locality seen_from(std::initializer_list<unsigned> processors) const {
    cpu_set_t set;
    CPU_ZERO(&set);
    for (const unsigned processor : processors) CPU_SET(processor, &set);
    return {set, root()};
  }
};

}  // namespace

Test(locality, sums_the_distances_from_each_processor) {
  const Machine machine("0-1");
  machine.add(0, "0-3,8-11", "10 21");
  machine.add(1, "4-7,12-15", "21 10");
  CHECK_EQ(machine.seen_from({11}).distance_to(0), 10);
  CHECK_EQ(machine.seen_from({11}).distance_to(1), 21);
  CHECK_EQ(machine.seen_from({12}).distance_to(1), 10);
  const Locality mostly_second = machine.seen_from({0, 4, 15});
  CHECK_EQ(mostly_second.distance_to(0), 10 + 21 + 21);
  CHECK_EQ(mostly_second.distance_to(1), 21 + 10 + 10);
}

Test(locality, copes_with_gaps_and_with_nodes_that_have_no_processor) {
  const Machine machine("0,8,252-253");
  machine.add(0, "0", "10 40 80 90");
  machine.add(8, "1", "40 10 70 60");
  machine.add(252, "", "80 70 10 80");
  machine.add(253, "", "90 60 80 10");
  const Locality here = machine.seen_from({1});
  CHECK_EQ(here.distance_to(0), 40);
  CHECK_EQ(here.distance_to(8), 10);
  CHECK_EQ(here.distance_to(253), 60);
  CHECK_EQ(here.distance_to(1), ULONG_MAX);
  CHECK_EQ(here.distance_to(-1), ULONG_MAX);
}

Test(locality, reads_long_lists_of_interleaved_processors) {
  std::string even = "0";
  std::string odd = "1";
  for (int processor = 2; processor < 1100; processor += 2) {
    even += "," + std::to_string(processor);
    odd += "," + std::to_string(processor + 1);
  }
  const Machine machine("0-1");
  machine.add(0, even, "10 32");
  machine.add(1, odd, "32 10");
  CHECK_EQ(machine.seen_from({1023}).distance_to(0), 32);
  CHECK_EQ(machine.seen_from({1023}).distance_to(1), 10);
}

Test(locality, prefers_no_node_if_the_files_are_missing_or_damaged) {
  for (const char* online : {"", "none", "0-1", "1-0", "-"}) {
    const Note note(online);
    const Locality here = Machine(online).seen_from({0});
    CHECK_EQ(here.distance_to(0), ULONG_MAX);
    CHECK_EQ(here.distance_to(1), ULONG_MAX);
  }
  const Machine machine("0-1");
  machine.add(0, "0-18446744073709551615", "10 21 31");
  CHECK_EQ(machine.seen_from({0}).distance_to(1), 21);
  CHECK_EQ(machine.seen_from({0}).distance_to(2), ULONG_MAX);
}
