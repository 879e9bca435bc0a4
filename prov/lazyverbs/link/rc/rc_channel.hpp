#pragma once

#include "link/rc/station.hpp"
#include "link/rc/wire.hpp"

namespace lazyverbs::rc {

// The channel to one peer over a reliable connection: it dials or accepts, settles crossed
// attempts, and drains the queue pair at the end. It can park, which gives up the connection until
// there is work again. It removes itself from its route when it is lost.
class RcChannel final : public Channel, ConnectionOwner, Admission::Tenant {
 public:
  RcChannel(Station& station, Route& route);
  ~RcChannel() override { station_.admission().note(*this, Admission::Standing::None); }

  // A new channel is started by one of these two.
  void dial() noexcept;
  void consider(QueueRef request, const Handshake& handshake) noexcept;

  bool send(Bytes header, IoSlice payload, Receipt receipt) override;
  Result<Pin> pin(Bytes range, PinFor purpose, MrDesc desc) override;
  size_t max_transfer() const override { return station_.queues()->max_transfer(); }
  bool read(MutableBytes into, const Pin* pin, RemoteMemory from, Receipt receipt) override;
  bool write(IoSlice from, const Pin* pin, RemoteMemory to, Receipt receipt) override;
  bool is_reading() const override { return wire_ && wire_->sends().is_reading(); }
  void want() override;
  void probe() override;
  bool request_news() override;
  bool flush(FlushMark& mark) override;
  bool announce_close() override;
  bool on_signal(Bytes signal) override;
  bool is_dormant() const override;
  void abort(int error) override;

  // Present while the status is Ready.
  Wire& wire() const { return *wire_; }
  // Takes the result of a post: false unless it went out. A refusal fails the channel.
  bool posted(int result);

  // For the link's poll. A packet came on a wire that is not flowing: is it to be delivered?
  bool admit_packet();
  // A completion failed. Gives the error for its own operation.
  int on_failed_completion(const ibv_wc& completion);

 private:
  enum class Phase : uint8_t {
    // No attempt is under way: we pause, or expect the peer's.
    Waiting,
    // For a seat.
    Queued,
    Dialing,
    // Until the connector's first packet, since on iWARP it must send first.
    Accepting,
    Open,
    Parting,
    Draining,
    Parked,
  };

  void on_established(Bytes data) override;
  void on_ended(int error, Bytes data) override;
  void on_timer();

  int create_wire();
  void attach_wire_to(AllocRef connection);
  int start_attempt();
  void accept() noexcept;
  bool ask_for_seat(Admission::Standing want);
  void excuse_time_in_line();
  bool waits_for_queue_pair(int error);
  void on_dial_failed(int error, Bytes data);
  void wait(Clock::duration pause);
  void wait_to_retry();
  void check_on_dial();
  Clock::duration patience() const;
  bool send_signal(Signal signal, Receipt receipt = {});
  void drop_attempt();
  void stop_dialing(int error);
  void open();
  void check_back_soon();

  void on_seated() noexcept override;
  void vacate() noexcept override;
  uint64_t last_use() noexcept override;
  bool is_busy() noexcept override;
  bool seems_unreachable() const noexcept override { return connection_->seems_unreachable(); }
  bool outranks_dials() const noexcept override { return station_.name() < route_.address; }
  void start_parting();
  void continue_parting();
  bool has_parted() const { return said_bye_ && heard_bye_ && !discarding_; }
  void park();
  void resume();
  void join_session(uint64_t session);

  void fail(int error);
  void fail_after_peer();
  void start_draining(int error);
  bool awaits_peers_disconnect() const;
  void give_up(int error);
  void check_open_connection();
  bool drained();
  void finish();

  // The small members come first, where they fill the padding of the bases.
  Phase phase_ = Phase::Waiting;
  bool wanted_ = false;
  // Data may have crossed, so a failure can no longer be hidden by dialling again.
  bool used_ = false;
  bool discarding_ : 1 = false;
  bool hello_owed_ : 1 = false;
  bool said_bye_ : 1 = false;
  bool is_closing_ : 1 = false;
  bool said_closed_ : 1 = false;
  bool heard_bye_ = false;
  uint8_t retries_ = 0;

  Station& station_;
  Route& route_;
  Timer timer_;
  std::unique_ptr<Wire> wire_;
  AllocRef connection_;
  QpRef linked_qp_;

  FlushMark parting_mark_;
  // The requests on its earlier wires.
  uint32_t posted_ = 0;
  int error_ = 0;
  Clock::time_point deadline_;
  Clock::time_point phase_started_;

  uint64_t peer_incarnation_ = 0;
  // The peer's requests up to this one are older than the connection.
  uint64_t last_stale_attempt_ = 0;
  // Names all that has passed between the two sides since they last lost a connection. Zero if
  // none.
  uint64_t session_ = 0;
  // The one that holds if the connection that we are accepting comes up.
  uint64_t offered_session_ = 0;
  // A request that waits for a seat, or for the old connection to drain. It has been parsed.
  QueueRef request_;
};

}  // namespace lazyverbs::rc
