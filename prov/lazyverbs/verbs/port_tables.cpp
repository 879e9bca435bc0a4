#include "verbs/port_tables.hpp"

#include <algorithm>
#include <tuple>

#include "util/log.hpp"

namespace lazyverbs {
namespace {

enum class GidKind : uint8_t { Ipv4, Ipv6, LinkLocal };

GidKind kind_of(const ibv_gid_entry& entry) {
  const Address address = Address::from_ipv6(std::to_array(entry.gid.raw));
  if (address.family() == AF_INET) return GidKind::Ipv4;
  return address.is_link_local() ? GidKind::LinkLocal : GidKind::Ipv6;
}

// A port with several addresses most likely reaches a peer from the one that is most like it.
ptrdiff_t common_bytes(const ibv_gid& a, const ibv_gid& b) {
  return std::ranges::mismatch(a.raw, b.raw).in1 - std::begin(a.raw);
}

}  // namespace

uint16_t partition_of(const Port& port, const Address& local) {
  const auto own = std::ranges::find_if(
      port.addresses, [&](const PortAddress& each) { return each.address.same_host(local); });
  return own != port.addresses.end() ? own->partition_key : 0;
}

Result<Partition> choose_partition(const PdRef& pd, const ibv_port_attr& port, uint16_t wanted) {
  constexpr uint16_t kFull = Partition::kFullMember;
  std::optional<Partition> limited;
  for (uint16_t index = 0; index < std::max<uint16_t>(port.pkey_tbl_len, 1); ++index) {
    __be16 entry = 0;
    if (ibv_query_pkey(pd.context().verbs(), pd.port().number, index, &entry) != 0)
      return Failure{report_refusal(pd.context().name(), "to name its partition", errno)};
    const Partition partition{index, ntohs(entry)};
    const bool is_empty = (partition.key | kFull) == kFull;
    if (is_empty || (wanted != 0 && (partition.key | kFull) != (wanted | kFull))) continue;
    if ((partition.key & kFull) != 0) return partition;
    if (!limited) limited = partition;
  }
  if (limited) return *limited;
  LV_WARN(EP_CTRL, "%s is not in the partition %#x; check the subnet manager's partitions",
          pd.port().domain_name.c_str(), wanted);
  return Failure{-FI_EADDRNOTAVAIL};
}

Result<std::vector<ibv_gid_entry>> query_gids(const PdRef& pd, const ibv_port_attr& port) {
  const Context& context = pd.context();
  // The call takes no larger buffer, and gives only the entries in use.
  constexpr size_t kMostEntries = UINT16_MAX / sizeof(ibv_gid_entry);
  const size_t of_all_ports =
      static_cast<size_t>(port.gid_tbl_len) * context.limits().phys_port_cnt;
  std::vector<ibv_gid_entry> table(std::clamp<size_t>(of_all_ports, 1, kMostEntries));
  const ssize_t count = ibv_query_gid_table(context.verbs(), table.data(), table.size(), 0);
  if (count < 0)
    return Failure{report_refusal(context.name(), "to list its GIDs", static_cast<int>(-count))};
  table.resize(static_cast<size_t>(count));
  std::erase_if(table, [&](const ibv_gid_entry& entry) {
    return entry.port_num != pd.port().number || entry.gid_index > UINT8_MAX;
  });
  return table;
}

// A port and its VLANs have the same link-local address, each in an entry of its own.
bool is_entry_for(const ibv_gid_entry& entry, const Address& local) {
  return std::ranges::equal(entry.gid.raw, local.as_ipv6()) &&
         (local.scope() == 0 || entry.ndev_ifindex == 0 || entry.ndev_ifindex == local.scope());
}

std::optional<ibv_gid_entry> choose_gid(std::span<const ibv_gid_entry> table, const Address& local,
                                        const ibv_gid_entry* peer) {
  const auto rank_of = [&](const ibv_gid_entry& entry) {
    return std::tuple(!is_entry_for(entry, local), entry.gid_type == IBV_GID_TYPE_ROCE_V1,
                      kind_of(entry), peer != nullptr ? -common_bytes(entry.gid, peer->gid) : 0);
  };
  std::optional<ibv_gid_entry> chosen;
  for (const ibv_gid_entry& entry : table) {
    if (peer != nullptr && entry.gid_type != peer->gid_type) continue;
    if (entry.gid_type == IBV_GID_TYPE_IB) return entry;
    if (peer != nullptr && kind_of(entry) != kind_of(*peer)) continue;
    if (!chosen || rank_of(entry) < rank_of(*chosen)) chosen = entry;
  }
  return chosen;
}

}  // namespace lazyverbs
