#pragma once

#include "link/loopback.hpp"
#include "link/rc/rc_link.hpp"
#include "link/shm/shm_link.hpp"
#include "protocol/atomics.hpp"
#include "protocol/express.hpp"
#include "protocol/peer_table.hpp"
#include "protocol/receiver.hpp"
#include "protocol/rma.hpp"
#include "protocol/sender.hpp"

namespace lazyverbs {

// What an enabled RDM endpoint is built from. All of it outlives the engine.
struct EngineParts {
  Executor executor;
  ProtectionDomain& protection_domain;
  PinCache& pins;
  ConnectionManager& connections;
  shm::Pulse& pulse;
  AddressTable& addresses;
  const RegionTable& regions;
  Reporter& reporter;
  bool automatic_progress;
  bool report_unknown_sources;
  AuthKey key{};
  std::optional<uint8_t> traffic_class{};
  bool orders_rma_with_atomics = false;
  bool may_share_memory = true;
};

// An RDM endpoint's protocol: it joins the links below to the outbox and the receiver.
// Every call needs the domain's gate.
class Engine final : public ProgressSource, public LinkEvents, Outbox::Host, Immovable {
 public:
  explicit Engine(const EngineParts& parts);
  ~Engine();

  // Port 0 picks a free one.
  [[nodiscard]] int listen(const Address& local);
  const Address& name() const { return has_verbs() ? rc_.name() : shm_.name(); }

  PeerTable& peers() { return peers_; }
  Outbox& outbox() { return outbox_; }
  Receiver& receiver() { return receiver_; }

  // These give a libfabric result.
  int send(fi_addr_t destination, const Outgoing& message);
  int move(fi_addr_t target, const RmaRequest& request);
  int update(fi_addr_t target, const AtomicRequest& request);
  int receive(const Incoming& incoming);
  void deliver(Receiver::Pairing pairing) noexcept;
  void cancel(const void* context);

  // For FI_MORE over verbs. Until the batch ends, the express paths are diverted, so that whatever
  // call comes next can end it. So does a poll.
  bool is_batching() const { return peers_.is_diverted(); }
  void begin_batch();
  void end_batch() noexcept;

  // Closing begins with the first call, and is safe once one gives true.
  bool wind_down();

  void prepare_to_sleep() noexcept override;
  bool catch_up() noexcept override;

  Route& route_to(const Address& address) override { return peers_.at(address); }
  void on_link_opened() noexcept override { choose_poll(); }
  void on_ready(Route& route) noexcept override;
  void on_paused(Route& route) noexcept override { outbox_.on_paused(static_cast<Peer&>(route)); }
  void on_restarted(Route& route) noexcept override;
  void on_news(Route& route) noexcept override { outbox_.mark_stalled(static_cast<Peer&>(route)); }
  bool has_work_with(Route& route) const noexcept override {
    return static_cast<Peer&>(route).has_work();
  }
  void on_lost(Route& route, int error) noexcept override;
  void on_not_local(Route& route, int error) noexcept override;
  [[gnu::always_inline]] void on_packet(Route& route, Bytes packet) noexcept override {
    auto& peer = static_cast<Peer&>(route);
    if (!receiver_.on_plain_message<true>(peer, packet)) [[unlikely]] {
      on_other_packet(peer, packet);
    }
  }
  void on_borrowed(Route& route, Bytes bytes) noexcept override;
  bool has_granted(Route& route, AddressRange range) const noexcept override;
  void on_receipt(Route& route, Receipt receipt, int error, int device_status) noexcept override {
    outbox_.on_receipt(static_cast<Peer&>(route), receipt, error, device_status);
  }

 private:
  void dial(Peer& peer) override;
  bool has_verbs() const { return !environment_.protection_domain.port().node_local; }
  void choose_poll() noexcept;
  template <bool Verbs, bool SharedMemory>
  static void poll_links(ProgressSource& source) noexcept;
  [[gnu::noinline]] void handle_completions(int count) noexcept;
  [[gnu::noinline]] void handle_records() noexcept;
  bool is_unsettled();
  void on_other_packet(Peer& peer, Bytes bytes) noexcept;
  void handle_packet(Peer& peer, std::optional<Packet> packet) noexcept;
  void forget_idle_peers();
  bool dispatch(Peer& peer, Packet& packet);
  // Does the work that the last calls have made possible.
  void settle() noexcept;
  // Runs `attempt` for the peer at `index`, and once more after some progress if it had no room.
  // That gives the protocol by which the `size` bytes go, or nothing.
  template <class Attempt>
  int transmit(fi_addr_t index, uint64_t flags, size_t size, Attempt attempt);

  // The peers' channels refer to the links, so those are declared first.
  const LinkEnvironment environment_;
  rc::RcLink rc_;
  shm::ShmLink shm_;
  Timer sweep_;
  PeerTable peers_;
  Outbox outbox_;
  Acks acks_;
  Receiver receiver_;
  const RegionTable& regions_;
  Loopback* loopback_ = nullptr;
  const bool orders_rma_with_atomics_;
  const bool may_share_memory_;
  bool closing_ = false;
  bool was_flushed_ = false;
};

}  // namespace lazyverbs
