// A message that stays with its sender until it is matched. The sender then exposes it piece by
// piece for the receiver to read, and sends copies of any piece that it cannot expose.
#pragma once

#include "rdm/bulk_transfer.hpp"
#include "rdm/posted_receives.hpp"
#include "rdm/sender.hpp"
#include "util/ring.hpp"

namespace lazyverbs {

// The fragments that one message may have exposed at once.
inline constexpr size_t kFragWindow = 4;

std::unique_ptr<Request> make_rendezvous_send(Sender& sender, Peer& peer, const IoVec& payload,
                                              bool copies, Completion comp,
                                              const Envelope& envelope, MrDesc desc = nullptr);
// For the receive that an RTS has matched. It ends that receive, now or later, whatever happens.
void begin_rendezvous_receive(Sender& sender, PostedReceives& receives, PostedReceive& receive,
                              const Arrival& arrival, uint32_t sender_id, RndvFrag first) noexcept;

}  // namespace lazyverbs
