#include "memory/memory_map.hpp"

#include <array>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>

#include "device/handles.hpp"

namespace lazyverbs {
namespace {

void close_file(FILE* file) { std::fclose(file); }

// The rest of a line, after the addresses: "rw-p 00000000 00:00 0   [heap]".
bool describes_anonymous_area(const char* fields) {
  std::array<char, 5> access{};
  uint64_t inode = 1;
  return std::sscanf(fields, "%4s %*s %*s %" SCNu64, access.data(), &inode) == 2 &&
         access[3] == 'p' && inode == 0;
}

}  // namespace

std::vector<MappedArea> areas_over(AddressRange range) {
  std::vector<MappedArea> areas;
  const Owned<FILE, close_file> list(std::fopen("/proc/self/maps", "re"));
  std::array<char, 256> line{};
  // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): procfs waits for nobody.
  for (bool starts_line = true; list && std::fgets(line.data(), line.size(), list.get()) != nullptr;
       starts_line = std::strchr(line.data(), '\n') != nullptr) {
    if (!starts_line) continue;
    char* rest = line.data();
    AddressRange area;
    area.begin = std::strtoull(rest, &rest, 16);
    if (*rest != '-' || area.begin >= range.end) break;
    area.end = std::strtoull(rest + 1, &rest, 16);
    if (area.overlaps(range)) areas.push_back({area, describes_anonymous_area(rest)});
  }
  return areas;
}

}  // namespace lazyverbs
