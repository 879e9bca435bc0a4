#include "faults/support/raw_peer.hpp"

#include <arpa/inet.h>
#include <fcntl.h>

#include <utility>

namespace faults {
namespace {

constexpr uint32_t kSlotSize = 8320;
constexpr uint32_t kReceiveSlots = 8;
// What is sent, read or written comes after the receive slots.
constexpr size_t kWorkArea = size_t{kReceiveSlots} * kSlotSize;
constexpr size_t kWorkSize = size_t{128} << 10U;
constexpr int kResolutionMilliseconds = 10000;

rdma_event_channel* open_channel() {
  rdma_event_channel* channel = rdma_create_event_channel();
  CHECK(channel != nullptr);
  CHECK_EQ(fcntl(channel->fd, F_SETFL, O_NONBLOCK), 0);
  return channel;
}

rdma_conn_param parameters_with(const std::string& data) {
  rdma_conn_param parameters{};
  parameters.private_data = data.data();
  parameters.private_data_len = static_cast<uint8_t>(data.size());
  parameters.responder_resources = parameters.initiator_depth = 1;
  parameters.retry_count = parameters.rnr_retry_count = 7;
  return parameters;
}

rdma_cm_id* next_request(const RawId& listener) {
  const RawId::CmEvent request = listener.await_event();
  CHECK_EQ(request.type, RDMA_CM_EVENT_CONNECT_REQUEST);
  return request.id;
}

}  // namespace

RawId::RawId() : channel_(open_channel()) {
  rdma_cm_id* id = nullptr;
  CHECK_EQ(rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP), 0);
  id_.reset(id);
  Address local;
  local.v4.sin_family = AF_INET;
  CHECK_EQ(inet_pton(AF_INET, host_of(1).c_str(), &local.v4.sin_addr), 1);
  CHECK_EQ(rdma_bind_addr(id, &local.any), 0);
}

RawId::RawId(rdma_cm_id* request) : channel_(open_channel()), id_(request) {
  CHECK_EQ(rdma_migrate_id(request, channel_.get()), 0);
}

Address RawId::name() const {
  return Address::from(rdma_get_local_addr(get()), sizeof(sockaddr_in));
}

std::optional<RawId::CmEvent> RawId::take_event() const {
  rdma_cm_event* event = nullptr;
  if (rdma_get_cm_event(channel_.get(), &event) != 0) return {};
  const Raw<rdma_cm_event, rdma_ack_cm_event> acknowledge(event);
  const auto* data = static_cast<const char*>(event->param.conn.private_data);
  const size_t size = data != nullptr ? event->param.conn.private_data_len : 0;
  return CmEvent{event->event, event->id, {data, data + size}};
}

RawId::CmEvent RawId::await_event() const {
  return wait_for("a connection event of the raw peer", [&] { return take_event(); });
}

RawConnection::RawConnection(const Address& to, const std::string& request) {
  Address destination = to;
  CHECK_EQ(rdma_resolve_addr(id_.get(), nullptr, &destination.any, kResolutionMilliseconds), 0);
  CHECK_EQ(id_.await_event().type, RDMA_CM_EVENT_ADDR_RESOLVED);
  CHECK_EQ(rdma_resolve_route(id_.get(), kResolutionMilliseconds), 0);
  CHECK_EQ(id_.await_event().type, RDMA_CM_EVENT_ROUTE_RESOLVED);
  create_queues();
  rdma_conn_param parameters = parameters_with(request);
  CHECK_EQ(rdma_connect(id_.get(), &parameters), 0);
  const RawId::CmEvent answer = id_.await_event();
  is_accepted_ = answer.type == RDMA_CM_EVENT_ESTABLISHED;
  if (!is_accepted_) CHECK_EQ(answer.type, RDMA_CM_EVENT_REJECTED);
  reply_ = answer.data;
}

RawConnection::RawConnection(const RawId& listener, const std::string& answer)
    : id_(next_request(listener)) {
  create_queues();
  rdma_conn_param parameters = parameters_with(answer);
  CHECK_EQ(rdma_accept(id_.get(), &parameters), 0);
  is_accepted_ = id_.await_event().type == RDMA_CM_EVENT_ESTABLISHED;
}

