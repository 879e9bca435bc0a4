#include "mr/unmap_calls.hpp"

#include <dirent.h>
#include <sys/mman.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <optional>

#include "util/fd.hpp"

namespace lazyverbs {
namespace {

struct SystemCall {
  long number;
  std::array<uintptr_t, 6> arguments;
};

// The file has "running", or the call's number and its arguments.
std::optional<SystemCall> read_call(const Fd& tasks, const char* thread) {
  std::array<char, 512> text{};
  std::snprintf(text.data(), text.size(), "%s/syscall", thread);
  const Fd file(openat(tasks.get(), text.data(), O_RDONLY | O_CLOEXEC));
  text = {};
  if (!file || read(file.get(), text.data(), text.size() - 1) <= 0) return std::nullopt;
  char* rest = nullptr;
  SystemCall call{std::strtol(text.data(), &rest, 10), {}};
  if (rest == text.data()) return std::nullopt;
  for (uintptr_t& argument : call.arguments) argument = std::strtoull(rest, &rest, 16);
  return call;
}

bool visit_ranges(const SystemCall& call, const std::function<void(AddressRange)>& visit) {
  const auto& [address, size, new_size, flags, new_address, unused] = call.arguments;
  if (call.number == SYS_brk) {
    // libc moves its own note of the end only afterwards.
    visit({address, reinterpret_cast<uintptr_t>(sbrk(0))});
  } else if (call.number == SYS_munmap || call.number == SYS_madvise || call.number == SYS_mremap ||
             (call.number == SYS_mmap && (flags & MAP_FIXED) != 0)) {
    visit({address, address + size});
    if (call.number == SYS_mremap && (flags & MREMAP_FIXED) != 0)
      visit({new_address, new_address + new_size});
  } else {
    return false;
  }
  return true;
}

}  // namespace

bool for_each_unmap_call(const std::function<void(AddressRange)>& visit) {
  // opendir would allocate.
  const Fd tasks(open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  alignas(dirent64) std::array<char, 4096> entries;
  bool has_found = false;
  for (ssize_t size = 0;
       (size = syscall(SYS_getdents64, tasks.get(), entries.data(), entries.size())) > 0;) {
    for (const char* next = entries.data(); next < entries.data() + size;) {
      const auto& entry = *reinterpret_cast<const dirent64*>(next);
      next += entry.d_reclen;
      const auto call = entry.d_name[0] != '.' ? read_call(tasks, entry.d_name) : std::nullopt;
      if (call && visit_ranges(*call, visit)) has_found = true;
    }
  }
  return has_found;
}

}  // namespace lazyverbs
