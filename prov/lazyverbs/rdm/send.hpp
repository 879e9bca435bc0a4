#pragma once

#include "rdm/sender.hpp"

namespace lazyverbs {

// A message as the application hands it over.
struct SendArgs {
  const IoVec& payload;
  Envelope envelope;
  void* context;
  // FI_COMPLETION, FI_INJECT and the completion level. FI_HMEM if any part is in device memory,
  // which rules out FI_INJECT.
  uint64_t flags;
  MrDesc desc = nullptr;
};

// The general path, for any message. Nothing if there is no room until after some progress.
std::optional<Protocol> send_message(Sender& sender, Peer& peer, const SendArgs& message);

}  // namespace lazyverbs
