#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include "support/device_memory.hpp"

namespace support {

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;

// Bytes that depend on the seed and on their position, so that neither another message nor a
// misplaced piece of this one passes for them.
std::string pattern(uint64_t seed, size_t size);

// Memory in segments, with guard bytes around each: no sanitizer sees what a device writes.
class Buffer {
 public:
  // A segment ends at each of the cuts, which ascend. The first starts so far past alignment.
  Buffer(size_t size, const std::vector<size_t>& cuts, size_t misalignment);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  [[nodiscard]] const std::vector<iovec>& segments() const { return segments_; }
  [[nodiscard]] void* start() const { return segments_.front().iov_base; }

  // Gives segments device addresses, as `memory` says, under one region from the first to the last.
  void place(fid_domain* domain, Memory memory, const DeviceRange::Request& request = {});
  Owned<fid_mr>& handle() { return region_; }

  // Null for host memory.
  [[nodiscard]] void* descriptor() const {
    return descriptors_.empty() ? nullptr : descriptors_.front();
  }
  [[nodiscard]] void** descriptors() const {
    return descriptors_.empty() ? nullptr : descriptors_.data();
  }

  // What the segments hold.
  [[nodiscard]] std::string contents() const;

  void write(const std::string& bytes) { scatter(bytes, storage_); }

  // Whether the segments begin with these bytes, and nothing else was ever written.
  [[nodiscard]] bool holds(const std::string& bytes) const { return storage_ == image_of(bytes); }
  void expect(const std::string& bytes) const;

 private:
  void scatter(const std::string& bytes, std::string& storage) const;
  [[nodiscard]] std::string image_of(const std::string& bytes) const;

  std::string storage_;
  // As the provider gets them, and where their bytes are.
  std::vector<iovec> segments_;
  std::vector<iovec> stored_;
  std::optional<DeviceRange> device_range_;

 protected:
  Owned<fid_mr> region_;
  mutable std::vector<void*> descriptors_;
};

}  // namespace support
