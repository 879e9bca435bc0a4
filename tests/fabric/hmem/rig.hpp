// What the tests of device memory share.
#pragma once

#include <string>

#include "fabric/onesided/support/atomic.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "support/log_capture.hpp"
#include "support/ports.hpp"

namespace hmem {

using namespace onesided;

// Who the peer is. Each has a transport of its own.
enum class Reach : uint8_t { OverVerbs, OnTheNode, Itself };

// With RMA and atomics, and no functions of the application's where there is an adapter.
NodeOptions with_device_memory(NodeOptions options = {});

// Two nodes, or one, on adapters. It must come before any other call of libfabric.
class Rig {
 public:
  explicit Rig(Reach reach, const NodeOptions& options = with_device_memory());

  // Calls `body` with buffers at `a` and at `b` in each combination that has device memory. For a
  // node that is its own peer, they differ only if `body` calls use_near() and use_far().
  void in_each_placement(Callback<void()> body);
  void use_near() { a.options.memory = near_; }
  void use_far() { b.options.memory = far_; }

 private:
  static NodeOptions prepare(Reach reach, const NodeOptions& options);

  Node first_;
  std::optional<Node> second_;
  Memory near_ = Memory::Device;
  Memory far_ = Memory::Device;

 public:
  Node& a;
  Node& b;
  const fi_addr_t to_b;
};

// Checks that one line has been logged since the last call, and that it has these words.
void expect_logged(const std::string& words, Where where = Where::current());

}  // namespace hmem
