#include "rdm/worker.hpp"

#include "rdm/fence.hpp"
#include "rdm/rma_target.hpp"

#include <bit>

namespace lazyverbs {

namespace {

bool has_operations(Peer& peer, uint64_t direction) {
  for (const Request& request : peer.requests) {
    if (request.direction() == direction) return true;
  }
  return direction == FI_TRANSMIT ? !peer.awaited_acks.empty()
                                  : peer.assembly != nullptr && peer.assembly->receive != nullptr;
}

}  // namespace

Worker::Worker(const WorkerParams& params)
    : ProgressSource({poll_ifaces<0>, dispatch_ifaces<0>}),
      mr_cache_(params.mr_cache),
      mr_map_(params.mr_map, params.mem_monitor, *this, params.transports.executor.lock,
              params.counts_in_regions),
      revocations_(params.revocations, params.transports.executor, *this),
      transports_({params.transports, mr_cache_, mr_map_, *this}, params.listeners, params.context),
      sweep_(params.transports.executor, [this] { forget_idle_peers(); }),
      peers_(params.addresses, params.transports.executor.lock, sweep_),
      sender_(transports_),
      acks_(sender_),
      receiver_(sender_, acks_, params.report_unknown_sources, params.shared_receives),
      rkey_server_(sender_, mr_map_, params.region_pins, revocations_),
      account_(params.traffic, sender_.traffic, params.transports.executor.lock),
      orders_rma_with_atomics_(params.orders_rma_with_atomics) {}

Worker::~Worker() {
  peers_.for_each([](Peer& peer) {
    // The device lets go of the operations' buffers with the Ep.
    peer.ep.reset();
    Sender::discard(peer);
  });
}

template <class Iface>
[[gnu::always_inline]] inline bool Worker::progress_iface(Iface& iface) noexcept {
  const int count = iface.poll();
  if (count > 0) dispatch_iface<Iface>(count);
  return count > 0;
}

template <class Attempt>
int Worker::transmit(fi_addr_t index, uint64_t flags, size_t size, Attempt attempt) {
  Peer* peer = peers_.at(index);
  if (peer == nullptr) {
    end_batch();
    return -FI_EINVAL;
  }
  if (peer->is_ready()) {
    if ((flags & FI_MORE) != 0 && peer->ep->begin_batch()) set_batching(true);
    // The sender must hear if it is throttled. The short path comes here whenever it has no room.
    transports_.for_each([&](auto& iface) {
      if (iface.kSendsCompleteAtOnce && peer->ep->transport() == iface.kId) progress_iface(iface);
    });
  }
  bool needs_fence = (flags & FI_FENCE) != 0;
  const auto try_once = [&] {
    needs_fence = needs_fence && !Fence::raise(sender_, *peer);
    const std::optional<Protocol> protocol = needs_fence ? std::nullopt : attempt(*peer);
    // A key that is wrong on its face fails without an Ep.
    if (protocol && peer->ep) sender_.traffic.add(peer->ep->transport(), *protocol, size);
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
                  [&](Peer& peer) { return send_message(sender_, peer, message); });
}

int Worker::rma(fi_addr_t target, const RmaArgs& args) {
  return transmit(target, args.flags, args.local.size(), [&](Peer& peer) {
    const bool has_turn = !orders_rma_with_atomics_ || Fence::order_one_sided(sender_, peer, false);
    return if_accepted(has_turn && start_rma(sender_, peer, args), Protocol::Rma);
  });
}

int Worker::atomic(fi_addr_t target, const AtomicArgs& args) {
  return transmit(
      target, args.flags, std::max(args.operand.size(), args.result.size()), [&](Peer& peer) {
        const bool has_turn =
            !orders_rma_with_atomics_ || Fence::order_one_sided(sender_, peer, true);
        return if_accepted(has_turn && start_atomic(sender_, peer, args), Protocol::Atomic);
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
  sender_.cancel(context);
  progress_pending();
}

// Gives what the last Iface's poll gives, which is then a tail call; or -1, if another may have
// events.
template <size_t Open>
int Worker::poll_ifaces(ProgressSource& source) noexcept {
  constexpr size_t kLast = std::bit_floor(Open);
  Transports& transports = static_cast<Worker&>(source).transports_;
  if (transports.any_of<Open - kLast>([](auto& iface) { return iface.may_have_events(); }))
    return -1;
  int found = 0;
  transports.for_each<kLast>([&](auto& iface)
                                 __attribute__((always_inline)) { found = iface.poll(); });
  return found;
}

template <size_t Open>
void Worker::dispatch_ifaces(ProgressSource& source, int found) noexcept {
  auto& self = static_cast<Worker&>(source);
  if (found < 0)
    return self.transports_.for_each<Open>([&](auto& iface) { self.progress_iface(iface); });
  self.transports_.for_each<std::bit_floor(Open)>(
      [&]<class Iface>(Iface& /*iface*/) { self.dispatch_iface<Iface>(found); });
}

void Worker::choose_poll() noexcept {
  static constexpr auto kSteps = []<size_t... Open>(std::index_sequence<Open...>) {
    return std::array<Steps, sizeof...(Open)>{Steps{poll_ifaces<Open>, dispatch_ifaces<Open>}...};
  }(std::make_index_sequence<size_t{1} << Transports::kCount>());
  if (is_batching()) {
    return progress_with({always_dispatch, [](ProgressSource& self, int /*found*/) noexcept {
                            static_cast<Worker&>(self).end_batch();
                            self.progress();
                          }});
  }
  size_t open = 0;
  size_t index = 0;
  transports_.for_each([&](auto& iface) { open |= size_t{iface.is_open()} << index++; });
  progress_with(kSteps[open]);
}

void Worker::set_batching(bool is_batching) noexcept {
  peers_.divert_short_paths(is_batching);
  receiver_.divert(Receiver::Batch, is_batching);
  choose_poll();
}

void Worker::end_batch() noexcept {
  if (!is_batching()) return;
  transports_.for_each([](auto& iface) { iface.ring_doorbells(); });
  set_batching(false);
}

template <class Iface>
void Worker::dispatch_iface(int count) noexcept {
  transports_.get<Iface>().dispatch(count, *this);
  if (acks_.any_owed() || sender_.arbiter.has_work() ||
      transports_.any_of([](auto& iface) { return iface.has_deferred(); })) {
    progress_pending();
  }
}

void Worker::progress_pending() noexcept {
  do {
    acks_.send_all();
    if (sender_.arbiter.has_work()) sender_.arbiter.progress();
  } while (transports_.any_of([](auto& iface) { return iface.run_deferred(); }));
}

void Worker::drain() noexcept {
  end_batch();
  transports_.for_each([this](auto& iface) {
    for (unsigned polls = iface.polls_to_drain(); polls != 0 && progress_iface(iface);) --polls;
  });
  progress_pending();
}

void Worker::prepare_to_sleep() noexcept {
  // Under automatic progress the async thread does the waiting.
  if (!transports_.params().automatic_progress)
    transports_.for_each([](auto& iface) { iface.arm(); });
  drain();
}

void Worker::on_ready(Route& route) noexcept {
  Peer& peer = peer_of(route);
  peer.failure_logged = false;
  rkey_server_.forget(peer);
  sender_.arbiter.reconsider(peer);
  progress_pending();
  end_batch();
}

void Worker::on_paused(Route& route) noexcept {
  sender_.rkeys.forget(peer_of(route));
  sender_.arbiter.reconsider(peer_of(route));
}

void Worker::on_rebound() noexcept {
  receiver_.on_rebound();
  // Whether a send may go short depends on the counters.
  peers_.for_each([this](Peer& peer) { sender_.arbiter.reconsider(peer); });
  progress_pending();
}

void Worker::forget_region(uint64_t handle) noexcept {
  mr_map_.forget(handle);
  revocations_.revoke(handle);
}

void Worker::revoke(std::optional<uint64_t> handle) noexcept {
  rkey_server_.revoke(handle);
  progress_pending();
  end_batch();
}

void Worker::on_unreachable(Route& route, TransportId transport, int error) noexcept {
  error = without_exceptions([&] { return transports_.connect(route, transport) ? 0 : error; });
  if (error != 0) on_lost(route, error);
}

void Worker::on_lost(Route& route, int error) noexcept {
  Peer& peer = peer_of(route);
  LV_INFO(EP_CTRL, "the connection to %s ended: %s", peer.address.text().c_str(), describe(error));
  sender_.on_lost(peer, error);
  receiver_.on_lost(peer, error);
  rkey_server_.forget(peer);
}

void Worker::on_restarted(Route& route) noexcept {
  sender_.on_restarted(peer_of(route));
  receiver_.on_lost(peer_of(route), -FI_ECONNRESET);
}

void Worker::on_other_packet(Peer& peer, Bytes bytes) noexcept {
  if (receiver_.has_unusual_receives() && receiver_.on_plain_message<false>(peer, bytes)) return;
  handle_packet(peer, Packet::parse(bytes));
}

void Worker::on_copied(Route& route, Bytes bytes) noexcept {
  handle_packet(peer_of(route), Packet{.header = {.type = PacketType::EagerMiddle}, .body = bytes});
}

bool Worker::on_write(RemoteMemory to, Bytes bytes) noexcept {
  return serve_short_write(mr_map_, sender_.reporter.bindings(), to, bytes);
}

bool Worker::has_exposed(Route& route, AddressRange range) const noexcept {
  // NOLINTNEXTLINE(readability-use-anyofallof): the list has no standard iterator.
  for (const Request& request : peer_of(route).requests) {
    if (request.has_exposed(range)) return true;
  }
  return false;
}

inline void Worker::handle_packet(Peer& peer, std::optional<Packet> packet) noexcept {
  try {
    if (packet && dispatch_packet(peer, *packet)) return;
    LV_WARN(EP_DATA, "%s sent a malformed packet and is disconnected; run one release on all nodes",
            peer.address.text().c_str());
    peer.ep->abort(-FI_EIO);
  } catch (const std::bad_alloc&) {
    sender_.reporter.abort_for_memory(peer);
  }
}

bool Worker::dispatch_packet(Peer& peer, Packet& packet) {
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
    case PacketType::Rkey:
      return sender_.on_reply(peer, packet);
    case PacketType::Ack:
      return sender_.acks.on_ack(peer, packet.header.id);
    case PacketType::Result:
      return sender_.acks.on_result(peer, packet);
    case PacketType::Atomic:
      return serve_atomic(mr_map_, sender_, acks_, peer, packet);
    case PacketType::Write:
    case PacketType::Read:
      return serve_rma(mr_map_, sender_, acks_, peer, packet);
    case PacketType::Accessed:
      return on_accessed(mr_map_, sender_.reporter.bindings(), peer, packet);
    case PacketType::RkeyRequest:
      return rkey_server_.on_request(peer, packet);
    case PacketType::FlowControl:
      sender_.on_flow_control(peer, packet.header.id);
      return true;
  }
  return false;
}

void Worker::forget_idle_peers() {
  std::unordered_set<const Peer*> referenced;
  receiver_.for_each_referenced_peer([&](const Peer* peer) { referenced.insert(peer); });
  rkey_server_.forget_idle();
  peers_.forget_idle(std::move(referenced));
}

template <class Question>
bool Worker::holds_for_other_peers(Question is_done) {
  bool holds = true;
  peers_.for_each([&](Peer& peer) {
    // What we keep for ourselves would only wait for a receive.
    if (peer.address != name()) holds = is_done(peer) && holds;
  });
  return holds;
}

bool Worker::flush() {
  drain();
  return holds_for_other_peers(Sender::is_flushed);
}

void Worker::restart_flush() {
  peers_.for_each([](Peer& peer) { peer.is_flushing = false; });
}

bool Worker::abandon(uint64_t direction, bool is_overdue) {
  drain();
  bool is_over = true;
  peers_.for_each([&](Peer& peer) {
    const bool is_busy = has_operations(peer, direction);
    const bool is_flushed = !is_busy && (direction == FI_RECV || Sender::is_flushed(peer));
    if (peer.ep && !is_flushed && (is_busy || is_overdue)) peer.ep->disconnect(-FI_ECONNABORTED);
    is_over = is_over && is_flushed && (!peer.ep || peer.ep->status() != Ep::Status::Failing);
  });
  return is_over;
}

bool Worker::wind_down() {
  if (!std::exchange(closing_, true)) receiver_.withdraw_receives();
  drain();
  was_flushed_ = was_flushed_ || holds_for_other_peers(Sender::is_flushed);
  return was_flushed_ &&
         holds_for_other_peers([](Peer& peer) { return !peer.ep || peer.ep->close(); });
}

}  // namespace lazyverbs
