#include "protocol/engine.hpp"

#include <new>

#include "base/log.hpp"
#include "protocol/fence.hpp"

namespace lazyverbs {

Engine::Engine(const EngineParts& parts)
    : rc_({parts.executor, parts.protection_domain, parts.reporter, *this,
           parts.automatic_progress},
          parts.connections),
      sweep_(parts.executor, [this] { forget_idle_peers(); }),
      peers_(parts.addresses, sweep_),
      outbox_(parts.executor, parts.reporter, *this),
      acks_(outbox_),
      receiver_(outbox_, acks_, parts.report_unknown_sources),
      regions_(parts.regions) {}

Engine::~Engine() {
  peers_.for_each([this](Peer& peer) {
    // The device lets go of the operations' buffers with the channel.
    peer.channel.reset();
    outbox_.discard(peer);
  });
}

void Engine::dial(Peer& peer) {
  if (peer.address != name()) return rc_.dial(peer);
  auto channel = std::make_unique<Loopback>(peer, *this, regions_);
  loopback_ = channel.get();
  peer.channel = std::move(channel);
}

template <class Attempt>
int Engine::transmit(fi_addr_t index, uint64_t flags, Attempt attempt) {
  Peer* peer = peers_.at(index);
  if (peer == nullptr) return -FI_EINVAL;
  const auto try_once = [&] {
    return ((flags & FI_FENCE) == 0 || Fence::raise(outbox_, *peer)) && attempt(*peer);
  };
  bool accepted = try_once();
  if (!accepted) {
    // A caller that only retries, and reads no queue, must get through in the end.
    progress();
    accepted = try_once();
  }
  settle();
  return accepted ? 0 : -FI_EAGAIN;
}

int Engine::send(fi_addr_t destination, const Outgoing& message) {
  return transmit(destination, message.flags,
                  [&](Peer& peer) { return send_message(outbox_, peer, message); });
}

int Engine::move(fi_addr_t target, const RmaRequest& request) {
  return transmit(target, request.flags,
                  [&](Peer& peer) { return start_rma(outbox_, peer, request); });
}

int Engine::update(fi_addr_t target, const AtomicRequest& request) {
  return transmit(target, request.flags,
                  [&](Peer& peer) { return start_atomic(outbox_, peer, request); });
}

int Engine::receive(const Incoming& incoming) {
  if ((incoming.flags & FI_PEEK) != 0) progress();
  const int result = (incoming.flags & (FI_PEEK | FI_CLAIM)) != 0
                         ? receiver_.peek_or_claim(incoming)
                         : receiver_.post(incoming);
  settle();
  return result;
}

void Engine::deliver(Receiver::Pairing pairing) noexcept {
  receiver_.deliver(pairing);
  settle();
}

void Engine::cancel(const void* context) {
  bool found = receiver_.cancel(context);
  if (found || context == nullptr) return;
  peers_.for_each([&](Peer& peer) { found = found || outbox_.cancel(peer, context); });
  settle();
}

void Engine::handle(int completions) noexcept {
  rc_.dispatch(completions, *this);
  if (acks_.any_owed() || outbox_.has_work() || loopback_ != nullptr) settle();
}

void Engine::settle() noexcept {
  do {
    acks_.pay_all();
    if (outbox_.has_work()) outbox_.settle();
  } while (loopback_ != nullptr && loopback_->poll());
}

bool Engine::catch_up() noexcept {
  bool found = false;
  for (unsigned polls = rc_.polls_to_catch_up(); polls != 0; --polls) {
    const int count = rc_.poll();
    if (count <= 0) break;
    handle(count);
    found = true;
  }
  settle();
  return found;
}

void Engine::prepare_to_sleep() noexcept {
  rc_.rearm();
  catch_up();
}

void Engine::on_ready(Route& route) noexcept {
  auto& peer = static_cast<Peer&>(route);
  peer.wire = &static_cast<rc::RcChannel&>(*peer.channel).wire();
  // The express path counts nothing.
  if (peer.wire->inline_limit() >= sizeof(Header) && !outbox_.reporter().counts(FI_SEND)) {
    peer.inline_room = peer.wire->inline_limit() - sizeof(Header) + 1;
  }
  outbox_.on_ready(peer);
  outbox_.settle();
}

void Engine::on_lost(Route& route, int error) noexcept {
  auto& peer = static_cast<Peer&>(route);
  LV_INFO(EP_CTRL, "the connection to %s ended: %s", peer.address.text().c_str(), describe(error));
  outbox_.on_lost(peer, error);
  receiver_.on_lost(peer, error);
}

void Engine::on_other_packet(Peer& peer, Bytes bytes) noexcept {
  // The link's own greeting.
  if (bytes.empty()) return;
  std::optional<Packet> packet = Packet::parse(bytes);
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
    case PacketType::Offer:
      return receiver_.on_packet(peer, packet);
    case PacketType::Pull:
    case PacketType::Grant:
    case PacketType::Data:
    case PacketType::Release:
    case PacketType::Done:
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
      outbox_.set_throttled(peer, packet.header.id != 0);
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
  bool flushed = true;
  peers_.for_each([&](Peer& peer) {
    // What we keep for ourselves can no longer be received.
    if (peer.address != name()) flushed = Outbox::is_flushed(peer) && flushed;
  });
  return flushed;
}

}  // namespace lazyverbs
