#include "util/limits.hpp"

#include <linux/capability.h>

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "util/files.hpp"

namespace lazyverbs {
namespace {

constexpr const char* kFreeMemory = "free some memory";

uint64_t number_in(const char* path, const char* prefix = "", int base = 10) {
  return std::strtoull(line_after(path, prefix).c_str(), nullptr, base);
}

// `usage` is a line of /proc/self/status.
std::optional<Remedy> if_passed(int resource, char option, const char* usage, size_t more) {
  const rlim_t limit = soft_limit(resource);
  if (limit == RLIM_INFINITY) return std::nullopt;
  try {
    if (number_in("/proc/self/status", usage) * 1024 + more <= limit) return std::nullopt;
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): that speaks for it.
  }
  return Remedy::of("raise ulimit -%c from %zu KiB", option, size_t{limit / 1024});
}

// The allocator reserves 64 MiB at a time.
std::optional<Remedy> remedy_for_address_space(size_t bytes = size_t{64} << 20) {
  if (auto remedy = if_passed(RLIMIT_AS, 'v', "VmSize:", bytes)) return remedy;
  if (auto remedy = if_passed(RLIMIT_DATA, 'd', "VmData:", bytes)) return remedy;
  // A failed step has given back the few that it got.
  constexpr size_t kMappingsOfOneStep = 16;
  const size_t most = number_in("/proc/sys/vm/max_map_count");
  if (most == 0 || lines_of("/proc/self/maps").size() + kMappingsOfOneStep < most)
    return std::nullopt;
  return Remedy::of("raise vm.max_map_count from %zu", most);
}

}  // namespace

Remedy Remedy::of(const char* format, ...) {
  Remedy remedy;
  va_list arguments;
  va_start(arguments, format);
  // NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it loses track in a unit of many files.
  std::vsnprintf(remedy.characters.data(), remedy.characters.size(), format, arguments);
  va_end(arguments);
  return remedy;
}

rlim_t soft_limit(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return limit.rlim_cur;
}

Remedy remedy_for_resource(int error, const char* otherwise) noexcept try {
  switch (std::abs(error)) {
    case EMFILE:
      return Remedy::of("raise ulimit -n from %zu", size_t{soft_limit(RLIMIT_NOFILE)});
    case ENFILE:
      return Remedy::of("raise fs.file-max, which is too low even to be read");
    case EFBIG:
      return Remedy::of("raise ulimit -f from %zu KiB", size_t{soft_limit(RLIMIT_FSIZE) / 1024});
    case ENOSPC:
      return Remedy::of("raise fs.epoll.max_user_watches from %zu",
                        size_t{number_in("/proc/sys/fs/epoll/max_user_watches")});
    case ENOMEM:
      return remedy_for_address_space().value_or(Remedy::of("%s", kFreeMemory));
    default:
      return Remedy::of("%s", otherwise);
  }
} catch (const std::bad_alloc&) {
  return Remedy::of("%s", kFreeMemory);
}

Remedy remedy_for_thread() noexcept try {
  const rlim_t stack = soft_limit(RLIMIT_STACK);
  if (auto remedy = remedy_for_address_space(stack != RLIM_INFINITY ? stack : size_t{8} << 20))
    return *remedy;
  const rlim_t threads = soft_limit(RLIMIT_NPROC);
  // The machine's threads, of which the user's are only some.
  const std::string load = line_after("/proc/loadavg", "");
  const size_t running = std::strtoull(load.substr(load.find('/') + 1).c_str(), nullptr, 10);
  if (running >= threads) return Remedy::of("raise ulimit -u from %zu", size_t{threads});
  return Remedy::of("raise pids.max of this job's cgroup");
} catch (const std::bad_alloc&) {
  return Remedy::of("%s", kFreeMemory);
}

// The capability counts only outside any user namespace.
bool may_lock_without_limit() {
  return (number_in("/proc/thread-self/status", "CapEff:", 16) >> CAP_IPC_LOCK & 1) != 0 &&
         has_all_user_ids();
}

std::optional<Remedy> remedy_for_pinning(size_t bytes) noexcept try {
  return may_lock_without_limit() ? std::nullopt : if_passed(RLIMIT_MEMLOCK, 'l', "VmPin:", bytes);
} catch (const std::bad_alloc&) {
  return std::nullopt;
}

}  // namespace lazyverbs
