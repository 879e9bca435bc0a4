#pragma once

#include "transport/rc/qp.hpp"
#include "transport/rc/station.hpp"

namespace lazyverbs::rc {

// The Ep to one peer over a reliable connection: it connects or accepts, settles crossed
// attempts, and drains the queue pair at the end. It can park, which gives up the connection until
// there is work again. It removes itself from its route when it is lost.
class Ep final : public lazyverbs::Ep, ConnectionOwner, ConnCache::Client {
 public:
  Ep(Station& station, Route& route);
  ~Ep() override { station_.conn_cache().note(*this, ConnCache::State::None); }

  // A new Ep is started by one of these two.
  void start_connect() noexcept;
  void consider(QueueRef request, const Handshake& handshake) noexcept;

  bool send(Bytes header, IoSlice payload, Completion completion) override;
  Result<MemHandle> reg(Bytes range, RegFor purpose, MrDesc desc) override;
  size_t max_transfer() const override { return station_.queues()->max_transfer(); }
  bool get(MutableBytes into, const MemHandle* memh, RemoteMemory from,
           Completion completion) override;
  bool put(IoSlice from, const MemHandle* memh, RemoteMemory to, Completion completion) override;
  bool is_reading() const override { return qp_ && qp_->sends().is_reading(); }
  void connect() override;
  void check() override;
  bool notify_on_progress() override;
  bool flush(FlushMark& mark) override;
  bool close() override;
  bool on_signal(Bytes signal) override;
  bool is_long_idle() const override;
  void abort(int error) override;

  // Present while the status is Ready.
  Qp& qp() const { return *qp_; }
  // Takes the result of a post: false unless it went out. A refusal fails the Ep.
  bool posted(int result);

  // For the transport's poll. A packet came on a QP that is not flowing: is it to be delivered?
  bool admit_packet();
  // A completion failed. Gives the error for its own operation.
  int on_failed_completion(const ibv_wc& wc);

 private:
  enum class Phase : uint8_t {
    // No attempt is under way: we pause, or expect the peer's.
    Waiting,
    // For a slot.
    Queued,
    Connecting,
    // Until the connector's first packet, since on iWARP it must send first.
    Accepting,
    Open,
    Disconnecting,
    Draining,
    Idle,
  };

  void on_established(Bytes data) override;
  void on_ended(int error, Bytes data) override;
  void on_timer();

  int create_qp();
  void attach_qp_to(AllocRef connection);
  int start_attempt();
  void accept() noexcept;
  bool ask_for_slot(ConnCache::State connect);
  void excuse_time_in_line();
  bool waits_for_queue_pair(int error);
  void on_connect_failed(int error, Bytes data);
  void wait(Clock::duration pause);
  void wait_to_retry();
  void check_on_connect();
  Clock::duration patience() const;
  bool send_signal(Signal signal, Completion completion = {});
  void drop_attempt();
  void stop_connecting(int error);
  void open();
  void check_back_soon();

  void on_slot_granted() noexcept override;
  void evict() noexcept override;
  uint64_t last_use() noexcept override;
  bool is_busy() noexcept override;
  bool seems_unreachable() const noexcept override { return connection_->seems_unreachable(); }
  bool outranks_connects() const noexcept override { return station_.name() < route_.address; }
  void start_disconnect();
  void continue_disconnect();
  bool has_exchanged_fin() const { return said_fin_ && heard_fin_ && !discarding_; }
  void go_idle();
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
  // Data may have crossed, so a failure can no longer be hidden by connecting again.
  bool used_ = false;
  bool discarding_ : 1 = false;
  bool owes_first_packet_ : 1 = false;
  bool said_fin_ : 1 = false;
  bool is_closing_ : 1 = false;
  bool said_closed_ : 1 = false;
  bool heard_fin_ = false;
  uint8_t retries_ = 0;

  Station& station_;
  Route& route_;
  Timer timer_;
  std::unique_ptr<Qp> qp_;
  AllocRef connection_;
  QpRef linked_qp_;

  FlushMark fin_mark_;
  // The requests on its earlier QPs.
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
  // A request that waits for a slot, or for the old connection to drain. It has been parsed.
  QueueRef request_;
};

}  // namespace lazyverbs::rc
