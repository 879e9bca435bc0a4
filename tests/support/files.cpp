#include "support/files.hpp"

#include <fcntl.h>
#include <glob.h>
#include <unistd.h>

#include "support/check.hpp"

namespace support {

std::vector<std::string> find_paths(const std::string& pattern) {
  glob_t found{};
  std::vector<std::string> paths;
  if (glob(pattern.c_str(), 0, nullptr, &found) == 0) {
    paths.assign(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  }
  globfree(&found);
  return paths;
}

std::string last_component(const std::string& path) { return path.substr(path.rfind('/') + 1); }

std::string read_file(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return "";
  std::string text;
  char block[4096];
  for (ssize_t length = 0; (length = read(descriptor, block, sizeof block)) > 0;) {
    text.append(block, static_cast<size_t>(length));
  }
  close(descriptor);
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

void write_file(const std::string& path, const std::string& text) {
  const Note note("writing '" + text + "' to " + path);
  const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  CHECK(descriptor >= 0);
  CHECK_EQ(write(descriptor, text.data(), text.size()), text.size());
  close(descriptor);
}

}  // namespace support
