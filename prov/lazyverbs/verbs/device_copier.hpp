#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <optional>

#include "util/bytes.hpp"
#include "verbs/device_memory.hpp"
#include "verbs/loopback_qp.hpp"
#include "verbs/rails.hpp"

namespace lazyverbs {

// Copies between host memory and a domain's device memory, and waits until that is done. It is safe
// from any thread, also under a worker's lock. Failures are logged.
class DeviceCopier : Immovable {
 public:
  // `rails` may be null.
  DeviceCopier(ProtectionDomain& protection, Rails* rails)
      : protection_(protection), rails_(rails) {}

  enum class By : uint8_t {
    // In a domain that has none, the application's functions stand in.
    Adapter,
    // Those of fi_hmem_override_ops.
    Application,
  };

  void set_overrides(const fi_hmem_override_ops& overrides);

  // Gives 0 if the application has given its functions. Otherwise it logs that `purpose` needs
  // them.
  [[nodiscard]] int require_overrides(const char* purpose);

  [[nodiscard]] int read(const DeviceMemory& memory, Bytes from, std::byte* to, By by);
  [[nodiscard]] int write(const DeviceMemory& memory, const std::byte* from, Bytes to, By by);

  // Reads a byte through each further rail that is open. A read arrives after the same adapter's
  // earlier writes, but says nothing of another's.
  void flush_rails(const DeviceMemory& memory, const std::byte* address);

 private:
  std::optional<fi_hmem_override_ops> overrides();

  template <class Copy>
  int through_any_rail(const DeviceMemory& memory, const std::byte* address, Copy copy);

  template <class Copy>
  int through(size_t rail, const DeviceMemory& memory, const std::byte* address, Copy copy);

  bool move_to_next_rail(Clock::time_point deadline);

  ProtectionDomain& protection_;
  Rails* const rails_;

  std::mutex mutex_;
  std::optional<fi_hmem_override_ops> overrides_;
  std::array<std::unique_ptr<LoopbackQp>, kMaxRails> loopbacks_;
  size_t rail_ = 0;
  // When to look whether the domain's own port is back.
  Clock::time_point next_look_;
  // A failure that was slow to come stands until then, or a transfer would wait for each piece.
  Clock::time_point failing_until_;
  int failure_ = 0;
};

// As IoVec::read() and IoVec::write(), for a buffer that may have parts in device memory. They give
// a libfabric result.
[[nodiscard]] int read_parts(const IoVec& buffer, size_t offset, MutableBytes out,
                             DeviceCopier::By by = DeviceCopier::By::Adapter) noexcept;
[[nodiscard]] int write_parts(const IoVec& buffer, size_t offset, Bytes in,
                              DeviceCopier::By by = DeviceCopier::By::Adapter) noexcept;

// As DeviceCopier::flush_rails(), for the region of this byte.
void flush_rails(const std::byte* address) noexcept;

}  // namespace lazyverbs
