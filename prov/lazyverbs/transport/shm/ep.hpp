#pragma once

#include "transport/shm/iface.hpp"

namespace lazyverbs::shm {

// A connection to a peer on this node. Its socket carries the set-up, and then tells of the peer's
// end. ep_connect.cpp has the set-up, and ep.cpp the rest.
class Ep final : public WireupEp, FifoPair::Owner, FdQueue::Client {
 public:
  Ep(Iface& iface, Route& route);
  ~Ep() override { withdraw_offer(); }

  // A new Ep is started by one of these two. `socket` is the result of connecting.
  void start_connect(Result<Socket> socket) noexcept;
  void accept(Socket socket, uint32_t largest_ring) noexcept;

  // Call it before answering another Request from the peer, which came on `socket`. False if that
  // is out of date. The Ep may be gone afterwards.
  bool make_way(const Socket& socket) noexcept;

  bool send(Bytes header, IoSlice payload, Completion comp) override {
    return fifos_->send(header, payload, comp);
  }
  bool send_solicited(Bytes header, IoSlice payload, Completion /*comp*/) override {
    return fifos_->send_solicited(header, payload);
  }
  bool get(MutableBytes into, const MemHandle* memh, RemoteMemory from, Completion comp) override {
    return fifos_->get(into, memh != nullptr, from, comp);
  }
  bool put(IoSlice from, const MemHandle* memh, RemoteMemory to, Completion comp) override {
    return fifos_->put(from, memh != nullptr, to, comp);
  }
  bool get_exposed(MutableBytes into, const MemHandle* /*memh*/, RemoteMemory from,
                   Completion comp) override {
    return fifos_->get_exposed(into, from.address, comp);
  }
  Result<MemHandle> reg(Bytes range, RegFor purpose, MrDesc desc) override;
  bool notify_on_progress() override { return fifos_->notify_on_progress(), true; }
  size_t max_transfer() const override { return INT32_MAX; }
  bool is_reading() const override { return fifos_ && fifos_->is_reading(); }
  ShortPath short_path() const override { return {fifos_.get(), FifoPair::kMaxShort}; }
  Cma* cma() const override { return fifos_.get(); }
  bool flush(FlushMark& mark) override { return state_ != State::Connected || fifos_->flush(mark); }
  void abort(int error) override { on_broken(error, true); }
  void disconnect(int error) override { on_broken(error, false); }

 private:
  Iface& iface() const { return static_cast<Iface&>(iface_); }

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

  void withdraw_offer() { iface().poller().release(std::exchange(offered_ring_size_, 0)); }
  void drop_attempt() override;
  void stop_connecting(int error) override;
  Clock::duration retry_pause(unsigned retries) const override;
  void open();

  void on_timer() override;
  void on_readable();
  void on_message(ReceivedMsg& received);
  void on_broken(int error, bool discard) noexcept override;
  void on_waiting(bool is_absent) noexcept override;
  void check_again(bool is_absent) noexcept;
  void check_on_peer();
  void on_wakeup();
  void finish();

  Socket socket_;
  std::unique_ptr<FdHandler> handler_;
  // The acceptor's, between its Reply and the Confirm.
  std::unique_ptr<Segment> segment_;
  std::unique_ptr<FifoPair> fifos_;

  uint32_t offered_ring_size_ = 0;
  const unsigned bit_;

  // While the FIFO pair waits for the peer, the timer looks whether that has moved.
  bool is_checking_ = false;
  // Since the last look.
  bool has_waited_ = false;
  uint64_t activity_seen_ = 0;
  Clock::duration check_delay_{};
};

}  // namespace lazyverbs::shm
