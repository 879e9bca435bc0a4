#include "verbs/sysfs.hpp"

#include <dirent.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <memory>
#include <string_view>

#include "util/fd.hpp"

namespace lazyverbs::sysfs {

std::string read_line(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::array<char, 4096> buffer{};
  // NOLINTNEXTLINE(clang-analyzer-unix.BlockInCriticalSection): sysfs waits for no peer.
  const ssize_t size = file ? read(file.get(), buffer.data(), buffer.size()) : 0;
  if (size <= 0) return {};
  const std::string_view text(buffer.data(), static_cast<size_t>(size));
  return std::string(text.substr(0, text.find('\n')));
}

unsigned long read_number(const std::string& path) {
  return std::strtoul(read_line(path).c_str(), nullptr, 0);
}

std::vector<std::string> list_directory(const std::string& path) {
  std::vector<std::string> names;
  const auto close_directory = [](DIR* open) { closedir(open); };
  const std::unique_ptr<DIR, decltype(close_directory)> directory(opendir(path.c_str()));
  while (const dirent* entry = directory ? readdir(directory.get()) : nullptr) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  return names;
}

std::string link_name(const std::string& path) {
  std::array<char, PATH_MAX> buffer{};
  const ssize_t size = readlink(path.c_str(), buffer.data(), buffer.size());
  if (size <= 0) return {};
  const std::string_view target(buffer.data(), static_cast<size_t>(size));
  return std::string(target.substr(target.rfind('/') + 1));
}

}  // namespace lazyverbs::sysfs
