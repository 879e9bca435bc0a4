#include "support/shared_memory.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdio>
#include <map>
#include <string>

#include "support/check.hpp"
#include "support/files.hpp"

namespace support {
namespace {

constexpr std::string_view kSharedFile = "/memfd:lazyverbs (deleted)";

struct SharedMapping {
  void* start = nullptr;
  size_t offset = 0;
  size_t size = 0;
  size_t inode = 0;
};

std::vector<SharedMapping> list_shared_mappings() {
  const std::string maps = read_file("/proc/self/maps");
  std::vector<SharedMapping> all;
  for (size_t at = 0; (at = maps.find(kSharedFile, at + 1)) != std::string::npos;) {
    const size_t begin = maps.rfind('\n', at) + 1;
    SharedMapping& mapping = all.emplace_back();
    void* end = nullptr;
    CHECK_EQ(std::sscanf(maps.substr(begin, at - begin).c_str(), "%p-%p %*s %zx %*s %zu",
                         &mapping.start, &end, &mapping.offset, &mapping.inode),
             4);
    mapping.size = static_cast<size_t>(static_cast<char*>(end) - static_cast<char*>(mapping.start));
  }
  return all;
}

bool has_local_name(int descriptor, decltype(getsockname)* get_name) {
  sockaddr_un name{};
  socklen_t size = sizeof name - 1;
  return get_name(descriptor, reinterpret_cast<sockaddr*>(&name), &size) == 0 &&
         name.sun_family == AF_UNIX && name.sun_path[0] == '\0' &&
         std::string_view(name.sun_path + 1).starts_with("lazyverbs/");
}

}  // namespace

// Bells and pulses are one page each.
std::vector<MappedSegment> mapped_segments() {
  const std::vector<SharedMapping> mappings = list_shared_mappings();
  std::map<size_t, size_t> file_sizes;
  for (const SharedMapping& mapping : mappings) {
    size_t& size = file_sizes[mapping.inode];
    size = std::max(size, mapping.offset + mapping.size);
  }
  std::vector<MappedSegment> segments;
  for (const SharedMapping& mapping : mappings) {
    const size_t size = file_sizes[mapping.inode];
    if (mapping.offset == 0 && size > static_cast<size_t>(getpagesize())) {
      segments.push_back({mapping.start, size});
    }
  }
  return segments;
}

size_t count_shared_mappings() { return list_shared_mappings().size(); }

size_t open_shared_bytes() {
  size_t bytes = 0;
  for (const std::string& path : find_paths("/proc/self/fd/*")) {
    char target[64] = "";
    struct stat status{};
    if (readlink(path.c_str(), target, sizeof target - 1) > 0 && target == kSharedFile &&
        stat(path.c_str(), &status) == 0) {
      bytes += static_cast<size_t>(status.st_size);
    }
  }
  return bytes;
}

size_t count_local_sockets(bool listening) {
  size_t count = 0;
  for (const std::string& path : find_paths("/proc/self/fd/*")) {
    const int descriptor = std::stoi(last_component(path));
    int listens = 0;
    socklen_t size = sizeof listens;
    if (getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) == 0 &&
        (listens != 0) == listening &&
        (has_local_name(descriptor, getsockname) || has_local_name(descriptor, getpeername))) {
      ++count;
    }
  }
  return count;
}

}  // namespace support
