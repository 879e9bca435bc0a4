#pragma once

#include "link/shm/file_line.hpp"
#include "link/shm/socket.hpp"
#include "link/shm/switchboard.hpp"

namespace lazyverbs::shm {

// An endpoint as its channels see it.
struct Station {
  const LinkEnvironment& environment;
  const RegionTable& regions;
  Pulse& pulse;
  Switchboard board{environment};
  FileLine file_line{environment.executor};
  Address name{};
};

// The channel to a peer on this node: it dials or accepts, settles crossed attempts, and watches
// the socket for the peer's end. It removes itself from its route when it is lost.
class ShmChannel final : public Channel, Conduit::Owner, FileLine::Sender {
 public:
  ShmChannel(Station& station, Route& route);
  ~ShmChannel() override { withdraw_offer(); }

  // A new channel is started by one of these two. `socket` is the result of connecting.
  void dial(Result<Socket> socket) noexcept;
  void accept(Socket socket, uint32_t largest_ring) noexcept;

  // Call it before answering another Hello from the peer, which came on `socket`. False if that is
  // out of date. The channel may be gone afterwards.
  bool make_way(const Socket& socket) noexcept;
  // After that: whether our own attempt stands against the peer's.
  bool outranks_peer() const { return phase_ == Phase::Dialing && route_.address < station_.name; }

  bool send(Bytes header, IoSlice payload, Receipt receipt) override;
  Result<Pin> pin(Bytes range, PinFor purpose, MrDesc desc) override;
  size_t max_transfer() const override { return INT32_MAX; }
  bool read(MutableBytes into, const Pin* pin, RemoteMemory from, Receipt receipt) override;
  bool write(IoSlice from, const Pin* pin, RemoteMemory to, Receipt receipt) override;
  bool can_lend() const override { return conduit_->peer_can_pull(); }
  bool lend(Bytes packet, Bytes lent, Receipt receipt) override {
    return conduit_->lend(packet, lent, receipt);
  }
  bool checks_empty_writes() const override { return true; }
  bool request_news() override {
    conduit_->request_news();
    return true;
  }
  int borrow(uint64_t address, MutableBytes into) override;
  void borrow_slowly(uint64_t address, size_t size) override {
    conduit_->borrow_slowly(address, size);
  }
  bool is_reading() const override { return conduit_ && conduit_->is_reading(); }
  void want() override { wanted_ = true; }
  bool flush(FlushMark& mark) override;
  void abort(int error) override { on_broken(error, true); }

  // Present while the status is Ready.
  Conduit& conduit() const { return *conduit_; }

 private:
  enum class Phase : uint8_t {
    // No attempt is under way: we pause, or expect the peer's.
    Waiting,
    // The dialer, until it is welcomed and then until the acceptor is ready. A peer whose socket is
    // open is alive, so neither has a deadline.
    Dialing,
    Confirming,
    // Until the dialer confirms.
    Accepting,
    Open,
    // These end at the next turn of the service thread.
    Ending,
    Unreachable,
  };

  int take_socket(Socket socket);
  int greet(Greeting::Kind kind, std::span<const int> files = {});
  int greet_with_files(Greeting::Kind kind, int segment = -1);
  int build_conduit(Letter& letter, Segment segment);
  int welcome();
  bool try_sending_files() noexcept override;
  void on_files_refused() noexcept override;
  void on_reply(Letter& reply);
  void on_confirm(Letter& confirm);
  void on_setup_failed(int error);

  void withdraw_offer() { station_.board.release(std::exchange(offered_ring_size_, 0)); }
  void drop_attempt();
  void wait(Clock::duration pause);
  void give_up(int error);
  void open();

  void on_timer();
  void on_readable();
  void on_letter(Letter& letter);
  void on_broken(int error, bool discard) noexcept override;
  void on_waiting(bool is_absent) noexcept override;
  void check_on_peer();
  void serve_nudge();
  void finish();

  Station& station_;
  Route& route_;
  Timer timer_;
  Socket socket_;
  std::unique_ptr<Watch> watch_;
  // The acceptor's, between its Welcome and the Confirm.
  std::unique_ptr<Segment> segment_;
  std::unique_ptr<Conduit> conduit_;

  Phase phase_ = Phase::Waiting;
  bool wanted_ = false;
  int error_ = 0;
  uint32_t offered_ring_size_ = 0;
  const unsigned bit_;
  // For attempts that fail at once. It counts from the peer's last sign of life.
  Clock::time_point deadline_;
  unsigned retries_ = 0;

  // While the conduit waits for the peer, the timer looks whether that has moved.
  bool is_checking_ = false;
  uint64_t activity_seen_ = 0;
  Clock::duration check_delay_{};
};

}  // namespace lazyverbs::shm
