#include "verbs/locality.hpp"

#include <climits>
#include <cstdlib>
#include <vector>

#include "verbs/sysfs.hpp"

namespace lazyverbs {
namespace {

cpu_set_t own_processors() {
  cpu_set_t processors;
  // With more than the set holds this fails, and no adapter is then nearer than another.
  if (sched_getaffinity(0, sizeof processors, &processors) != 0) CPU_ZERO(&processors);
  return processors;
}

// "0-3,8" or "10 21".
std::vector<unsigned long> numbers_in(const std::string& list) {
  std::vector<unsigned long> numbers;
  for (const char* text = list.c_str(); *text != '\0';) {
    char* end = nullptr;
    const unsigned long first = std::strtoul(text, &end, 10);
    if (end == text) break;
    const unsigned long last = *end == '-' ? std::strtoul(end + 1, &end, 10) : first;
    for (unsigned long number = first; number <= last && number - first < CPU_SETSIZE; ++number) {
      numbers.push_back(number);
    }
    text = *end != '\0' ? end + 1 : end;
  }
  return numbers;
}

}  // namespace

Locality::Locality() : Locality(own_processors(), "/sys/devices/system/node") {}

Locality::Locality(const cpu_set_t& processors, const std::string& nodes) {
  const std::vector<unsigned long> online = numbers_in(sysfs::read_line(nodes + "/online"));
  for (const unsigned long node : online) {
    const std::string path = nodes + "/node" + std::to_string(node);
    unsigned long ours = 0;
    for (const unsigned long processor : numbers_in(sysfs::read_line(path + "/cpulist"))) {
      if (processor < CPU_SETSIZE && CPU_ISSET(processor, &processors)) ++ours;
    }
    const std::vector<unsigned long> row = numbers_in(sysfs::read_line(path + "/distance"));
    for (size_t i = 0; i < row.size() && i < online.size(); ++i) {
      distances_[static_cast<int>(online[i])] += ours * row[i];
    }
  }
}

unsigned long Locality::distance_to(int node) const {
  const auto found = distances_.find(node);
  return found != distances_.end() ? found->second : ULONG_MAX;
}

}  // namespace lazyverbs
