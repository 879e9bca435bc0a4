#pragma once

#include <rdma/fi_rma.h>

#include <optional>
#include <string>
#include <vector>

#include "support/node.hpp"
#include "support/transfer.hpp"

namespace onesided {

using namespace support;

constexpr int kBasicMode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
// FI_MR_BASIC, which insists on those three.
constexpr int kForcedBasicMode = 1;
constexpr uint64_t kRemoteAccess = FI_REMOTE_READ | FI_REMOTE_WRITE;

// Adds RMA and atomics, in the basic mode unless LAZYVERBS_TEST_MR_MODE has another mr_mode.
NodeOptions with_rma(NodeOptions options = {});
NodeOptions in_mode(int mr_mode, NodeOptions options = {});

class Region;

// The remote side of an operation.
struct Piece {
  fi_rma_iov remote{};
  Region* region = nullptr;  // Null if the operation must have no effect.
  size_t offset = 0;
};

// Registers memory that belongs to somebody else.
class Registration {
 public:
  // The key counts only where the application chooses it.
  Registration(Node& node, const std::vector<iovec>& parts, uint64_t access = kRemoteAccess,
               uint64_t key = fresh_seed());
  Registration(Node& node, void* start, size_t size, uint64_t access = kRemoteAccess,
               uint64_t key = fresh_seed())
      : Registration(node, {{start, size}}, access, key) {}
  // The same, which may give the memory device addresses.
  Registration(Node& node, void* start, size_t size, uint64_t access, uint64_t key, Memory memory);

  [[nodiscard]] fid_mr* get() const { return handle_.get(); }

  [[nodiscard]] fi_rma_iov remote(size_t offset, size_t size) const;
  void close() { handle_.close(); }

 private:
  void register_host(Node& node, const std::vector<iovec>& parts, uint64_t access, uint64_t key);
  void note_name(const Node& node, const void* start);

  std::optional<DeviceRange> device_range_;
  Owned<fid_mr> handle_;
  uint64_t address_ = 0;
  uint64_t key_ = 0;
};

// Registered memory between guard bytes, and a record of what all of it should hold.
class Region {
 public:
  Region(Node& node, size_t size, uint64_t access = kRemoteAccess, uint64_t key = fresh_seed());

  [[nodiscard]] fid_mr* get() const { return registration_.get(); }

  Piece piece(size_t offset, size_t size);
  Piece whole() { return piece(0, size_); }
  void close() { registration_.close(); }

  // Notes that an operation will put these bytes there.
  void record(size_t offset, const std::string& bytes);
  [[nodiscard]] std::string recorded(size_t offset, size_t size) const;

  // The owner's own access to the memory. A store is recorded too.
  void store(size_t offset, const std::string& bytes);
  [[nodiscard]] std::string load(size_t offset, size_t size) const;

  [[nodiscard]] bool is_as_recorded() const { return memory_ == record_; }
  void expect(Where where = Where::current()) const;

  // For operations whose completion, if any, does not promise that the target sees them.
  void await(Where where = Where::current()) const;

 private:
  size_t size_;
  std::string memory_;
  std::string record_;
  Registration registration_;
};

}  // namespace onesided
