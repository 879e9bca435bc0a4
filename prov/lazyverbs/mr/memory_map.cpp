#include "mr/memory_map.hpp"

#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>

#include "util/cancellation.hpp"
#include "util/mapping.hpp"
#include "verbs/handles.hpp"

namespace lazyverbs {
namespace {

void close_file(FILE* file) { std::fclose(file); }

// The rest of a line, after the addresses: "rw-p 00000000 00:00 0   [heap]".
MappedArea describe_area(AddressRange range, const char* fields) {
  std::array<char, 5> access{};
  uint64_t inode = 1;
  const bool is_whole = std::sscanf(fields, "%4s %*s %*s %" SCNu64, access.data(), &inode) == 2;
  return {range, is_whole && access[3] == 'p' && inode == 0, access[0] == 'r', access[1] == 'w'};
}

AddressRange from_page_start(AddressRange range) {
  return {range.begin & ~(page_size() - 1), range.end};
}

}  // namespace

std::vector<MappedArea> areas_over(AddressRange range) {
  const DeferCancellation defer;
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
    if (area.overlaps(range)) areas.push_back(describe_area(area, rest));
  }
  return areas;
}

bool is_mapped(AddressRange range) {
  const DeferCancellation defer;
  const AddressRange pages = from_page_start(range);
  return range.begin <= range.end &&
         msync(reinterpret_cast<void*>(pages.begin), pages.size(), MS_ASYNC) == 0;
}

// Faulting pages in is quick for a few, and finds a file that is too short. The list of mappings is
// slow, but commits no memory, and kernels before 5.14 have nothing else.
bool is_accessible(AddressRange range, bool for_writing) {
  constexpr int kPopulateRead = 22;
  constexpr int kPopulateWrite = 23;
  constexpr size_t kMostPopulated = size_t{1} << 20;
  if (range.end < range.begin) return false;
  const bool is_small = range.size() <= kMostPopulated;
  const AddressRange pages =
      from_page_start(is_small ? range : AddressRange{range.end - 1, range.end});
  const auto populate = [&](size_t size) {
    return madvise(reinterpret_cast<void*>(pages.begin), size,
                   for_writing ? kPopulateWrite : kPopulateRead) == 0;
  };
  const bool is_populated = populate(pages.size());
  if (is_populated ? is_small : errno == EFAULT) return is_populated;
  if (!is_mapped(range)) return false;
  const std::vector<MappedArea> areas = areas_over(range);
  // With no list to read, the kernel's answer stands, if it knew the question.
  if (areas.empty()) return is_populated || !populate(0);
  return std::ranges::all_of(areas, [&](const MappedArea& area) {
    return for_writing ? area.is_writable : area.is_readable;
  });
}

}  // namespace lazyverbs
