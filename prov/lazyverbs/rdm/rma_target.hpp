// The target's side of the RMA packets. Those that give a bool give false if one is malformed.
#pragma once

#include "mr/mr_map_view.hpp"
#include "rdm/owed_acks.hpp"

namespace lazyverbs {

// A Write or a Read.
bool serve_rma(MrMapView& mr_map, Sender& sender, OwedAcks& acks, Peer& peer, Packet& packet);
bool on_accessed(MrMapView& mr_map, Reporter& reporter, const Peer& peer, Packet& packet);

// For IfaceEvents::on_write().
bool serve_short_write(MrMapView& mr_map, Reporter& reporter, RemoteMemory to, Bytes bytes);

// Answers a request that fetches, or that is refused if there is no `result`.
void send_result(Sender& sender, OwedAcks& acks, Peer& peer, std::optional<Bytes> result);

// Counts one write in each of these regions, however often it is listed. Some may be null.
void count_writes(std::span<Region* const> regions);

// Tells the application of a peer's write or atomic that came with CQ data.
void report_remote_data(Reporter& reporter, const Peer& peer, uint64_t kind, size_t size,
                        uint64_t data);

}  // namespace lazyverbs
