#pragma once

#include <atomic>
#include <memory>

#include "cm/cm_id.hpp"
#include "cm/connection_list.hpp"
#include "util/async_thread.hpp"

namespace lazyverbs {

class Connection;

enum class RefKind : uint8_t {
  // Held by the creator, or by whoever adopts a request. Dropping it destroys the connection.
  Alloc,
  // Held while a queue pair is linked.
  Qp,
  // Held while it is on a list: as a pending request, or with an event on its way. A request that
  // leaves its last list unadopted is destroyed.
  Queue,
};

template <RefKind Kind>
class ConnectionRef {
 public:
  ConnectionRef() = default;
  ConnectionRef(ConnectionRef&& other) noexcept
      : connection_(std::exchange(other.connection_, nullptr)) {}
  ConnectionRef& operator=(ConnectionRef&& other) noexcept {
    // The old connection goes last, when this reference is already consistent.
    const ConnectionRef old(std::move(*this));
    connection_ = std::exchange(other.connection_, nullptr);
    return *this;
  }
  ~ConnectionRef();

  explicit operator bool() const { return connection_ != nullptr; }
  Connection* operator->() const { return connection_; }
  Connection& operator*() const { return *connection_; }

 private:
  friend class Connection;
  explicit ConnectionRef(Connection& connection);

  Connection* connection_ = nullptr;
};

using AllocRef = ConnectionRef<RefKind::Alloc>;
using QpRef = ConnectionRef<RefKind::Qp>;
using QueueRef = ConnectionRef<RefKind::Queue>;

// Called on the async thread, under the owner's lock. Any call may drop the owner's references.
class ConnectionOwner {
 public:
  virtual void on_request(QueueRef /*request*/) {}
  virtual void on_established(Bytes /*data*/) {}
  // The time is up while Connection::must_await_answer(). False leaves it to end as usual.
  virtual bool on_overdue() { return false; }
  // The one terminal call. `error` is zero if the peer disconnected, and `data` is a rejection's.
  virtual void on_ended(int error, Bytes data) = 0;

 protected:
  ~ConnectionOwner() = default;
};

// A queue pair fails when it refuses a request. A disconnect can overtake that refusal, and have
// the request flushed without its cause. So a side whose own requests were not at fault gives the
// peer this long to disconnect first.
inline constexpr std::chrono::milliseconds kWaitForRefusedPeer{500};

// A listener, a pending request, or either side of a connection.
//
// Its state belongs to the owner's lock; an unadopted request gets no events, and belongs to
// whoever holds it. The memory goes with the last reference of any kind, on any thread.
class Connection : public ConnectionList::Member {
 public:
  enum class State : uint8_t {
    Idle,
    Listening,
    ResolvingAddress,
    ResolvingRoute,
    Connecting,
    Requested,
    Accepting,
    Established,
    // The owner has heard its last.
    Ended,
    // The id is gone. Events are absorbed.
    Destroyed,
  };

  static AllocRef create(const Executor& executor, ConnectionOwner& owner);
  static QueueRef create_request(Bytes data);
  // The id needs the connection's address first, hence the second step.
  void attach(std::unique_ptr<CmId> id) { id_ = std::move(id); }

  AllocRef adopt(const Executor& executor, ConnectionOwner& owner);
  QpRef link(const QueuePair& qp);
  QueueRef enqueue() { return QueueRef(*this); }

  [[nodiscard]] int bind(const Address& local);
  [[nodiscard]] int listen(int backlog);
  // Before connect() or accept(). Without it, the system chooses, or else the connecting side.
  void set_traffic_class(std::optional<uint8_t> value) {
    if (value && id_) id_->set_traffic_class(*value);
  }
  // Before connect().
  void set_listening_port(uint16_t port) { id_->set_listening_port(port); }
  // These need a linked QP. After success, the owner hears of the outcome within `timeout`.
  [[nodiscard]] int connect(const Address& local, const Address& remote, Bytes data,
                            Clock::duration timeout);
  [[nodiscard]] int accept(Bytes data, Clock::duration timeout);
  // Both end it without a call to the owner.
  void reject(Bytes data);
  void disconnect();
  // Call it when data arrives, which proves that the peer has confirmed. It then cannot time out.
  void notice_traffic();
  // The peer's address has failed to resolve, and is being tried again.
  bool seems_unreachable() const { return is_resolving() && attempt_->pauses != 0; }

