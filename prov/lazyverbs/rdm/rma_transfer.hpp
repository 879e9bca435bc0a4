#pragma once

#include <memory>

#include "rdm/rma.hpp"

namespace lazyverbs {

// A read or a write that takes several steps, or has to wait its turn.
std::unique_ptr<Request> make_rma_transfer(Sender& sender, Peer& peer, const RmaArgs& args,
                                           Completion comp);

}  // namespace lazyverbs
