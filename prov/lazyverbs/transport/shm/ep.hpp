#pragma once

#include "transport/shm/fd_queue.hpp"
#include "transport/shm/poller.hpp"
#include "transport/shm/socket.hpp"

namespace lazyverbs::shm {

// An endpoint as its Eps see it.
struct Station {
  const IfaceParams& params;
  const MrMap& mr_map;
  LivenessWord& liveness;
  Poller poller{params};
  FdQueue fd_queue{params.executor};
  Address name{};
};

// The Ep to a peer on this node: it connects or accepts, settles crossed attempts, and watches
// the socket for the peer's end. It removes itself from its route when it is lost.
class Ep final : public lazyverbs::Ep, FifoPair::Owner, FdQueue::Sender {
 public:
  Ep(Station& station, Route& route);
  ~Ep() override { withdraw_offer(); }

  // A new Ep is started by one of these two. `socket` is the result of connecting.
  void start_connect(Result<Socket> socket) noexcept;
  void accept(Socket socket, uint32_t largest_ring) noexcept;

  // Call it before answering another Request from the peer, which came on `socket`. False if that
  // is out of date. The Ep may be gone afterwards.
  bool make_way(const Socket& socket) noexcept;
  // After that: whether our own attempt stands against the peer's.
  bool outranks_peer() const {
    return phase_ == Phase::Connecting && route_.address < station_.name;
  }

  bool send(Bytes header, IoSlice payload, Completion completion) override;
  Result<MemHandle> reg(Bytes range, RegFor purpose, MrDesc desc) override;
  size_t max_transfer() const override { return INT32_MAX; }
  bool get(MutableBytes into, const MemHandle* memh, RemoteMemory from,
           Completion completion) override;
  bool put(IoSlice from, const MemHandle* memh, RemoteMemory to, Completion completion) override;
  bool can_send_cma() const override { return fifos_->peer_can_cma(); }
  bool send_cma(Bytes packet, Bytes payload, Completion completion) override {
    return fifos_->send_cma(packet, payload, completion);
  }
  bool checks_empty_writes() const override { return true; }
  bool notify_on_progress() override {
    fifos_->notify_on_progress();
    return true;
  }
  int read_cma(uint64_t address, MutableBytes into) override;
  void request_copy(uint64_t address, size_t size) override { fifos_->request_copy(address, size); }
  bool is_reading() const override { return fifos_ && fifos_->is_reading(); }
  void connect() override { wanted_ = true; }
  bool flush(FlushMark& mark) override;
  void abort(int error) override { on_broken(error, true); }

  // Present while the status is Ready.
  FifoPair& fifos() const { return *fifos_; }

 private:
  enum class Phase : uint8_t {
    // No attempt is under way: we pause, or expect the peer's.
    Waiting,
    // The connector, until it is welcomed and then until the acceptor is ready. A peer whose socket
    // is
    // open is alive, so neither has a deadline.
    Connecting,
    Confirming,
    // Until the connector confirms.
    Accepting,
    Open,
    // These end at the next turn of the async thread.
    Ending,
    Unreachable,
  };

  int take_socket(Socket socket);
  int send_msg(ConnMsg::Kind kind, std::span<const int> files = {});
  int send_msg_with_files(ConnMsg::Kind kind, int segment = -1);
  int build_fifos(ReceivedMsg& received, Segment segment);
  int send_reply();
  bool try_sending_files() noexcept override;
  void on_files_refused() noexcept override;
  void on_reply(ReceivedMsg& reply);
  void on_confirm(ReceivedMsg& confirm);
  void on_setup_failed(int error);

  void withdraw_offer() { station_.poller.release(std::exchange(offered_ring_size_, 0)); }
  void drop_attempt();
  void wait(Clock::duration pause);
  void give_up(int error);
  void open();

  void on_timer();
  void on_readable();
  void on_message(ReceivedMsg& received);
  void on_broken(int error, bool discard) noexcept override;
  void on_waiting(bool is_absent) noexcept override;
  void check_on_peer();
  void on_wakeup();
  void finish();

  Station& station_;
  Route& route_;
  Timer timer_;
  Socket socket_;
  std::unique_ptr<FdHandler> handler_;
  // The acceptor's, between its Reply and the Confirm.
  std::unique_ptr<Segment> segment_;
  std::unique_ptr<FifoPair> fifos_;

  Phase phase_ = Phase::Waiting;
  bool wanted_ = false;
  int error_ = 0;
  uint32_t offered_ring_size_ = 0;
  const unsigned bit_;
  // For attempts that fail at once. It counts from the peer's last sign of life.
  Clock::time_point deadline_;
  unsigned retries_ = 0;

  // While the FIFO pair waits for the peer, the timer looks whether that has moved.
  bool is_checking_ = false;
  uint64_t activity_seen_ = 0;
  Clock::duration check_delay_{};
};

}  // namespace lazyverbs::shm