void RawConnection::create_queues() {
  ibv_context* context = id_.get()->verbs;
  memory_.resize(kWorkArea + kWorkSize);
  pd_.reset(ibv_alloc_pd(context));
  cq_.reset(ibv_create_cq(context, kReceiveSlots + 1, nullptr, nullptr, 0));
  CHECK(pd_ && cq_);
  region_.reset(ibv_reg_mr(pd_.get(), memory_.data(), memory_.size(), IBV_ACCESS_LOCAL_WRITE));
  CHECK(region_ != nullptr);
  ibv_qp_init_attr wanted{};
  wanted.qp_type = IBV_QPT_RC;
  wanted.send_cq = wanted.recv_cq = cq_.get();
  wanted.cap = {1, kReceiveSlots, 1, 1, 0};
  wanted.sq_sig_all = 1;
  CHECK_EQ(rdma_create_qp(id_.get(), pd_.get(), &wanted), 0);
  qp_.reset(id_.get());
  for (uint64_t slot = 0; slot < kReceiveSlots; ++slot) post_receive(slot);
}

void RawConnection::post_receive(uint64_t slot) {
  ibv_sge part{reinterpret_cast<uintptr_t>(&memory_[slot * kSlotSize]), kSlotSize, region_->lkey};
  ibv_recv_wr request{slot, nullptr, &part, 1};
  ibv_recv_wr* refused = nullptr;
  CHECK_EQ(ibv_post_recv(qp_->qp, &request, &refused), 0);
}

void RawConnection::poll_queue() {
  for (ibv_wc completion{}; ibv_poll_cq(cq_.get(), 1, &completion) == 1;) {
    if (completion.wr_id == kReceiveSlots) {
      verdict_ = completion.status;
    } else if (completion.status == IBV_WC_SUCCESS) {
      std::string packet = memory_.substr(completion.wr_id * kSlotSize, completion.byte_len);
      if (!packet.empty()) packets_.push_back(std::move(packet));
      post_receive(completion.wr_id);
    }
  }
}

ibv_wc_status RawConnection::transfer(ibv_wr_opcode opcode, const wire::RndvFrag& remote) {
  CHECK_LE(remote.size, kWorkSize);
  ibv_sge part{reinterpret_cast<uintptr_t>(&memory_[kWorkArea]), remote.size, region_->lkey};
  ibv_send_wr request{};
  request.wr_id = kReceiveSlots;
  request.opcode = opcode;
  request.sg_list = &part;
  request.num_sge = remote.size != 0 ? 1 : 0;
  request.wr.rdma = {remote.address, remote.key};
  ibv_send_wr* refused = nullptr;
  CHECK_EQ(ibv_post_send(qp_->qp, &request, &refused), 0);
  return wait_for("the raw peer's request", [&] {
    // Disconnecting flushes it.
    is_disconnected();
    poll_queue();
    return std::exchange(verdict_, {});
  });
}

ibv_wc_status RawConnection::send(const std::string& packet) {
  CHECK_LE(packet.size(), kWorkSize);
  packet.copy(&memory_[kWorkArea], packet.size());
  return transfer(IBV_WR_SEND, {.size = static_cast<uint32_t>(packet.size())});
}

ibv_wc_status RawConnection::read(const wire::RndvFrag& from, std::string& bytes) {
  const ibv_wc_status status = transfer(IBV_WR_RDMA_READ, from);
  bytes = memory_.substr(kWorkArea, from.size);
  return status;
}

ibv_wc_status RawConnection::write(const wire::RndvFrag& to) {
  return transfer(IBV_WR_RDMA_WRITE, to);
}

std::string RawConnection::receive() {
  wait_until("a packet for the raw peer", [&] {
    poll_queue();
    return !packets_.empty();
  });
  std::string packet = std::move(packets_.front());
  packets_.pop_front();
  return packet;
}

bool RawConnection::is_disconnected() {
  if (const std::optional<RawId::CmEvent> event = id_.take_event(); event && !is_disconnected_) {
    CHECK_EQ(event->type, RDMA_CM_EVENT_DISCONNECTED);
    rdma_disconnect(id_.get());
    is_disconnected_ = true;
  }
  return is_disconnected_;
}

RawPeer::RawPeer() { CHECK_EQ(rdma_listen(get(), 4), 0); }

std::unique_ptr<RawConnection> RawPeer::connect(const FaultNode& node, uint64_t attempt) const {
  auto connection = std::make_unique<RawConnection>(node.name(), pack(handshake(attempt)));
  CHECK(connection->is_accepted());
  CHECK_EQ(connection->send(""), IBV_WC_SUCCESS);
  return connection;
}

}  // namespace faults