  // It has not got as far as sending a request.
  bool is_unresolved() const { return attempt_ && !attempt_->is_resolved; }
  bool was_rejected_by_listener() const { return attempt_ && attempt_->was_rejected_by_listener; }
  // Our request has gone, and nothing has come back.
  bool awaits_answer() const { return state_ == State::Connecting && !attempt_->has_answer; }
  // On iWARP, ending such an attempt blocks until the peer answers or the kernel gives up.
  bool must_await_answer() const { return awaits_answer() && !id_->can_withdraw_request(); }
  // For such an attempt. The new owner is under the same lock, and waits without a deadline.
  void hand_over(ConnectionOwner& owner) {
    cancel_timer();
    owner_ = &owner;
  }
  // After accept(): the queue pair can send.
  bool has_replied() const { return state_ == State::Accepting && !attempt_->pausing; }
  // How long a request waited behind other events.
  Clock::duration time_in_line() const { return attempt_->time_in_line; }
  void set_time_in_line(Clock::duration time) { attempt_->time_in_line = time; }

  const std::shared_ptr<BiasedLock>& lock() const { return lock_; }
  // The caller holds that lock, and a queue reference.
  void deliver(const CmEvent& event);
  void deliver_request(QueueRef request);
  // The timer's callback: the deadline has passed, or a pause between retries is over.
  void on_timer(Clock::time_point now);

  State state() const { return state_; }
  unsigned references(RefKind kind) const { return counts_[static_cast<size_t>(kind)]; }
  Bytes request_data() const { return attempt_ ? attempt_->data.bytes() : Bytes(); }
  Address local_address() const { return id_ ? id_->local_address() : Address(); }
  Address remote_address() const { return id_ ? id_->remote_address() : Address(); }
  bool is_on(const Port& port) const { return id_ && id_->is_on(port); }

 private:
  template <RefKind>
  friend class ConnectionRef;

  // What is needed only until the connection is established.
  struct Attempt {
    // Present from adoption on.
    std::optional<Timer> timer;
    Address local;
    Address remote;
    // The peer's request or answer, or what we will send with ours.
    PrivateData data;
    Clock::time_point deadline;
    Clock::duration time_in_line{};
    unsigned pauses = 0;
    bool pausing = false;
    bool is_resolved = false;
    bool has_answer = false;
    bool has_seen_traffic = false;
    bool was_rejected_by_listener = false;
  };

  explicit Connection(State state) : state_(state) {}
  ~Connection() { leave(); }

  void acquire(RefKind kind);
  void release(RefKind kind);
  void destroy();

  void take_step();
  void step_done(int error);
  bool is_resolving() const {
    return state_ == State::ResolvingAddress || state_ == State::ResolvingRoute;
  }
  bool is_under_way() const {
    return is_resolving() || state_ == State::Connecting || state_ == State::Accepting;
  }
  void start_clock(Clock::duration timeout);
  void arm_timer(Clock::duration delay);
  void cancel_timer();
  void establish(Bytes data);
  void end(int error, Bytes data = {});

  // There are never more than a few, and every peer pays for these bytes.
  std::array<std::atomic<uint16_t>, 3> counts_{};
  std::atomic<uint16_t> total_references_ = 0;
  // Atomic only for the list.
  std::atomic<State> state_;
  // Set once, before the id can have an event.
  std::shared_ptr<BiasedLock> lock_;
  ConnectionOwner* owner_ = nullptr;
  const QueuePair* qp_ = nullptr;
  std::unique_ptr<CmId> id_;
  std::unique_ptr<Attempt> attempt_ = std::make_unique<Attempt>();
};

template <RefKind Kind>
ConnectionRef<Kind>::ConnectionRef(Connection& connection) : connection_(&connection) {
  connection.acquire(Kind);
}

template <RefKind Kind>
ConnectionRef<Kind>::~ConnectionRef() {
  if (connection_ != nullptr) connection_->release(Kind);
}

}  // namespace lazyverbs
