"""Works out costs per peer from the scale part, and projects them to a large job."""

from records import Part, Series

RANKS = 100_000
RANKS_PER_NODE = 128
REMOTE_RANKS = RANKS - RANKS_PER_NODE
PEERS_IN_USE = (256, REMOTE_RANKS)
CONTESTANTS = ("lazyverbs", "rxm", "rxm-srx")
# Below this many peers, pools that grow in steps hide the slope.
STEADY_PEERS = 25

PER_PEER_METHOD = (
    f"Costs per peer are slopes from {STEADY_PEERS} peers, if measured, to the most. The own heap "
    "leaves out a bare queue pair and a connection identifier with its route."
)
PROJECTION_METHOD = (
    f"A PROJECTION, not a measurement: one node of a job of {RANKS:,} ranks at {RANKS_PER_NODE} "
    "a node, by the remote peers that each rank talks to. Every rank inserts all addresses and "
    "talks to all ranks of its node: lazyverbs through shared memory, at the cost per rank of the "
    "largest node measured, and rxm through connections. Memory and the storm's time continue "
    "along their slopes, with no cap on connections. Memory leaves out the queues that the driver "
    "maps. Ranks set up side by side, at the speed of the machine measured."
)


def slope(series: Series) -> float:
    most = max(series)
    least = STEADY_PEERS if STEADY_PEERS in series and most > STEADY_PEERS else min(series)
    return (series[most].value - series[least].value) / (most - least)


def extend(series: Series, at: int) -> float:
    return last(series) + max(slope(series), 0) * (at - max(series))


def last(series: Series) -> float:
    return series[max(series)].value


def add_costs_per_peer(scale: Part) -> None:
    bare = [scale.series(metric, "bare-verbs") for metric in ("qp_heap_bytes", "cm_id_heap_bytes")]
    for contestant in CONTESTANTS:
        for metric in ("heap_bytes", "resident_bytes", "pinned_bytes"):
            series = scale.series(metric, contestant)
            if len(series) < 2:
                continue
            scale.add(f"{metric}_per_peer", contestant, 1, slope(series))
            if metric == "heap_bytes" and all(bare):
                own = slope(series) - sum(map(last, bare))
                scale.add("own_heap_bytes_per_peer", contestant, 1, own)
    scale.remarks.append(PER_PEER_METHOD)


def project(scale: Part) -> Part:
    projection = Part(remarks=[PROJECTION_METHOD])
    for contestant in CONTESTANTS:
        resident, pinned, storm, address_bytes, address_ns = (
            scale.series(metric, contestant)
            for metric in (
                "resident_bytes",
                "pinned_bytes",
                "storm_s",
                "av_resident_bytes_each",
                "av_insert_ns_each",
            )
        )
        shared = scale.series("shared_bytes_per_rank", f"local-{contestant}")
        is_ours = contestant == "lazyverbs"
        if len(pinned) < 2 or not address_ns or (is_ours and not shared):
            projection.remarks.append(f"{contestant} skipped: some measurements are missing")
            continue
        fixed_bytes = RANKS * last(address_bytes) + (last(shared) if shared else 0)
        # Resident memory is counted from after fi_enable, where rxm-srx has pinned its buffers.
        fixed_bytes += max(last(pinned) - last(resident), 0)
        for peers in PEERS_IN_USE:
            connections = peers if is_ours else peers + RANKS_PER_NODE - 1
            rank_bytes = fixed_bytes + extend(resident, connections)
            figures = {
                "node_memory_MiB": rank_bytes * RANKS_PER_NODE / 2**20,
                "node_pinned_MiB": extend(pinned, connections) * RANKS_PER_NODE / 2**20,
                "node_queue_pairs": connections * RANKS_PER_NODE,
                "set_up_s": RANKS * last(address_ns) / 1e9 + extend(storm, connections),
            }
            for metric, value in figures.items():
                projection.add(metric, contestant, peers, value)
    return projection
