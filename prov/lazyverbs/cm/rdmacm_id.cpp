#include "cm/rdmacm_id.hpp"

#include "util/settings.hpp"
#include "verbs/inventory.hpp"
#include "verbs/queue_pair.hpp"
#include "verbs/rc_path.hpp"

namespace lazyverbs {
namespace {

uint8_t at_most(uint8_t value, int limit) {
  return static_cast<uint8_t>(std::min<int>(value, limit));
}

}  // namespace

RdmacmId::~RdmacmId() {
  if (id_ == nullptr) return;
  const DeferCancellation defer;
  std::unique_lock lock(channel_.mutex);
  id_->context = nullptr;
  // It may wait for an answer from this very process.
  if (!can_withdraw_request()) lock.unlock();
  rdma_destroy_id(id_);
}

void RdmacmId::take(rdma_cm_id* id, Connection& connection, const rdma_conn_param* request) {
  id_ = id;
  connection_ = &connection;
  // A request has no owner to tell of events until it is accepted.
  id->context = request == nullptr ? &connection : nullptr;
  if (request == nullptr) return;
  reads_in_ = at_most(reads_in_, request->responder_resources);
  reads_out_ = at_most(reads_out_, request->initiator_depth);
}

int RdmacmId::bind(const Address& local) {
  SocketAddress address = local.socket_address();
  return locked([&] {
    // An IPv6 wildcard must leave the same port free for IPv4.
    int only_this_family = 1;
    rdma_set_option(id_, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &only_this_family,
                    sizeof only_this_family);
    return rdma_bind_addr(id_, &address.any);
  });
}

int RdmacmId::listen(int backlog) {
  return locked([&] { return rdma_listen(id_, backlog); });
}

int RdmacmId::resolve_address(const Address& local, const Address& remote,
                              std::chrono::milliseconds timeout) {
  SocketAddress from = local.socket_address();
  SocketAddress to = remote.socket_address();
  return locked([&] {
    return rdma_resolve_addr(id_, local.is_set() ? &from.any : nullptr, &to.any,
                             static_cast<int>(timeout.count()));
  });
}

PathCache::Key RdmacmId::path_key() const {
  const auto ip_of = [](const sockaddr* address) {
    return Address::parse(address).value_or(Address()).as_ipv6();
  };
  return {ip_of(rdma_get_local_addr(id_)), ip_of(rdma_get_peer_addr(id_)),
          traffic_class_.value_or(0)};
}

int RdmacmId::resolve_route(std::chrono::milliseconds timeout) {
  return locked([&] {
    // The route's service level, and so the VLAN priority, follow from it.
    if (traffic_class_ && rdma_set_option(id_, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &*traffic_class_,
                                          sizeof *traffic_class_) != 0) {
      return -1;
    }
    if (ibv_path_data* path = channel_.paths.find(path_key());
        path != nullptr &&
        rdma_set_option(id_, RDMA_OPTION_IB, RDMA_OPTION_IB_PATH, path, sizeof *path) == 0) {
      has_cached_path_ = true;
      return 0;
    }
    return rdma_resolve_route(id_, static_cast<int>(timeout.count()));
  });
}

rdma_conn_param RdmacmId::parameters_for(const QueuePair& qp, Bytes data) {
  const ibv_device_attr& limits = qp.pd().context().limits();
  reads_in_ = at_most(reads_in_, limits.max_qp_rd_atom);
  reads_out_ = at_most(reads_out_, limits.max_qp_init_rd_atom);
  rdma_conn_param parameters{};
  parameters.private_data = data.data();
  parameters.private_data_len = static_cast<uint8_t>(data.size());
  parameters.responder_resources = reads_in_;
  parameters.initiator_depth = reads_out_;
  parameters.flow_control = 1;
  parameters.retry_count = settings().retry_count;
  parameters.rnr_retry_count = settings().rnr_retry_count;
  parameters.srq = qp.get()->srq != nullptr ? 1 : 0;
  parameters.qp_num = qp.number();
  return parameters;
}

// The path would be that adapter's, and the queue pair ours.
int RdmacmId::check_adapter(const QueuePair& qp) const {
  if (is_on(qp.pd().port())) return 0;
  log_wrong_adapter(local_address());
  return -FI_ENETUNREACH;
}

int RdmacmId::connect(const QueuePair& qp, Bytes data) {
  if (const int error = check_adapter(qp)) return error;
  // On iWARP the kernel takes it from here, and no response comes for us to grant remote access.
  has_called_on_iwarp_ = qp.pd().port().iwarp;
  if (const int error = has_called_on_iwarp_ ? move_to(IBV_QPS_INIT, qp) : 0) return error;
  rdma_conn_param parameters = parameters_for(qp, data);
  return locked([&] {
    if (id_->route.num_paths > 0 && !has_cached_path_) {
      channel_.paths.remember(path_key(), *id_->route.path_rec);
    }
    return rdma_connect(id_, &parameters);
  });
}

// The kernel supplies the path, GID and MTU for each transition.
int RdmacmId::move_to(ibv_qp_state state, const QueuePair& qp) {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  int mask = 0;
  if (const int error = locked([&] { return rdma_init_qp_attr(id_, &attributes, &mask); }))
    return error;
  // Each of these counts only where the mask names it.
  attributes.max_dest_rd_atomic = std::min(attributes.max_dest_rd_atomic, reads_in_);
  attributes.max_rd_atomic = std::min(attributes.max_rd_atomic, reads_out_);
  attributes.min_rnr_timer = QueuePair::kReceiverNotReadyDelay;
  attributes.timeout = settings().ack_timeout.value_or(default_ack_timeout(qp.pd()));
  // The kernel would give each side what the other asked for.
  attributes.retry_cnt = settings().retry_count;
  attributes.rnr_retry = settings().rnr_retry_count;
  if (traffic_class_) attributes.ah_attr.grh.traffic_class = *traffic_class_;
  return qp.modify(attributes, mask);
}

int RdmacmId::make_ready(const QueuePair& qp) {
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    // An earlier try may have come this far.
    const ibv_qp_state now = qp.get()->state;
    if (now != IBV_QPS_INIT && now <= IBV_QPS_RTS && state <= now) continue;
    if (const int error = move_to(state, qp)) return error;
  }
  return 0;
}

