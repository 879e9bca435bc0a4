#pragma once

#include "rdm/outbox.hpp"

namespace lazyverbs {

// A message as the application hands it over.
struct SendArgs {
  const IoVec& payload;
  Envelope envelope;
  void* context;
  // FI_COMPLETION, FI_INJECT and the completion level.
  uint64_t flags;
  MrDesc desc = nullptr;
};

// The general path: it picks the protocol by size, completion level and the peer's state.
// Nothing if there is no room until after some progress.
std::optional<Protocol> send_message(Outbox& outbox, Peer& peer, const SendArgs& message);

}  // namespace lazyverbs
