#include "msg/datagram_port.hpp"

#include <arpa/inet.h>

#include "util/log.hpp"

namespace lazyverbs::msg {
namespace {

struct Partition {
  uint16_t index;
  uint16_t key;
};

// The entry of the port's table that the address's interface uses, or else the first.
Result<Partition> choose_partition(const PdRef& pd, uint16_t table_size, const Address& local) {
  constexpr uint16_t kFullMember = 0x8000;
  uint16_t wanted = 0;
  for (const PortAddress& own : pd.port().addresses) {
    if (own.address.same_host(local)) wanted = own.partition_key;
  }
  std::optional<Partition> chosen;
  for (uint16_t index = 0; index < std::max<uint16_t>(table_size, 1); ++index) {
    __be16 entry = 0;
    if (ibv_query_pkey(pd.context().verbs(), pd.port().number, index, &entry) != 0) {
      return Failure{report_refusal(pd.context().name(), "to name its partition", errno)};
    }
    const Partition partition{index, ntohs(entry)};
    if (wanted == 0 || partition.key == (wanted | kFullMember)) return partition;
    if ((partition.key | kFullMember) == (wanted | kFullMember)) chosen = partition;
  }
  if (chosen) return *chosen;
  LV_WARN(EP_CTRL, "%s is not in the partition %#x of %s; check the subnet manager's partitions",
          pd.context().name(), wanted, local.host_text().c_str());
  return Failure{-FI_EADDRNOTAVAIL};
}

// A port and its VLANs have the same link-local address, each in an entry of its own.
bool is_entry_for(const ibv_gid_entry& entry, const Address& local) {
  return std::ranges::equal(entry.gid.raw, local.as_ipv6()) &&
         (local.scope() == 0 || entry.ndev_ifindex == 0 || entry.ndev_ifindex == local.scope());
}

// The GID for the address, in RoCE version 2 if it has a choice.
std::optional<ibv_gid_entry> choose_gid(const PdRef& pd, int table_size, const Address& local) {
  std::optional<ibv_gid_entry> chosen;
  const bool any_will_do = !local.is_set() || pd.port().is_infiniband();
  for (uint32_t index = 0; index < static_cast<uint32_t>(std::min(table_size, 256)); ++index) {
    ibv_gid_entry entry{};
    if (ibv_query_gid_ex(pd.context().verbs(), pd.port().number, index, &entry, 0) != 0 ||
        !(any_will_do || is_entry_for(entry, local))) {
      continue;
    }
    if (entry.gid_type != IBV_GID_TYPE_ROCE_V1) return entry;
    if (!chosen) chosen = entry;
  }
  return chosen;
}

}  // namespace

Result<DatagramSource> open_for_datagrams(const QueuePair& qp, const Address& local) {
  const PdRef& pd = qp.pd();
  auto port = pd.query_port();
  if (!port) return port.failure();
  auto partition = choose_partition(pd, port->pkey_tbl_len, local);
  if (!partition) return partition.failure();
  const std::optional<ibv_gid_entry> gid = choose_gid(pd, port->gid_tbl_len, local);
  if (!gid) {
    LV_WARN(EP_CTRL, "%s has no GID for %s; call fi_getinfo again", pd.context().name(),
            local.host_text().c_str());
    return Failure{-FI_EADDRNOTAVAIL};
  }
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_RTR;
  attributes.pkey_index = partition->index;
  if (const int error = qp.modify(attributes, IBV_QP_STATE | IBV_QP_PKEY_INDEX))
    return Failure{error};
  attributes.qp_state = IBV_QPS_RTS;
  if (const int error = qp.modify(attributes, IBV_QP_STATE | IBV_QP_SQ_PSN)) return Failure{error};

  DatagramSource source{{.qp_number = qp.number(),
                         .lid = port->lid,
                         .partition_key = partition->key,
                         .service = local.port(),
                         .service_level = port->sm_sl},
                        static_cast<uint8_t>(gid->gid_index)};
  std::ranges::copy(gid->gid.raw, source.name.gid.begin());
  return source;
}

Result<ibv_ah*> AddressHandles::to(const PdRef& pd, const DatagramSource& source,
                                   const DatagramName& peer) {
  constexpr size_t kSubnetPrefix = 8;
  constexpr uint8_t kHopLimit = 64;
  auto& handle =
      handles_[{peer.gid, peer.lid, peer.service_level, source.gid_index, source.traffic_class}];
  if (handle) return handle.get();
  const DeferCancellation defer;
  ibv_ah_attr path{};
  path.dlid = peer.lid;
  path.sl = peer.service_level;
  path.port_num = pd.port().number;
  path.is_global =
      !pd.port().is_infiniband() ||
      !std::equal(peer.gid.begin(), peer.gid.begin() + kSubnetPrefix, source.name.gid.begin());
  std::ranges::copy(peer.gid, path.grh.dgid.raw);
  path.grh.sgid_index = source.gid_index;
  path.grh.traffic_class = source.traffic_class;
  path.grh.hop_limit = kHopLimit;
  handle = {pd, ibv_create_ah(pd.get(), &path)};
  if (!handle) return Failure{report_refusal(pd.context().name(), "a path to that peer", errno)};
  return handle.get();
}

}  // namespace lazyverbs::msg
