#pragma once

#include "fabric/onesided/support/region.hpp"

namespace onesided {

class Counter {
 public:
  // Binds to the node's endpoint, which must not be enabled yet, and must be closed first.
  Counter(Node& node, uint64_t events, fi_wait_obj wait = FI_WAIT_NONE);
  // Binds to nothing.
  explicit Counter(Node& node, fi_wait_obj wait = FI_WAIT_NONE);

  // The region must be closed first.
  void bind_to(fid_mr* region) const {
    CHECK_EQ(fi_mr_bind(region, handle_.fid(), FI_REMOTE_WRITE), 0);
  }

  [[nodiscard]] fid_cntr* get() const { return handle_.get(); }
  Owned<fid_cntr>& handle() { return handle_; }
  [[nodiscard]] uint64_t value() const { return fi_cntr_read(get()); }
  [[nodiscard]] uint64_t errors() const { return fi_cntr_readerr(get()); }

  // Polls until it gets there, and fails if it goes past.
  void expect(uint64_t successes, uint64_t failures = 0, Where where = Where::current()) const;

 private:
  Owned<fid_cntr> handle_;
};

// A node with a counter for each kind of operation.
struct CountedNode : Node {
  explicit CountedNode(const NodeOptions& wanted, fi_wait_obj wait = FI_WAIT_NONE);
  ~CountedNode() { endpoint.close(); }

  Counter sends, receives, writes, reads;
};

}  // namespace onesided
