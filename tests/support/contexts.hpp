// Scalable endpoints and shared contexts, each as a Node.
#pragma once

#include "support/node.hpp"

namespace support {

constexpr int kContextBits = 8;

inline fi_addr_t context_at(fi_addr_t endpoint, int index) {
  return fi_rx_addr(endpoint, index, kContextBits);
}

// For a node that shares the owner's domain and AV.
NodeOptions beside(Node& owner, Stage stage = Stage::Enabled);

// Its endpoint is scalable, with so many contexts of each kind.
struct Scalable : Node {
  explicit Scalable(size_t contexts, NodeOptions wanted = {});
  Scalable(size_t contexts, NodeOptions wanted, Info chosen);

 private:
  void open(size_t contexts, Stage stage);
};

// Its endpoint is the context of one direction, FI_TRANSMIT or FI_RECV, with a CQ of its own.
struct Context : Node {
  Context(Scalable& owner, uint64_t direction, int index)
      : Context(owner, direction, index, beside(owner)) {}
  Context(Scalable& owner, uint64_t direction, int index, const NodeOptions& wanted);
};

// Its endpoint is a shared receive context, and its CQ is for the endpoints that are bound to that.
struct SharedReceives : Node {
  explicit SharedReceives(NodeOptions wanted = {});
  SharedReceives(NodeOptions wanted, Info chosen);

 private:
  void open();
};

// Its endpoint is bound to these shared contexts, and to the owner's CQ.
struct Member : Node {
  Member(Node& owner, std::initializer_list<fid_t> contexts);
};

}  // namespace support
