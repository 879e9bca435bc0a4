// For sysfs, procfs and cgroupfs.
#pragma once

#include <string>
#include <vector>

namespace support {

// The paths that match a shell pattern, sorted.
std::vector<std::string> find_paths(const std::string& pattern);

std::string last_component(const std::string& path);

// Without the final newline. Empty if the file cannot be read.
std::string read_file(const std::string& path);

void write_file(const std::string& path, const std::string& text);

}  // namespace support
