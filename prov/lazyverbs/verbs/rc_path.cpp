#include "verbs/rc_path.hpp"

#include <algorithm>

#include "util/log.hpp"
#include "util/random.hpp"
#include "util/settings.hpp"
#include "verbs/port_tables.hpp"

namespace lazyverbs {
namespace {

// Of queue pair numbers and packet sequence numbers.
constexpr uint32_t kLargestNumber = 0xffffff;
constexpr uint8_t kLargestServiceLevel = 15;
constexpr std::chrono::nanoseconds kAckTimeoutUnit{4096};

uint8_t as_read_depth(int limit) { return static_cast<uint8_t>(std::clamp(limit, 0, UINT8_MAX)); }

ibv_gid_entry gid_entry_of(const QpAddress& address) {
  ibv_gid_entry entry{};
  std::ranges::copy(address.gid, entry.gid.raw);
  entry.gid_type = address.gid_type;
  return entry;
}

Result<ibv_gid_entry> find_gid(const PdRef& pd, const ibv_port_attr& port, const Address& local,
                               const QpAddress* peer) {
  auto table = query_gids(pd, port);
  if (!table) return table.failure();
  const ibv_gid_entry theirs = gid_entry_of(peer != nullptr ? *peer : QpAddress());
  // Its first link-local GID comes from its MAC address, and need not be an address that it answers
  // to.
  const Port& own = pd.port();
  const bool has_only_link_local = own.routable_address() == nullptr && !own.addresses.empty();
  const Address& preferred = has_only_link_local ? own.addresses.front().address : local;
  if (const auto gid = choose_gid(*table, preferred, peer != nullptr ? &theirs : nullptr))
    return *gid;
  const char* name = pd.port().domain_name.c_str();
  if (peer == nullptr) {
    LV_WARN(EP_CTRL, "%s has no GID; bring up its interface, and call fi_getinfo again", name);
  } else {
    LV_WARN(EP_CTRL,
            "%s has no GID of the same kind as its peer's %s; put all ranks on one RDMA network "
            "with FI_LAZYVERBS_DEVICES",
            name, Address::from_ipv6(peer->gid).host_text().c_str());
  }
  return Failure{-FI_EADDRNOTAVAIL};
}

}  // namespace

bool QpAddress::is_valid() const {
  // The first two queue pairs of a port are the kernel's.
  return qp_number > 1 && qp_number <= kLargestNumber && psn <= kLargestNumber &&
         gid_type <= IBV_GID_TYPE_ROCE_V2 && mtu >= IBV_MTU_256 && mtu <= IBV_MTU_4096 &&
         service_level <= kLargestServiceLevel;
}

Result<LocalQp> describe_qp(const QueuePair& qp, const Address& local,
                            std::optional<uint8_t> traffic_class, const QpAddress* peer) {
  const PdRef& pd = qp.pd();
  auto port = pd.query_port();
  if (!port) return port.failure();
  auto gid = find_gid(pd, *port, local, peer);
  if (!gid) return gid.failure();
  auto partition = choose_partition(
      pd, *port, peer != nullptr ? peer->partition_key : partition_of(pd.port(), local));
  if (!partition) return partition.failure();

  const ibv_device_attr& limits = pd.context().limits();
  const QpAddress defaults = peer != nullptr ? *peer : QpAddress();
  const QpAddress address{
      .gid = std::to_array(gid->gid.raw),
      .qp_number = qp.number(),
      // So that a late packet for an earlier queue pair of this number is not taken.
      .psn = static_cast<uint32_t>(random_word()) & kLargestNumber,
      .lid = port->lid,
      .partition_key = partition->key,
      .gid_type = static_cast<uint8_t>(gid->gid_type),
      .mtu = static_cast<uint8_t>(port->active_mtu),
      .reads_in = as_read_depth(limits.max_qp_rd_atom),
      .reads_out = as_read_depth(limits.max_qp_init_rd_atom),
      .needs_grh = (port->flags & IBV_QPF_GRH_REQUIRED) != 0,
      .service_level = settings().service_level.value_or(defaults.service_level),
      .traffic_class = traffic_class.value_or(defaults.traffic_class)};
  return LocalQp{address, partition->index, static_cast<uint8_t>(gid->gid_index)};
}

ibv_qp_attr path_between(const LocalQp& own, const QpAddress& peer, uint8_t port) {
  constexpr size_t kSubnetPrefix = 8;
  constexpr uint8_t kHopLimit = 64;
  const QpAddress& ours = own.address;
  const Settings& chosen = settings();

  ibv_qp_attr attributes{};
  attributes.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  attributes.pkey_index = own.pkey_index;
  attributes.path_mtu = static_cast<ibv_mtu>(std::min(ours.mtu, peer.mtu));
  attributes.dest_qp_num = peer.qp_number;
  attributes.rq_psn = peer.psn;
  attributes.sq_psn = ours.psn;
  attributes.max_dest_rd_atomic = std::min(ours.reads_in, peer.reads_out);
  attributes.max_rd_atomic = std::min(ours.reads_out, peer.reads_in);
  attributes.min_rnr_timer = QueuePair::kReceiverNotReadyDelay;
  attributes.retry_cnt = chosen.retry_count;
  attributes.rnr_retry = chosen.rnr_retry_count;
  // No kernel tells us when the peer's process dies, so only the adapter finds that out.
  attributes.timeout =
      chosen.ack_timeout.value_or(ack_timeout_within(chosen.connect_timeout, chosen.retry_count));

  ibv_ah_attr& path = attributes.ah_attr;
  path.port_num = port;
  path.dlid = peer.lid;
  path.sl = ours.service_level;
  path.is_global =
      ours.gid_type != IBV_GID_TYPE_IB || ours.needs_grh != 0 || peer.needs_grh != 0 ||
      !std::equal(peer.gid.begin(), peer.gid.begin() + kSubnetPrefix, ours.gid.begin());
  std::ranges::copy(peer.gid, path.grh.dgid.raw);
  path.grh.sgid_index = own.gid_index;
  path.grh.traffic_class = ours.traffic_class;
  path.grh.hop_limit = kHopLimit;
  return attributes;
}

int connect_qp(const QueuePair& qp, const LocalQp& own, const QpAddress& peer) {
  constexpr int kToReceive = IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_AV |
                             IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                             IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  constexpr int kToSend = IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT |
                          IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
  ibv_qp_attr attributes = path_between(own, peer, qp.pd().port().number);
  if (!settings().ack_timeout)
    attributes.timeout = std::min(attributes.timeout, default_ack_timeout(qp.pd()));
  attributes.qp_state = IBV_QPS_RTR;
  if (const int error = qp.get()->state == IBV_QPS_INIT ? qp.modify(attributes, kToReceive) : 0)
    return error;
  attributes.qp_state = IBV_QPS_RTS;
  return qp.get()->state == IBV_QPS_RTS ? 0 : qp.modify(attributes, kToSend);
}

uint8_t default_ack_timeout(const PdRef& pd) {
  // Two seconds in all.
  constexpr uint8_t kWithRails = 16;
  return pd.replica_table() != nullptr ? kWithRails : Settings::kDefaultAckTimeout;
}

std::chrono::nanoseconds least_time_to_give_up(const PdRef& pd) {
  const Settings& chosen = settings();
  const uint8_t timeout = chosen.ack_timeout.value_or(std::min(
      default_ack_timeout(pd), ack_timeout_within(chosen.connect_timeout, chosen.retry_count)));
  return kAckTimeoutUnit * (int64_t{1} << timeout) * (chosen.retry_count + 1);
}

uint8_t ack_timeout_within(std::chrono::milliseconds patience, unsigned retries) {
  // 67 ms. With less, a busy network looks like a dead one.
  constexpr uint8_t kShortest = 14;

  uint8_t timeout = Settings::kDefaultAckTimeout;
  while (timeout > kShortest &&
         kAckTimeoutUnit * (int64_t{1} << timeout) * (retries + 1) > patience / 2)
    --timeout;
  return timeout;
}

}  // namespace lazyverbs
