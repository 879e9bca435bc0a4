#pragma once

#include "fabric/onesided/support/operation.hpp"

namespace onesided {

// Writes a fresh pattern, and records it in the target's regions.
class Write : public Operation {
 public:
  Write(Node& node, fi_addr_t target, Access access, Where where = Where::current());
  Write(Node& node, fi_addr_t target, const Piece& piece, Where where = Where::current())
      : Write(node, target, Access{.pieces = {piece}}, where) {}

  void expect_done(Where where = Where::current()) const;

 private:
  ssize_t call(fi_addr_t target);
};

// Must find what the regions had on record when it was posted.
class Read : public Operation {
 public:
  Read(Node& node, fi_addr_t target, Access access, Where where = Where::current());
  Read(Node& node, fi_addr_t target, const Piece& piece, Where where = Where::current())
      : Read(node, target, Access{.pieces = {piece}}, where) {}

  void expect_done(Where where = Where::current()) const;

  // For pieces without a region, that the buffer is untouched.
  void expect_bytes() const { buffer_.expect(expected_); }

 private:
  ssize_t call(fi_addr_t target);

  std::string expected_;
};

// For memory that is no Region. Both wait. A put gives its error, and a get must succeed.
int put(Node& node, fi_addr_t target, const fi_rma_iov& remote, const std::string& bytes);
std::string get(Node& node, fi_addr_t target, const fi_rma_iov& remote,
                Where where = Where::current());

// Waits for the entry that a write with data leaves at its target.
void expect_remote_write(Node& target, uint64_t data, Where where = Where::current());

}  // namespace onesided
