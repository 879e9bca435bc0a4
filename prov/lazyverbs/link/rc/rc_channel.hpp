#pragma once

#include "link/rc/station.hpp"
#include "link/rc/wire.hpp"

namespace lazyverbs::rc {

// The channel to one peer over a reliable connection: it dials or accepts, settles crossed
// attempts, and drains the queue pair at the end. It removes itself from its route when it is lost.
class RcChannel final : public Channel, ConnectionOwner {
 public:
  RcChannel(Station& station, Route& route);
  ~RcChannel() override = default;

  // A new channel is started by one of these two.
  void dial() noexcept;
  void consider(QueueRef request, const Handshake& handshake) noexcept;

  bool send(Bytes header, IoSlice payload, Receipt receipt) override;
  Result<Pin> pin(Bytes range, PinFor purpose) override;
  size_t max_transfer() const override { return station_.queues()->max_transfer(); }
  bool read(MutableBytes into, const Pin* pin, RemoteMemory from, Receipt receipt) override;
  bool write(IoSlice from, const Pin* pin, RemoteMemory to, Receipt receipt) override;
  void want() override { wanted_ = true; }
  void probe() override;
  bool flush(FlushMark& mark) override;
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
    Dialing,
    // Until the connector's first packet, since on iWARP it must send first.
    Accepting,
    Open,
    Draining,
  };

  void on_established(Bytes data) override;
  void on_ended(int error, Bytes data) override;
  void on_timer();

  int create_wire();
  int start_attempt();
  void accept(QueueRef request, const Handshake& handshake) noexcept;
  void on_dial_failed(int error, Bytes data);
  void wait(Clock::duration pause);
  void drop_attempt();
  void stop_dialing(int error);
  void open();
  void check_back_soon();

  void fail(int error);
  void give_up(int error);
  bool drained();
  void finish();

  Station& station_;
  Route& route_;
  Timer timer_;
  std::unique_ptr<Wire> wire_;
  AllocRef connection_;
  QpRef linked_qp_;

  Phase phase_ = Phase::Waiting;
  bool wanted_ = false;
  // Data may have crossed, so a failure can no longer be hidden by dialling again.
  bool used_ = false;
  bool discarding_ = false;
  bool hello_owed_ = false;
  int error_ = 0;
  Clock::time_point deadline_;
  Clock::time_point phase_started_;

  uint64_t peer_incarnation_ = 0;
  // The peer's requests up to this one are older than the connection.
  uint64_t last_stale_attempt_ = 0;
  // A request that waits for the old connection to drain.
  QueueRef successor_;
  Handshake successor_handshake_;
};

}  // namespace lazyverbs::rc
