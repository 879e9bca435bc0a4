#include "rdm/worker.hpp"

#include <new>

#include "rdm/fence.hpp"
#include "util/limits.hpp"
#include "util/log.hpp"
#include "util/settings.hpp"

namespace lazyverbs {

Worker::Worker(const WorkerParams& parts)
    : ProgressSource(poll_ifaces<false, false>),
      params_{parts.executor, parts.protection_domain,  parts.mr_cache, parts.reporter,
              *this,          parts.automatic_progress, parts.key,      parts.traffic_class},
      rc_(params_, parts.connections),
      shm_(params_, parts.mr_map, parts.liveness),
      sweep_(parts.executor, [this] { forget_idle_peers(); }),
      peers_(parts.addresses, sweep_),
      outbox_(parts.executor, parts.reporter, *this),
      acks_(outbox_),
      receiver_(outbox_, acks_, parts.report_unknown_sources),
      mr_map_(parts.mr_map),
      orders_rma_with_atomics_(parts.orders_rma_with_atomics),
      may_share_memory_(parts.may_share_memory && settings().shared_memory) {}

Worker::~Worker() {
  peers_.for_each([this](Peer& peer) {
    // The device lets go of the operations' buffers with the Ep.
    peer.ep.reset();
    outbox_.discard(peer);
  });
}

int Worker::listen(const Address& local) {
  if (const int error = has_verbs() ? rc_.listen(local) : 0) return error;
  const Address& wanted = has_verbs() ? name() : local;
  const int error = may_share_memory_ ? shm_.listen(wanted) : 0;
  if (error == 0) return 0;
  LV_WARN(
      EP_CTRL, "%s cannot listen for peers on this node: %s; %s", wanted.text().c_str(),
      describe(error),
      remedy_for_resource(error, "choose a free port, or widen FI_LAZYVERBS_PORT_RANGE").c_str());
  // They can still come through the device.
  return has_verbs() ? 0 : error;
}

void Worker::connect(Peer& peer) {
  const DeferCancellation defer;
  if (peer.address == name()) {
    auto ep = std::make_unique<self::Ep>(peer, *this, mr_map_);
    loopback_ = ep.get();
    peer.ep = std::move(ep);
  } else if (!shm_.is_listening() || !shm_.connect(peer, !has_verbs())) {
    rc_.connect(peer);
  }
}

template <class Attempt>
int Worker::transmit(fi_addr_t index, uint64_t flags, size_t size, Attempt attempt) {
  Peer* peer = peers_.at(index);
  if (peer == nullptr) {
    end_batch();
    return -FI_EINVAL;
  }
  if ((flags & FI_MORE) != 0 && peer->qp != nullptr) begin_batch();
  // No completion makes a sender on this transport poll, and it must hear if it is throttled. The
  // short path comes here once for each lap of the ring.
  if (peer->fifos != nullptr && shm_.poller().has_events()) handle_records();
  bool needs_fence = (flags & FI_FENCE) != 0;
  const auto try_once = [&] {
    needs_fence = needs_fence && !Fence::raise(outbox_, *peer);
    const std::optional<Protocol> protocol = needs_fence ? std::nullopt : attempt(*peer);
    // A key that is wrong on its face fails without an Ep.
    if (protocol && peer->ep) outbox_.traffic().add(peer->ep->kind(), *protocol, size);
    return protocol.has_value();
  };
  bool accepted = try_once();
  if (!accepted) {
    // A caller that only retries, and reads no queue, must get through in the end.
    progress();
    accepted = try_once();
  }
  progress_pending();
  if ((flags & FI_MORE) == 0) end_batch();
  return accepted ? 0 : -FI_EAGAIN;
}

int Worker::send(fi_addr_t destination, const SendArgs& message) {
  return transmit(destination, message.flags, message.payload.size(),
                  [&](Peer& peer) { return send_message(outbox_, peer, message); });
}

int Worker::rma(fi_addr_t target, const RmaArgs& args) {
  return transmit(target, args.flags, args.local.size(), [&](Peer& peer) {
    const bool has_turn = !orders_rma_with_atomics_ || Fence::order_one_sided(outbox_, peer, false);
    return if_accepted(has_turn && start_rma(outbox_, peer, args), Protocol::Rma);
  });
}

int Worker::atomic(fi_addr_t target, const AtomicArgs& args) {
  return transmit(
      target, args.flags, std::max(args.operand.size(), args.result.size()), [&](Peer& peer) {
        const bool has_turn =
            !orders_rma_with_atomics_ || Fence::order_one_sided(outbox_, peer, true);
        return if_accepted(has_turn && start_atomic(outbox_, peer, args), Protocol::Atomic);
      });
}

int Worker::receive(const RecvArgs& args) {
  end_batch();

  const int result = (args.flags & (FI_PEEK | FI_CLAIM)) != 0 ? receiver_.peek_or_claim(args)
                                                              : receiver_.post(args);
  // Only afterwards. MPICH probes its own queue and then ours, and its next receive from any source
  // goes wrong if we find a message before it has polled for itself.
  if ((args.flags & FI_PEEK) != 0) progress();
  progress_pending();
  return result;
}

void Worker::deliver(Receiver::Pairing pairing) noexcept {
  receiver_.deliver(pairing);
  progress_pending();
}

void Worker::cancel(const void* context) {
  if (receiver_.cancel(context) || context == nullptr) return;
  outbox_.cancel(context);
  progress_pending();
}

template <bool Verbs, bool SharedMemory>
void Worker::poll_ifaces(ProgressSource& source) noexcept {
  auto& self = static_cast<Worker&>(source);
  if (SharedMemory && self.shm_.poller().has_events()) self.handle_records();
  if (const int count = Verbs ? self.rc_.poll() : 0; count > 0) self.handle_completions(count);
}

void Worker::choose_poll() noexcept {
  if (is_batching()) {
    return poll_with([](ProgressSource& self) noexcept {
      static_cast<Worker&>(self).end_batch();
      self.progress();
    });
  }
  if (!shm_.poller().is_open()) return poll_with(poll_ifaces<true, false>);
  poll_with(rc_.is_open() ? poll_ifaces<true, true> : poll_ifaces<false, true>);
}

void Worker::begin_batch() {
  rc_.queues()->begin_batch();
  peers_.divert_short_paths(true);
  receiver_.divert(Receiver::Batch, true);
  choose_poll();
}

void Worker::end_batch() noexcept {
  if (!is_batching()) return;
  rc_.queues()->end_batch();
  peers_.divert_short_paths(false);
  receiver_.divert(Receiver::Batch, false);
  choose_poll();
}

inline bool Worker::has_pending() {
  return acks_.any_owed() || outbox_.has_work() || loopback_ != nullptr ||
         shm_.poller().owes_completions();
}

void Worker::handle_completions(int count) noexcept {
  rc_.dispatch(count, *this);
  if (has_pending()) progress_pending();
}

void Worker::handle_records() noexcept {
  shm_.poller().dispatch(*this);
  if (has_pending()) progress_pending();
}

void Worker::progress_pending() noexcept {
  do {
    acks_.send_all();
    if (outbox_.has_work()) outbox_.progress_pending();
  } while (shm_.poller().deliver_completions() || (loopback_ != nullptr && loopback_->poll()));
}

bool Worker::drain() noexcept {
  end_batch();
  bool found = false;
  for (unsigned polls = rc_.polls_to_drain(); polls != 0; --polls) {
    const int count = rc_.poll();
    if (count <= 0) break;
    handle_completions(count);
    found = true;
  }
  shm::Poller& poller = shm_.poller();
  for (unsigned polls = poller.is_open() ? shm::Poller::kPollsToDrain : 0;
       polls != 0 && poller.has_events(); --polls) {
    handle_records();
  }
  progress_pending();
  return found;
}

void Worker::prepare_to_sleep() noexcept {
  // Under automatic progress the async thread does the waiting.
  if (!params_.automatic_progress) {
    rc_.rearm();
    shm_.poller().rearm();
  }
  drain();
}

void Worker::on_ready(Route& route) noexcept {
  auto& peer = static_cast<Peer&>(route);
  if (peer.ep->kind() == Ep::Kind::SharedMemory) {
    peer.fifos = &static_cast<shm::Ep&>(*peer.ep).fifos();
  } else {
    peer.qp = &static_cast<rc::Ep&>(*peer.ep).qp();
    if (const uint32_t limit = peer.qp->inline_limit(); limit >= sizeof(Header)) {
      peer.inline_room = static_cast<uint16_t>(limit - sizeof(Header) + 1);
    }
  }
  outbox_.on_ready(peer);
  progress_pending();
  end_batch();
}

void Worker::on_unreachable(Route& route, int error) noexcept {
  if (has_verbs()) {
    error = without_exceptions([&] {
      rc_.connect(route);
      return 0;
    });
  }
  if (error != 0) on_lost(route, error);
}

void Worker::on_lost(Route& route, int error) noexcept {
  auto& peer = static_cast<Peer&>(route);
  LV_INFO(EP_CTRL, "the connection to %s ended: %s", peer.address.text().c_str(), describe(error));
  outbox_.on_lost(peer, error);
  receiver_.on_lost(peer, error);
}

void Worker::on_restarted(Route& route) noexcept {
  auto& peer = static_cast<Peer&>(route);
  outbox_.on_restarted(peer);
  receiver_.on_lost(peer, -FI_ECONNRESET);
}

void Worker::on_other_packet(Peer& peer, Bytes bytes) noexcept {
  if (receiver_.has_unusual_receives() && receiver_.on_plain_message<false>(peer, bytes)) return;
  if (bytes.size() < sizeof(Header) && peer.ep->on_signal(bytes)) return;
  handle_packet(peer, Packet::parse(bytes));
}

void Worker::on_copied(Route& route, Bytes bytes) noexcept {
  handle_packet(static_cast<Peer&>(route),
                Packet{.header = {.type = PacketType::EagerMiddle}, .body = bytes});
}

bool Worker::has_exposed(Route& route, AddressRange range) const noexcept {
  // NOLINTNEXTLINE(readability-use-anyofallof): the list has no standard iterator.
  for (const Request& request : static_cast<Peer&>(route).requests) {
    if (request.has_exposed(range)) return true;
  }
  return false;
}

inline void Worker::handle_packet(Peer& peer, std::optional<Packet> packet) noexcept {
  try {
    if (packet && dispatch(peer, *packet)) return;
    LV_WARN(EP_DATA, "%s sent a malformed packet and is disconnected; run one release on all nodes",
            peer.address.text().c_str());
    peer.ep->abort(-FI_EIO);
  } catch (const std::bad_alloc&) {
    outbox_.abort_for_memory(peer);
  }
}

bool Worker::dispatch(Peer& peer, Packet& packet) {
  switch (packet.header.type) {
    case PacketType::EagerOnly:
    case PacketType::EagerFirst:
    case PacketType::EagerMiddle:
    case PacketType::EagerCma:
    case PacketType::Rts:
    case PacketType::Listed:
      return receiver_.on_packet(peer, packet);
    case PacketType::Cts:
    case PacketType::RndvFrag:
    case PacketType::RndvData:
    case PacketType::RndvAck:
    case PacketType::Ats:
    case PacketType::Held:
      return outbox_.on_reply(peer, packet);
    case PacketType::Ack:
      return outbox_.on_ack(peer, packet.header.id);
    case PacketType::Result:
      return outbox_.on_result(peer, packet);
    case PacketType::Atomic:
      return serve_atomic(mr_map_, outbox_, acks_, peer, packet);
    case PacketType::Written:
      report_remote_data(outbox_.reporter(), peer, FI_RMA | FI_REMOTE_WRITE, packet.header.value,
                         packet.data);
      return true;
    case PacketType::FlowControl:
      outbox_.on_flow_control(peer, packet.header.id);
      return true;
  }
  return false;
}

void Worker::forget_idle_peers() {
  std::unordered_set<const Peer*> referenced;
  receiver_.for_each_referenced_peer([&](const Peer* peer) { referenced.insert(peer); });
  peers_.forget_idle(referenced);
}

bool Worker::wind_down() {
  if (!std::exchange(closing_, true)) receiver_.withdraw_receives();
  drain();
  const auto holds_for_all = [this](auto is_done) {
    bool holds = true;
    peers_.for_each([&](Peer& peer) {
      // What we keep for ourselves can no longer be received.
      if (peer.address != name()) holds = is_done(peer) && holds;
    });
    return holds;
  };
  was_flushed_ = was_flushed_ || holds_for_all(Outbox::is_flushed);
  return was_flushed_ && holds_for_all([](Peer& peer) { return !peer.ep || peer.ep->close(); });
}

}  // namespace lazyverbs
