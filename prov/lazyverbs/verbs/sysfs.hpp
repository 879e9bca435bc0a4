#pragma once

#include <string>
#include <vector>

namespace lazyverbs::sysfs {

// Each gives an empty result, or zero, for what is missing or unreadable.
std::string read_line(const std::string& path);
unsigned long read_number(const std::string& path);
std::vector<std::string> list_directory(const std::string& path);
// The last component of a symbolic link's target.
std::string link_name(const std::string& path);

}  // namespace lazyverbs::sysfs
