#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "support/check.hpp"

// A temporary directory that stands in for a part of sysfs.
class MadeUpFiles {
 public:
  MadeUpFiles() { CHECK(mkdtemp(root_.data()) != nullptr); }
  MadeUpFiles(const MadeUpFiles&) = delete;
  MadeUpFiles& operator=(const MadeUpFiles&) = delete;
  ~MadeUpFiles() { std::filesystem::remove_all(root_); }

  [[nodiscard]] const std::string& root() const { return root_; }

  void put(const std::string& name, const std::string& line) const {
    const std::filesystem::path path = root_ + "/" + name;
    std::filesystem::create_directories(path.parent_path());
    CHECK((std::ofstream(path) << line << '\n').good());
  }

 private:
  std::string root_ = std::filesystem::temp_directory_path() / "lazyverbs-sysfs-XXXXXX";
};
