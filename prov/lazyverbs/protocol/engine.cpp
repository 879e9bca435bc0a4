#include "protocol/engine.hpp"

#include <new>

#include "base/limits.hpp"
#include "base/log.hpp"
#include "base/settings.hpp"
#include "protocol/fence.hpp"

namespace lazyverbs {

Engine::Engine(const EngineParts& parts)
    : ProgressSource(poll_links<false, false>),
      environment_{parts.executor, parts.protection_domain,  parts.pins, parts.reporter,
                   *this,          parts.automatic_progress, parts.key,  parts.traffic_class},
      rc_(environment_, parts.connections),
      shm_(environment_, parts.regions, parts.pulse),
      sweep_(parts.executor, [this] { forget_idle_peers(); }),
      peers_(parts.addresses, sweep_),
      outbox_(parts.executor, parts.reporter, *this),
      acks_(outbox_),
      receiver_(outbox_, acks_, parts.report_unknown_sources),
      regions_(parts.regions),
      orders_rma_with_atomics_(parts.orders_rma_with_atomics),
      may_share_memory_(parts.may_share_memory && settings().shared_memory) {}

Engine::~Engine() {
  peers_.for_each([this](Peer& peer) {
    // The device lets go of the operations' buffers with the channel.
    peer.channel.reset();
    outbox_.discard(peer);
  });
}

int Engine::listen(const Address& local) {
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

void Engine::dial(Peer& peer) {
  const DeferCancellation defer;
  if (peer.address == name()) {
    auto channel = std::make_unique<Loopback>(peer, *this, regions_);
    loopback_ = channel.get();
    peer.channel = std::move(channel);
  } else if (!shm_.is_listening() || !shm_.dial(peer, !has_verbs())) {
    rc_.dial(peer);
  }
}

template <class Attempt>
int Engine::transmit(fi_addr_t index, uint64_t flags, size_t size, Attempt attempt) {
  Peer* peer = peers_.at(index);
  if (peer == nullptr) {
    end_batch();
    return -FI_EINVAL;
  }
  if ((flags & FI_MORE) != 0 && peer->wire != nullptr) begin_batch();
  // No completion makes a sender on this link poll, and it must hear if it is throttled. The
  // express path comes here once for each lap of the ring.
  if (peer->conduit != nullptr && shm_.board().has_news()) handle_records();
  bool needs_fence = (flags & FI_FENCE) != 0;
  const auto try_once = [&] {
    needs_fence = needs_fence && !Fence::raise(outbox_, *peer);
    const std::optional<Protocol> protocol = needs_fence ? std::nullopt : attempt(*peer);
    // A key that is wrong on its face fails without a channel.
    if (protocol && peer->channel) outbox_.traffic().add(peer->channel->kind(), *protocol, size);
    return protocol.has_value();
  };
  bool accepted = try_once();
  if (!accepted) {
    // A caller that only retries, and reads no queue, must get through in the end.
    progress();
    accepted = try_once();
  }
  settle();
  if ((flags & FI_MORE) == 0) end_batch();
  return accepted ? 0 : -FI_EAGAIN;
}

int Engine::send(fi_addr_t destination, const Outgoing& message) {
  return transmit(destination, message.flags, message.payload.size(),
                  [&](Peer& peer) { return send_message(outbox_, peer, message); });
}

int Engine::move(fi_addr_t target, const RmaRequest& request) {
  return transmit(target, request.flags, request.local.size(), [&](Peer& peer) {
    const bool has_turn = !orders_rma_with_atomics_ || Fence::order_one_sided(outbox_, peer, false);
    return if_accepted(has_turn && start_rma(outbox_, peer, request), Protocol::Rma);
  });
}

int Engine::update(fi_addr_t target, const AtomicRequest& request) {
  return transmit(target, request.flags, std::max(request.operand.size(), request.result.size()),
                  [&](Peer& peer) {
                    const bool has_turn =
                        !orders_rma_with_atomics_ || Fence::order_one_sided(outbox_, peer, true);
                    return if_accepted(has_turn && start_atomic(outbox_, peer, request),
                                       Protocol::Atomic);
                  });
}

int Engine::receive(const Incoming& incoming) {
  end_batch();

  const int result = (incoming.flags & (FI_PEEK | FI_CLAIM)) != 0
                         ? receiver_.peek_or_claim(incoming)
                         : receiver_.post(incoming);
  // Only afterwards. MPICH probes its own queue and then ours, and its next receive from any source
  // goes wrong if we find a message before it has polled for itself.
  if ((incoming.flags & FI_PEEK) != 0) progress();
  settle();
  return result;
}

void Engine::deliver(Receiver::Pairing pairing) noexcept {
  receiver_.deliver(pairing);
  settle();
}

void Engine::cancel(const void* context) {
  if (receiver_.cancel(context) || context == nullptr) return;
  outbox_.cancel(context);
  settle();
}

template <bool Verbs, bool SharedMemory>
void Engine::poll_links(ProgressSource& source) noexcept {
  auto& self = static_cast<Engine&>(source);
  if (SharedMemory && self.shm_.board().has_news()) self.handle_records();
  if (const int count = Verbs ? self.rc_.poll() : 0; count > 0) self.handle_completions(count);
}

void Engine::choose_poll() noexcept {
  if (is_batching()) {
    return poll_with([](ProgressSource& self) noexcept {
      static_cast<Engine&>(self).end_batch();
      self.progress();
    });
  }
  if (!shm_.board().is_open()) return poll_with(poll_links<true, false>);
  poll_with(rc_.is_open() ? poll_links<true, true> : poll_links<false, true>);
}

void Engine::begin_batch() {
  rc_.queues()->begin_batch();
  peers_.divert_express_paths(true);
  receiver_.divert(Receiver::Batch, true);
  choose_poll();
}

void Engine::end_batch() noexcept {
  if (!is_batching()) return;
  rc_.queues()->end_batch();
  peers_.divert_express_paths(false);
  receiver_.divert(Receiver::Batch, false);
  choose_poll();
}

inline bool Engine::is_unsettled() {
  return acks_.any_owed() || outbox_.has_work() || loopback_ != nullptr ||
         shm_.board().owes_receipts();
}

void Engine::handle_completions(int count) noexcept {
  rc_.dispatch(count, *this);
  if (is_unsettled()) settle();
}

void Engine::handle_records() noexcept {
  shm_.board().dispatch(*this);
  if (is_unsettled()) settle();
}

void Engine::settle() noexcept {
  do {
    acks_.pay_all();
    if (outbox_.has_work()) outbox_.settle();
  } while (shm_.board().deliver_receipts() || (loopback_ != nullptr && loopback_->poll()));
}

bool Engine::catch_up() noexcept {
  end_batch();
  bool found = false;
  for (unsigned polls = rc_.polls_to_catch_up(); polls != 0; --polls) {
    const int count = rc_.poll();
    if (count <= 0) break;
    handle_completions(count);
    found = true;
  }
  shm::Switchboard& board = shm_.board();
  for (unsigned polls = board.is_open() ? shm::Switchboard::kDispatchesToCatchUp : 0;
       polls != 0 && board.has_news(); --polls) {
    handle_records();
  }
  settle();
  return found;
}

void Engine::prepare_to_sleep() noexcept {
  // Under automatic progress the service thread does the waiting.
  if (!environment_.automatic_progress) {
    rc_.rearm();
    shm_.board().rearm();
  }
  catch_up();
}

void Engine::on_ready(Route& route) noexcept {
  auto& peer = static_cast<Peer&>(route);
  if (peer.channel->kind() == Channel::Kind::SharedMemory) {
    peer.conduit = &static_cast<shm::ShmChannel&>(*peer.channel).conduit();
  } else {
    peer.wire = &static_cast<rc::RcChannel&>(*peer.channel).wire();
    if (const uint32_t limit = peer.wire->inline_limit(); limit >= sizeof(Header)) {
      peer.inline_room = static_cast<uint16_t>(limit - sizeof(Header) + 1);
    }
  }
  outbox_.on_ready(peer);
  settle();
  end_batch();
}

void Engine::on_not_local(Route& route, int error) noexcept {
  if (has_verbs()) {
    error = without_exceptions([&] {
      rc_.dial(route);
      return 0;
    });
  }
  if (error != 0) on_lost(route, error);
}

void Engine::on_lost(Route& route, int error) noexcept {
  auto& peer = static_cast<Peer&>(route);
  LV_INFO(EP_CTRL, "the connection to %s ended: %s", peer.address.text().c_str(), describe(error));
  outbox_.on_lost(peer, error);
  receiver_.on_lost(peer, error);
}

void Engine::on_restarted(Route& route) noexcept {
  auto& peer = static_cast<Peer&>(route);
  outbox_.on_restarted(peer);
  receiver_.on_lost(peer, -FI_ECONNRESET);
}

void Engine::on_other_packet(Peer& peer, Bytes bytes) noexcept {
  if (receiver_.has_unusual_receives() && receiver_.on_plain_message<false>(peer, bytes)) return;
  if (bytes.size() < sizeof(Header) && peer.channel->on_signal(bytes)) return;
  handle_packet(peer, Packet::parse(bytes));
}

void Engine::on_borrowed(Route& route, Bytes bytes) noexcept {
  handle_packet(static_cast<Peer&>(route),
                Packet{.header = {.type = PacketType::More}, .body = bytes});
}

bool Engine::has_granted(Route& route, AddressRange range) const noexcept {
  // NOLINTNEXTLINE(readability-use-anyofallof): the list has no standard iterator.
  for (const Operation& operation : static_cast<Peer&>(route).operations) {
    if (operation.has_granted(range)) return true;
  }
  return false;
}

inline void Engine::handle_packet(Peer& peer, std::optional<Packet> packet) noexcept {
  try {
    if (packet && dispatch(peer, *packet)) return;
    LV_WARN(EP_DATA, "%s sent a malformed packet and is disconnected; run one release on all nodes",
            peer.address.text().c_str());
    peer.channel->abort(-FI_EIO);
  } catch (const std::bad_alloc&) {
    outbox_.abort_for_memory(peer);
  }
}

bool Engine::dispatch(Peer& peer, Packet& packet) {
  switch (packet.header.type) {
    case PacketType::Message:
    case PacketType::Start:
    case PacketType::More:
    case PacketType::Loan:
    case PacketType::Offer:
    case PacketType::Listed:
      return receiver_.on_packet(peer, packet);
    case PacketType::Pull:
    case PacketType::Grant:
    case PacketType::Data:
    case PacketType::Release:
    case PacketType::Done:
    case PacketType::Held:
      return outbox_.on_reply(peer, packet);
    case PacketType::Ack:
      return outbox_.on_ack(peer, packet.header.id);
    case PacketType::Result:
      return outbox_.on_result(peer, packet);
    case PacketType::Atomic:
      return serve_atomic(regions_, outbox_, acks_, peer, packet);
    case PacketType::Written:
      report_remote_data(outbox_.reporter(), peer, FI_RMA | FI_REMOTE_WRITE, packet.header.value,
                         packet.data);
      return true;
    case PacketType::Throttle:
      outbox_.on_throttle(peer, packet.header.id);
      return true;
  }
  return false;
}

void Engine::forget_idle_peers() {
  std::unordered_set<const Peer*> referenced;
  receiver_.for_each_referenced_peer([&](const Peer* peer) { referenced.insert(peer); });
  peers_.forget_idle(referenced);
}

bool Engine::wind_down() {
  if (!std::exchange(closing_, true)) receiver_.withdraw_receives();
  catch_up();
  const auto holds_for_all = [this](auto is_done) {
    bool holds = true;
    peers_.for_each([&](Peer& peer) {
      // What we keep for ourselves can no longer be received.
      if (peer.address != name()) holds = is_done(peer) && holds;
    });
    return holds;
  };
  was_flushed_ = was_flushed_ || holds_for_all(Outbox::is_flushed);
  return was_flushed_ &&
         holds_for_all([](Peer& peer) { return !peer.channel || peer.channel->announce_close(); });
}

}  // namespace lazyverbs