int RdmacmId::confirm(const QueuePair& qp) {
  if (const int error = make_ready(qp)) return error;
  return locked([&] { return rdma_establish(id_); });
}

int RdmacmId::accept(const QueuePair& qp, Bytes data) {
  if (const int error = check_adapter(qp)) return error;
  rdma_conn_param parameters = parameters_for(qp, data);
  if (const int error = make_ready(qp)) return error;
  return locked([&] {
    id_->context = connection_;
    return rdma_accept(id_, &parameters);
  });
}

// These three fail only if the connection has already moved on, and an event then says so.
void RdmacmId::notify_established() {
  locked([&] { return rdma_notify(id_, IBV_EVENT_COMM_EST); });
}

void RdmacmId::reject(Bytes data) {
  locked([&] { return rdma_reject(id_, data.data(), static_cast<uint8_t>(data.size())); });
}

void RdmacmId::disconnect() {
  locked([&] { return rdma_disconnect(id_); });
}

Address RdmacmId::local_address() const {
  const std::lock_guard guard(channel_.mutex);
  return Address::parse(rdma_get_local_addr(id_)).value_or(Address());
}

Address RdmacmId::remote_address() const {
  const std::lock_guard guard(channel_.mutex);
  return Address::parse(rdma_get_peer_addr(id_)).value_or(Address());
}

bool RdmacmId::is_on(const Port& port) const {
  const std::lock_guard guard(channel_.mutex);
  return id_->verbs != nullptr && DeviceId::of(id_->verbs->device) == port.device &&
         id_->port_num == port.number;
}

}  // namespace lazyverbs
