// Small text files, as in /proc and /sys.
#pragma once

#include <string>
#include <vector>

namespace lazyverbs {

// None if the file is missing or unreadable.
std::vector<std::string> lines_of(const std::string& path);
// The rest of the first line that has this prefix, and else nothing.
std::string line_after(const std::string& path, const std::string& prefix);
// Whether this process's user ids are the machine's own, and not those of a user namespace.
bool has_all_user_ids();

}  // namespace lazyverbs
