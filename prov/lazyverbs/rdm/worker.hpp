#pragma once

#include "rdm/atomics.hpp"
#include "rdm/peer_table.hpp"
#include "rdm/receiver.hpp"
#include "rdm/rkey_server.hpp"
#include "rdm/rma.hpp"
#include "rdm/send.hpp"
#include "transport/all.hpp"

namespace lazyverbs {

// What an enabled RDM endpoint is built from. All of it outlives the worker.
struct WorkerParams {
  TransportParams transports;
  Listeners& listeners;
  AddressTable& addresses;
  MemMonitor& mem_monitor;
  MrCache& mr_cache;
  MrMap& mr_map;
  RegionPins& region_pins;
  Revocations& revocations;
  TrafficLedger& traffic;
  // Its index in a scalable endpoint.
  uint8_t context = 0;
  SharedPosted* shared_receives = nullptr;
  // It is one of the RegionCounters' targets.
  bool counts_in_regions = false;
  bool report_unknown_sources = false;
  bool orders_rma_with_atomics = false;
};

// The protocol of an RDM endpoint, or of one pair of contexts: it joins the transports below to the
// Sender and the Receiver. Every call needs its lock, and so do its beginning and its end.
class Worker final : public ProgressSource,
                     public IfaceEvents,
                     Revocations::Owner,
                     MrMap::User,
                     Immovable {
 public:
  explicit Worker(const WorkerParams& params);
  ~Worker();

  const Address& name() const { return transports_.name(); }

  PeerTable& peers() { return peers_; }
  Sender& sender() { return sender_; }
  Receiver& receiver() { return receiver_; }

  // These give a libfabric result.
  int send(fi_addr_t destination, const SendArgs& message);
  int rma(fi_addr_t target, const RmaArgs& args);
  int atomic(fi_addr_t target, const AtomicArgs& args);
  int receive(const RecvArgs& args);
  void deliver(Receiver::Pairing pairing) noexcept;
  void cancel(const void* context);

  // For FI_MORE. Until the batch ends, the short paths are diverted, so that whatever call comes
  // next can end it. So does a poll.
  bool is_batching() const { return peers_.is_diverted(); }
  void end_batch() noexcept;

  // Does the work that the last calls have made possible.
  void progress_pending() noexcept;
  // The Reporter's bindings have changed.
  void on_rebound() noexcept;

  // True once the peers have all that the application takes for sent. Call it until then.
  bool flush();
  // For closing one direction, FI_TRANSMIT or FI_RECV. It gives up the connections on which such
  // operations are under way, or if `is_overdue`, still unconfirmed. Call it until it gives true.
  bool abandon(uint64_t direction, bool is_overdue);
  // The next flush() or abandon() also waits for what has been posted since the first.
  void restart_flush();
  // Closing begins with the first call, and is safe once one gives true.
  bool wind_down();

  void prepare_to_sleep() noexcept override;
  void drain() noexcept override;

  Route& route_to(const Address& address) override { return peers_.at(address); }
  std::optional<NameHint> hint_for(const Route& route) const noexcept override {
    return peers_.addresses().hint_for(route.address.with_context(0));
  }
  void on_iface_opened() noexcept override { choose_poll(); }
  void on_ready(Route& route) noexcept override;
  void on_paused(Route& route) noexcept override;
  void on_restarted(Route& route) noexcept override;
  void on_progress(Route& route) noexcept override { sender_.arbiter.mark_stalled(peer_of(route)); }
  bool has_work_with(Route& route) const noexcept override { return peer_of(route).has_work(); }
  void on_lost(Route& route, int error) noexcept override;
  void on_unreachable(Route& route, TransportId transport, int error) noexcept override;
  [[gnu::always_inline]] void on_packet(Route& route, Bytes packet) noexcept override {
    if (!receiver_.on_plain_message<true>(peer_of(route), packet)) [[unlikely]]
      on_other_packet(peer_of(route), packet);
  }
  void on_copied(Route& route, Bytes bytes) noexcept override;
  bool on_write(RemoteMemory to, Bytes bytes) noexcept override;
  bool has_exposed(Route& route, AddressRange range) const noexcept override;
  void on_completion(Route& route, Completion comp, int error,
                     int device_status) noexcept override {
    sender_.on_completion(peer_of(route), comp, error, device_status);
  }

 private:
  void revoke(std::optional<uint64_t> handle) noexcept override;
  void confirm_revocations() noexcept override { drain(); }
  void on_lookups_expected() noexcept override {
    transports_.for_each([](auto& iface) { iface.expect_solicited(); });
  }
  void forget_region(uint64_t handle) noexcept override;
  static Peer& peer_of(Route& route) { return static_cast<Peer&>(route); }
  void set_batching(bool is_batching) noexcept;
  void choose_poll() noexcept;
  // `Open` has a bit for each Iface that it polls.
  template <size_t Open>
  static int poll_ifaces(ProgressSource& source) noexcept;
  template <size_t Open>
  static void dispatch_ifaces(ProgressSource& source, int found) noexcept;
  // False if there was nothing.
  template <class Iface>
  bool progress_iface(Iface& iface) noexcept;
  template <class Iface>
  [[gnu::noinline]] void dispatch_iface(int count) noexcept;
  void on_other_packet(Peer& peer, Bytes bytes) noexcept;
  void handle_packet(Peer& peer, std::optional<Packet> packet) noexcept;
  void forget_idle_peers();
  bool dispatch_packet(Peer& peer, Packet& packet);
  template <class Question>
  bool holds_for_other_peers(Question is_done);
  // Runs `attempt` for the peer at `index`, and once more after some progress if it had no room.
  // That gives the protocol by which the `size` bytes go, or nothing.
  template <class Attempt>
  int transmit(fi_addr_t index, uint64_t flags, size_t size, Attempt attempt);

  MrCacheView mr_cache_;
  MrMapView mr_map_;
  Revocations::Server revocations_;
  // The peers' Eps refer to the transports, so those are declared first.
  Transports transports_;
  Timer sweep_;
  PeerTable peers_;
  Sender sender_;
  OwedAcks acks_;
  Receiver receiver_;
  RkeyServer rkey_server_;
  const TrafficLedger::Account account_;
  const bool orders_rma_with_atomics_;
  bool closing_ = false;
  bool was_flushed_ = false;
};

}  // namespace lazyverbs
