#include "fabric/onesided/support/counter.hpp"

namespace onesided {
namespace {

NodeOptions not_yet_enabled(NodeOptions options) {
  options.stage = Stage::Bound;
  return options;
}

}  // namespace

Counter::Counter(Node& node, fi_wait_obj wait) {
  fi_cntr_attr attributes{};
  attributes.events = FI_CNTR_EVENTS_COMP;
  attributes.wait_obj = wait;
  fid_domain* domain = node.owner_of(Sharing::Domain).domain.get();
  CHECK_EQ(fi_cntr_open(domain, &attributes, handle_.out(), nullptr), 0);
}

Counter::Counter(Node& node, uint64_t events, fi_wait_obj wait) : Counter(node, wait) {
  CHECK_EQ(fi_ep_bind(node.ep(), handle_.fid(), events), 0);
}

void Counter::expect(uint64_t successes, uint64_t failures, Where where) const {
  const Note note(where);
  wait_until("a counter", [&] { return value() + errors() >= successes + failures; });
  CHECK_EQ(value(), successes);
  CHECK_EQ(errors(), failures);
}

CountedNode::CountedNode(const NodeOptions& wanted, fi_wait_obj wait)
    : Node(not_yet_enabled(wanted)),
      sends(*this, FI_SEND, wait),
      receives(*this, FI_RECV, wait),
      writes(*this, FI_WRITE, wait),
      reads(*this, FI_READ, wait) {
  CHECK_EQ(fi_enable(ep()), 0);
}

}  // namespace onesided
