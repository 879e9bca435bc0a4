#pragma once

#include <vector>

#include "transport/rc/ep.hpp"

namespace lazyverbs::rc {

// An Ep on iWARP, which differs from InfiniBand in three ways:
//   A send that finds no receive ends the connection, so each packet needs a credit.
//   A completed send or write may only have reached TCP, so it is held until a later read
//   completes. Nothing gives up on a silent peer for minutes, so a timer does.
// Its queue pair is never flowing, so all of its completions come here.
class IwarpEp final : public Ep {
 public:
  IwarpEp(Iface& iface, Route& route);

  bool send(Bytes header, IoSlice payload, Completion comp) override;
  // The async thread wakes for every packet.
  bool send_solicited(Bytes header, IoSlice payload, Completion comp) override {
    return send(header, payload, comp);
  }
  bool get(MutableBytes into, const MemHandle* memh, RemoteMemory from, Completion comp) override;
  bool put(IoSlice from, const MemHandle* memh, RemoteMemory to, Completion comp) override;
  ShortPath short_path() const override { return {}; }
  void check() override;
  bool close() override;
  void on_completion(const ibv_wc& wc) override;

 private:
  // A work completion that the send queue has not seen yet.
  struct Held {
    uint64_t id;
    uint32_t sequence;
    ibv_wc_status status;
  };

  // They last as long as one connection.
  struct Flow {
    // The packets that we may send, and those that we have taken and not yet granted again.
    uint32_t credits = 0;
    uint32_t owed = 0;
    uint32_t grants_posted = 0;
    std::optional<ScratchSignal> peers_scratch{};
    // While our read of it is outstanding: the send queue's count of the requests before it.
    std::optional<uint32_t> confirming{};
    bool has_progressed = false;
    bool heard_closed = false;
    bool was_refused = false;
  };

  void on_qp_created(bool is_acceptor) override;
  void on_open() override;
  bool on_signal(Bytes packet) override;
  void on_timer() override;
  void on_post_refused(int error) override;
  void on_peer_closing() override;
  bool can_hear_after_disconnect() const override { return false; }
  bool drained() override;

  bool is_up() const { return state_ == State::Connected || state_ == State::Disconnecting; }
  bool takes_work() const { return state_ == State::Connected && !flow_.heard_closed; }
  void on_receive(const ibv_wc& wc);
  void on_send(const ibv_wc& wc);
  void release_through(uint32_t sequence);
  void report(const Held& held, int error);
  void post_own(uint64_t id, ibv_send_wr request, ibv_sge part);
  void confirm(const ScratchSignal& from);
  void serve();
  bool watched(bool has_posted);
  void on_watchdog();

  Flow flow_;
  // In the order of posting. It has room for the whole send queue.
  std::vector<Held> held_;
  bool is_watching_ = false;
  Timer watchdog_;
};

}  // namespace lazyverbs::rc
