#include "util/files.hpp"

#include <array>

#include "util/cancellation.hpp"
#include "util/fd.hpp"

namespace lazyverbs {

std::vector<std::string> lines_of(const std::string& path) {
  const DeferCancellation defer;
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::vector<std::string> lines(1);
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; file && (size = read(file.get(), buffer.data(), buffer.size())) > 0;) {
    for (const char c : std::string_view(buffer.data(), static_cast<size_t>(size))) {
      c == '\n' ? void(lines.emplace_back()) : lines.back().push_back(c);
    }
  }
  if (lines.back().empty()) lines.pop_back();
  return lines;
}

std::string line_after(const std::string& path, const std::string& prefix) {
  for (const std::string& line : lines_of(path)) {
    if (line.starts_with(prefix)) return line.substr(prefix.size());
  }
  return {};
}

bool has_all_user_ids() {
  const char* path = "/proc/self/uid_map";
  // A kernel without user namespaces has no such file.
  if (access(path, F_OK) != 0) return access("/proc/self/status", F_OK) == 0;
  return line_after(path, "").ends_with(" 4294967295");
}

}  // namespace lazyverbs
