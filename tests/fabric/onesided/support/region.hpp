#pragma once

#include <rdma/fi_rma.h>

#include <string>

#include "support/node.hpp"

namespace onesided {

using namespace support;

// Adds what RMA and atomics need.
NodeOptions with_rma(NodeOptions options = {});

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
  Registration(Node& node, void* start, size_t size,
               uint64_t access = FI_REMOTE_READ | FI_REMOTE_WRITE);

  [[nodiscard]] fi_rma_iov remote(size_t offset, size_t size) const;
  void close() { handle_.close(); }

 private:
  Owned<fid_mr> handle_;
  uint64_t address_ = 0;
  uint64_t key_ = 0;
};

// Registered memory between guard bytes, and a record of what all of it should hold.
class Region {
 public:
  Region(Node& node, size_t size, uint64_t access = FI_REMOTE_READ | FI_REMOTE_WRITE);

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
