// The entries of a port's GID and P_Key tables that a queue pair is to use.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "verbs/protection_domain.hpp"

namespace lazyverbs {

struct Partition {
  static constexpr uint16_t kFullMember = 0x8000;

  uint16_t index;
  uint16_t key;
};

// The P_Key of the IPoIB interface that has this address, and else zero.
uint16_t partition_of(const Port& port, const Address& local);

// The entry for `wanted`, or if that is zero, for any partition. One of a full member comes first,
// since two limited members cannot talk. A failure is logged.
Result<Partition> choose_partition(const PdRef& pd, const ibv_port_attr& port, uint16_t wanted);

// The entries that are in use, and that a path can name. A failure is logged.
Result<std::vector<ibv_gid_entry>> query_gids(const PdRef& pd, const ibv_port_attr& port);

bool is_entry_for(const ibv_gid_entry& entry, const Address& local);

// On InfiniBand it is the first. On RoCE it is that of `local` if there is one, in version 2 if
// there is a choice, and IPv4 before IPv6 before link-local. It is of the same kind as a `peer`'s.
std::optional<ibv_gid_entry> choose_gid(std::span<const ibv_gid_entry> table, const Address& local,
                                        const ibv_gid_entry* peer = nullptr);

}  // namespace lazyverbs
