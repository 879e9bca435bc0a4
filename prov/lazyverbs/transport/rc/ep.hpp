#pragma once

#include "transport/rc/iface.hpp"
#include "transport/rc/session.hpp"

namespace lazyverbs::rc {

// A reliable connection to one peer. Its parts are in four files:
//   ep.cpp             posting, and the timer that drives the other three
//   ep_connect.cpp     making or accepting a connection
//   ep_disconnect.cpp  giving it up by agreement, until there is work again
//   ep_drain.cpp       draining the queue pair after either kind of end, and what comes next
class Ep : public WireupEp, protected ConnectionOwner, protected ConnCache::Client {
 public:
  Ep(Iface& iface, Route& route) : WireupEp(Iface::kId, iface, route) {}
  ~Ep() override {
    iface().cancel_qp(*this);
    iface().conn_cache().note(*this, ConnCache::State::None);
  }

  // A new Ep is started by one of these two.
  void start_connect() noexcept;
  // False if it refuses the request.
  virtual bool consider(QueueRef request, const Handshake& handshake) noexcept;
  // For Rail::order_qp().
  void on_queue_pair(Result<QueuePair> handle) noexcept;

  bool send(Bytes header, IoSlice payload, Completion comp) override;
  bool send_solicited(Bytes header, IoSlice payload, Completion comp) override;
  bool get(MutableBytes into, const MemHandle* memh, RemoteMemory from, Completion comp) override;
  bool put(IoSlice from, const MemHandle* memh, RemoteMemory to, Completion comp) override;
  Result<MemHandle> reg(Bytes range, RegFor purpose, MrDesc desc) override;
  bool begin_batch() override { return iface().queues()->begin_batch(), true; }
  bool notify_on_progress() override;
  size_t max_transfer() const override { return iface().queues()->max_transfer(); }
  bool reaches_device_memory() const override { return true; }
  bool needs_rkeys() const override { return Qp::kNeedsRkeys; }
  bool is_reading() const override { return qp_ && qp_->sends().is_reading(); }
  ShortPath short_path() const override { return {qp_.get(), qp_->handle().inline_limit()}; }
  void connect() override;
  void check() override;
  bool flush(FlushMark& mark) override;
  bool close() override;
  bool is_long_idle() const override;
  void abort(int error) override;
  void disconnect(int error) override { flags_.used ? give_up(error) : abort(error); }

  // For the Iface's poll: any work completion that its fast path does not take.
  virtual void on_completion(const ibv_wc& wc);
  // That of its connection, or of its attempt.
  virtual Path path() const { return {}; }

 protected:
  // What iWARP does differently.
  virtual void on_qp_created(bool /*is_acceptor*/) {}
  // The first packet has gone or come, and the user's are about to follow.
  virtual void on_open() {}
  // False unless the packet is the transport's own.
  virtual bool on_signal(Bytes packet);
  virtual void on_post_refused(int error) { fail(error); }
  virtual void on_peer_closing() { fail(-FI_ECONNRESET); }
  // Whether the queue pair outlives Connection::disconnect().
  virtual bool can_hear_after_disconnect() const { return true; }
  virtual bool drained();

  // What an Ep with rails does differently.
  // Before each attempt asks for its queue pair. It may change the path.
  virtual void on_attempt() {}
  virtual Address address_to_call() const { return route_.address; }
  virtual uint8_t handshake_flags() const { return 0; }
  // The connection is up, and `peers` is its request or its reply.
  virtual void on_handshake(const Handshake& /*peers*/) {}
  // The user's packets may follow.
  virtual void on_connected();
  virtual void report_send(const ibv_wc& wc, int error);
  virtual void abandon_sends();
  virtual void join_session(uint64_t id);
  virtual void finish() { end_connection(has_lost_nothing()); }
  virtual void log_unanswered(int error) const;
  virtual Clock::duration patience() const;
  virtual Clock::duration patience_for_fin() const { return settings().connect_timeout; }

  // A packet came on a QP that does not admit them yet: is it to be delivered?
  bool admit_packet();
  // Gives the error for the operation whose work completion has failed.
  int on_failed_completion(const ibv_wc& wc);

  Iface& iface() const { return static_cast<Iface&>(iface_); }
  Rail& rail() const { return iface().rail(path().local); }
  void enter(State state);
  Clock::duration time_in_state() const { return Clock::now() - state_since_; }
  // Takes the result of a post: false unless it went out. A refusal fails the Ep.
  bool posted(int result);
  bool send_signal(Signal signal, Completion comp = {});
  void on_timer() override;
  void check_back_soon();

  void order_qp() noexcept;
  int create_qp(Result<QueuePair>& handle);
  void attach_qp_to(AllocRef connection);
  void send_request(Result<QueuePair>& handle) noexcept;
  void accept() noexcept;
  void send_reply(Result<QueuePair>& handle) noexcept;
  bool ask_for_slot(ConnCache::State want);
  void excuse_time_in_line();
  bool waits_for_queue_pair(int error);
  Clock::duration retry_pause(unsigned retries) const override;
  void abandon_request();
  bool on_overdue() override;
  void drop_attempt() override;
  void stop_connecting(int error) override;
  void on_slot_granted() noexcept override;
  bool seems_unreachable() const noexcept override {
    return connection_ && connection_->seems_unreachable();
  }
  bool outranks_connects() const noexcept override { return iface_.name() < route_.address; }
  void on_established(Bytes data) override;
  void on_ended(int error, Bytes data) override;
  void open();

  void evict() noexcept override;
  uint64_t last_use() noexcept override;
  bool is_busy() noexcept override { return events().has_work_with(route_); }
  void start_disconnect();
  void continue_disconnect();
  bool has_exchanged_fin() const {
    return flags_.said_fin && flags_.heard_fin && !flags_.discarding;
  }
  void resume();

  void fail(int error);
  void fail_after_peer();
  void give_up(int error);
  void start_draining(int error);
  bool awaits_peers_disconnect() const;
  bool has_lost_nothing() const;
  // It may destroy the Ep.
  void end_connection(bool is_intact);

  // They last as long as one connection, and fill the padding of the bases.
  struct Flags {
    // Data may have crossed, so a failure can no longer be hidden by connecting again.
    bool used = false;
    bool discarding = false;
    bool owes_first_packet = false;
    bool said_fin = false;
    bool heard_fin = false;
    bool is_closing : 1 = false;
    bool said_closed : 1 = false;
    bool said_busy : 1 = false;
  } flags_;
  std::unique_ptr<Qp> qp_;
  AllocRef connection_;
  QpRef linked_qp_;
  FlushMark fin_mark_;
  // The work requests on its earlier QPs.
  uint32_t posted_ = 0;
  Clock::time_point state_since_;
  Session session_;
  // A request that waits for a slot, or for the old connection to drain. It has been parsed.
  QueueRef request_;
};

}  // namespace lazyverbs::rc
