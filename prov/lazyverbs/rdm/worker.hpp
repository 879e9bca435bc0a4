#pragma once

#include "rdm/atomics.hpp"
#include "rdm/eager.hpp"
#include "rdm/peer_table.hpp"
#include "rdm/receiver.hpp"
#include "rdm/rma.hpp"
#include "rdm/short_send.hpp"
#include "transport/rc/iface.hpp"
#include "transport/self/ep.hpp"
#include "transport/shm/iface.hpp"

namespace lazyverbs {

// What an enabled RDM endpoint is built from. All of it outlives the worker.
struct WorkerParams {
  Executor executor;
  ProtectionDomain& protection_domain;
  MrCache& mr_cache;
  ConnectionManager& connections;
  LivenessWord& liveness;
  AddressTable& addresses;
  const MrMap& mr_map;
  Reporter& reporter;
  bool automatic_progress;
  bool report_unknown_sources;
  AuthKey key{};
  std::optional<uint8_t> traffic_class{};
  bool orders_rma_with_atomics = false;
  bool may_share_memory = true;
};

// An RDM endpoint's protocol: it joins the transports below to the outbox and the receiver.
// Every call needs the domain's lock.
class Worker final : public ProgressSource, public IfaceEvents, Outbox::Host, Immovable {
 public:
  explicit Worker(const WorkerParams& parts);
  ~Worker();

  // Port 0 picks a free one.
  [[nodiscard]] int listen(const Address& local);
  const Address& name() const { return has_verbs() ? rc_.name() : shm_.name(); }

  PeerTable& peers() { return peers_; }
  Outbox& outbox() { return outbox_; }
  Receiver& receiver() { return receiver_; }

  // These give a libfabric result.
  int send(fi_addr_t destination, const SendArgs& message);
  int rma(fi_addr_t target, const RmaArgs& args);
  int atomic(fi_addr_t target, const AtomicArgs& args);
  int receive(const RecvArgs& args);
  void deliver(Receiver::Pairing pairing) noexcept;
  void cancel(const void* context);

  // For FI_MORE over verbs. Until the batch ends, the short paths are diverted, so that whatever
  // call comes next can end it. So does a poll.
  bool is_batching() const { return peers_.is_diverted(); }
  void begin_batch();
  void end_batch() noexcept;

  // Closing begins with the first call, and is safe once one gives true.
  bool wind_down();

  void prepare_to_sleep() noexcept override;
  bool drain() noexcept override;

  Route& route_to(const Address& address) override { return peers_.at(address); }
  void on_iface_opened() noexcept override { choose_poll(); }
  void on_ready(Route& route) noexcept override;
  void on_paused(Route& route) noexcept override { outbox_.on_paused(static_cast<Peer&>(route)); }
  void on_restarted(Route& route) noexcept override;
  void on_progress(Route& route) noexcept override {
    outbox_.mark_stalled(static_cast<Peer&>(route));
  }
  bool has_work_with(Route& route) const noexcept override {
    return static_cast<Peer&>(route).has_work();
  }
  void on_lost(Route& route, int error) noexcept override;
  void on_unreachable(Route& route, int error) noexcept override;
  [[gnu::always_inline]] void on_packet(Route& route, Bytes packet) noexcept override {
    auto& peer = static_cast<Peer&>(route);
    if (!receiver_.on_plain_message<true>(peer, packet)) [[unlikely]] {
      on_other_packet(peer, packet);
    }
  }
  void on_copied(Route& route, Bytes bytes) noexcept override;
  bool has_exposed(Route& route, AddressRange range) const noexcept override;
  void on_completion(Route& route, Completion completion, int error,
                     int device_status) noexcept override {
    outbox_.on_completion(static_cast<Peer&>(route), completion, error, device_status);
  }

 private:
  void connect(Peer& peer) override;
  bool has_verbs() const { return !params_.protection_domain.port().node_local; }
  void choose_poll() noexcept;
  template <bool Verbs, bool SharedMemory>
  static void poll_ifaces(ProgressSource& source) noexcept;
  [[gnu::noinline]] void handle_completions(int count) noexcept;
  [[gnu::noinline]] void handle_records() noexcept;
  bool has_pending();
  void on_other_packet(Peer& peer, Bytes bytes) noexcept;
  void handle_packet(Peer& peer, std::optional<Packet> packet) noexcept;
  void forget_idle_peers();
  bool dispatch(Peer& peer, Packet& packet);
  // Does the work that the last calls have made possible.
  void progress_pending() noexcept;
  // Runs `attempt` for the peer at `index`, and once more after some progress if it had no room.
  // That gives the protocol by which the `size` bytes go, or nothing.
  template <class Attempt>
  int transmit(fi_addr_t index, uint64_t flags, size_t size, Attempt attempt);

  // The peers' Eps refer to the transports, so those are declared first.
  const IfaceParams params_;
  rc::Iface rc_;
  shm::Iface shm_;
  Timer sweep_;
  PeerTable peers_;
  Outbox outbox_;
  Acks acks_;
  Receiver receiver_;
  const MrMap& mr_map_;
  self::Ep* loopback_ = nullptr;
  const bool orders_rma_with_atomics_;
  const bool may_share_memory_;
  bool closing_ = false;
  bool was_flushed_ = false;
};

}  // namespace lazyverbs
