#include "msg/datagram_port.hpp"

#include <arpa/inet.h>

#include "util/log.hpp"
#include "verbs/port_tables.hpp"

namespace lazyverbs::msg {

Result<DatagramSource> open_for_datagrams(const QueuePair& qp, const Address& local) {
  const PdRef& pd = qp.pd();
  auto port = pd.query_port();
  if (!port) return port.failure();
  auto partition = choose_partition(pd, *port, partition_of(pd.port(), local));
  if (!partition) return partition.failure();
  auto gids = query_gids(pd, *port);
  if (!gids) return gids.failure();
  const std::optional<ibv_gid_entry> gid = choose_gid(*gids, local);
  if (!gid || (local.is_set() && !pd.port().is_infiniband() && !is_entry_for(*gid, local))) {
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
