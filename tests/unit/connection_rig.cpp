#include "unit/connection_rig.hpp"

#include "support/check.hpp"
#include "unit/heap.hpp"
#include "verbs/queue_pair.hpp"

using namespace lazyverbs;
using namespace std::chrono_literals;

namespace unit {
namespace {

using State = Connection::State;
using Kind = CmEvent::Kind;

constexpr Clock::duration kTimeout = 1h;
constexpr std::array kAnswers = {0, -FI_EAGAIN, -FI_EINVAL};
constexpr std::array<std::byte, 3> kData{};
const QueuePair kQp;

// The delay with which this thread last armed a timer, until it is cancelled or fires.
thread_local std::optional<Clock::duration> armed;

bool is_resolving(State state) {
  return state == State::ResolvingAddress || state == State::ResolvingRoute;
}
bool is_under_way(State state) {
  return is_resolving(state) || state == State::Connecting || state == State::Accepting;
}
bool is_over(State state) { return state == State::Ended || state == State::Destroyed; }

}  // namespace

// The linker sends the provider's calls here: see Makefile.include.
#define ARM "_ZN9lazyverbs5Timer3armENSt6chrono8durationIlSt5ratioILl1ELl1000000000EEEE"
#define CANCEL "_ZN9lazyverbs5Timer6cancelEv"
void real_arm(Timer& timer, Clock::duration delay) asm("__real_" ARM);
void wrap_arm(Timer& timer, Clock::duration delay) asm("__wrap_" ARM);
void real_cancel(Timer& timer) asm("__real_" CANCEL);
void wrap_cancel(Timer& timer) asm("__wrap_" CANCEL);

void wrap_arm(Timer& timer, Clock::duration delay) {
  armed = delay;
  real_arm(timer, delay);
}

void wrap_cancel(Timer& timer) {
  armed.reset();
  real_cancel(timer);
}

class ConnectionRig::FakeId final : public CmId {
 public:
  FakeId(ConnectionRig& rig, int& frees) : rig_(rig), frees_(frees) {}
  ~FakeId() override { ++frees_; }

  int bind(const Address&) override { return answer(State::Idle); }
  int listen(int) override { return answer(State::Idle); }
  int resolve_address(const Address&, const Address&, std::chrono::milliseconds) override {
    ++rig_.effects_.steps;
    return answer(rig_.move_.action == Action::Connect ? State::Idle : State::ResolvingAddress);
  }
  int resolve_route(std::chrono::milliseconds) override {
    ++rig_.effects_.steps;
    const bool is_first = rig_.move_.action == Action::AddressResolved;
    return answer(is_first ? State::ResolvingAddress : State::ResolvingRoute);
  }
  int connect(const QueuePair& qp, Bytes data) override {
    rig_.require(data.size() == kData.size(), "the request carries its data");
    return answer(State::ResolvingRoute, qp);
  }
  int confirm(const QueuePair& qp) override {
    ++rig_.effects_.steps;
    return answer(State::Connecting, qp);
  }
  int accept(const QueuePair& qp, Bytes) override {
    ++rig_.effects_.steps;
    return answer(rig_.move_.action == Action::Accept ? State::Requested : State::Accepting, qp);
  }
  void notify_established() override { ++rig_.effects_.notifications; }
  void reject(Bytes) override { ++rig_.effects_.rejections; }
  void disconnect() override { ++rig_.effects_.disconnections; }
  Address local_address() const override { return {}; }
  Address remote_address() const override { return {}; }
  bool is_on(const lazyverbs::Port& /*port*/) const override { return false; }

 private:
  int answer(State proper) {
    rig_.require(rig_.state_ == proper, "the kernel is called in the order that it needs");
    ++rig_.effects_.fallible_calls;
    return kAnswers[static_cast<size_t>(rig_.move_.answer)];
  }
  int answer(State proper, const QueuePair& qp) {
    rig_.require(rig_.qp_ && &qp == &kQp, "only a linked QP is used");
    return answer(proper);
  }

  ConnectionRig& rig_;
  int& frees_;
};

std::string describe(const std::vector<Move>& order) {
  // clang-format off
  constexpr std::array kActions = {
      "create", "create request", "adopt", "link", "enqueue", "drop alloc", "drop qp", "drop queue",
      "bind", "listen", "connect", "accept", "reject", "disconnect", "notice traffic",
      "early timer", "late timer", "REQUEST", "ADDRESS RESOLVED", "ROUTE RESOLVED",
      "RESOLUTION TIMED OUT", "RESOLUTION FAILED", "RESPONSE", "ESTABLISHED", "FAILED",
      "DISCONNECTED", "DEVICE REMOVED"};
  // clang-format on
  static_assert(kActions.size() == static_cast<size_t>(Action::Count));
  constexpr std::array kFailures = {"", " (fails for now)", " (fails for good)"};
  constexpr std::array kReactions = {"", " (owner disconnects)", " (owner drops alloc)",
                                     " (owner drops qp)", " (owner drops all)"};
  std::string text;
  for (const Move& move : order) {
    text += std::string("\n  ") + kActions[static_cast<size_t>(move.action)] +
            kFailures[static_cast<size_t>(move.answer)] +
            kReactions[static_cast<size_t>(move.reaction)];
  }
  return text;
}

ConnectionRig::ConnectionRig(const Executor& executor, const std::vector<Move>& order)
    : executor_(executor), order_(order) {
  armed.reset();
  heap().frees_of_watched = 0;
  for (const Move& move : order) play(move);
}

void ConnectionRig::require(bool holds, const char* rule) const {
  if (!holds) support::fail(std::string("broken rule: ") + rule + describe(order_));
}

bool ConnectionRig::allows(Action action) const {
  if (action <= Action::CreateRequest) return connection_ == nullptr;
  if (!is_held()) return false;
  if (action == Action::Adopt) return !adopted_ && state_ != State::Destroyed;
  if (action == Action::Link) return !qp_;
  if (action == Action::Enqueue) return queued_ < queues_.size();
  if (action == Action::DropAlloc) return static_cast<bool>(alloc_);
  if (action == Action::DropQp) return static_cast<bool>(qp_);
  if (action == Action::DropQueue) return queued_ != 0;
  return action < Action::EarlyTimer || adopted_;
}

uint64_t ConnectionRig::fingerprint() const {
  auto print = static_cast<uint64_t>(state_) << 2 | queued_;
  for (const bool bit :
       {connection_ != nullptr, static_cast<bool>(alloc_), static_cast<bool>(qp_), adopted_,
        retry_owed_, has_seen_traffic_, device_removed_, ids_freed_ != 0, establishments_ != 0,
        endings_ != 0, armed.has_value(), armed && *armed <= 10s,
        is_held() && connection_->request_data().empty()}) {
    print = print << 1 | (bit ? 1 : 0);
  }
  return print;
}

void ConnectionRig::finish() {
  if (alloc_) play({Action::DropAlloc});
  if (qp_) play({Action::DropQp});
  while (queued_ != 0) play({Action::DropQueue});
}

void ConnectionRig::play(Move move) {
  move_ = move;
  effects_ = {};
  qp_was_linked_ = static_cast<bool>(qp_);
  const State next = next_state();
  act();
  check_effects(next);

  const bool took_step = effects_.steps != 0;
  const bool failed_for_now =
      took_step ? move.answer == Answer::Transient
                : is_resolving(state_) && (move.action == Action::ResolutionTimedOut ||
                                           move.action == Action::ResolutionFailed);
  if (took_step || next != state_) retry_owed_ = false;
  retry_owed_ = retry_owed_ || failed_for_now;
  if (effects_.notifications != 0) {
    has_seen_traffic_ = false;
    deadline_ += 10s;
  }
  if (move.action == Action::NoticeTraffic && !retry_owed_) has_seen_traffic_ = true;
  state_ = next;
  if (effects_.callbacks() != 0 && move.reaction == Reaction::Disconnect) state_ = State::Ended;
  if (adopted_ ? !alloc_ : queued_ == 0) state_ = State::Destroyed;
  retry_owed_ = retry_owed_ && is_under_way(state_);
  has_seen_traffic_ = has_seen_traffic_ && state_ == State::Accepting;
  check_ownership();
  check_timer();
}

void ConnectionRig::act() {
  const Action action = move_.action;
  if (action == Action::Create) alloc_ = Connection::create(executor_, *this);
  if (action == Action::CreateRequest) queues_[queued_++] = Connection::create_request(kData);
  if (action <= Action::CreateRequest) {
    heap().watched = connection_ = alloc_ ? &*alloc_ : &*queues_[0];
    connection_->attach(std::make_unique<FakeId>(*this, ids_freed_));
  }
  if (action == Action::Adopt) alloc_ = connection_->adopt(executor_, *this);
  adopted_ = adopted_ || alloc_;
  if (action == Action::Link) qp_ = connection_->link(kQp);
  if (action == Action::Enqueue) queues_[queued_++] = connection_->enqueue();
  if (action == Action::DropAlloc) alloc_ = {};
  if (action == Action::DropQp) qp_ = {};
  if (action == Action::DropQueue) queues_[--queued_] = {};
  if (action == Action::Reject) connection_->reject({});
  if (action == Action::Disconnect) connection_->disconnect();
  if (action == Action::NoticeTraffic) connection_->notice_traffic();
  if (action >= Action::EarlyTimer) serve();
  if (action < Action::Bind || action > Action::Accept) return;

  const int result = call();
  const bool will_retry = action >= Action::Connect && move_.answer == Answer::Transient;
  const int answer = will_retry ? 0 : kAnswers[static_cast<size_t>(move_.answer)];
  require(result == (effects_.fallible_calls != 0 ? answer : -FI_EOPBADSTATE),
          "a call gives the kernel's answer, or says that it came at the wrong time");
  // The connection read the clock before now, so it can be later only by starting afresh.
  if (result == 0) deadline_ = Clock::now() + kTimeout;
}

int ConnectionRig::call() {
  if (move_.action == Action::Bind) return connection_->bind({});
  if (move_.action == Action::Listen) return connection_->listen(1);
  if (move_.action == Action::Connect) return connection_->connect({}, {}, kData, kTimeout);
  return connection_->accept(kData, kTimeout);
}

void ConnectionRig::serve() {
  const Action action = move_.action;
  const QueueRef on_its_way = connection_->enqueue();
  if (action == Action::EarlyTimer || action == Action::LateTimer) {
    armed.reset();
    const BiasedLock::Guard guard(*executor_.lock);
    connection_->on_timer(action == Action::LateTimer ? deadline_ : deadline_ - kTimeout / 2);
    require(!armed || *armed <= kTimeout / 2, "the timer is never armed past the deadline");
  }
  if (action == Action::Request) deliver_request();
  if (action == Action::AddressResolved) deliver(Kind::AddressResolved);
  if (action == Action::RouteResolved) deliver(Kind::RouteResolved);
  if (action == Action::ResolutionTimedOut) deliver(Kind::ResolutionFailed, -FI_ETIMEDOUT);
  // For a route, this is how a busy subnet administrator shows.
  if (action == Action::ResolutionFailed) deliver(Kind::ResolutionFailed, -FI_EINVAL);
  if (action == Action::Response) deliver(Kind::Response);
  if (action == Action::Established) deliver(Kind::Established);
  if (action == Action::Failed) deliver(Kind::Failed, -FI_ECONNREFUSED);
  if (action == Action::Disconnected) deliver(Kind::Disconnected);
  if (action == Action::DeviceRemoved) deliver(Kind::DeviceRemoved);
}

void ConnectionRig::deliver(Kind kind, int error) {
  device_removed_ = device_removed_ || kind == Kind::DeviceRemoved;
  connection_->deliver({kind, error, kData});
}

void ConnectionRig::deliver_request() {
  int frees = 0;
  QueueRef request = Connection::create_request(kData);
  request->attach(std::make_unique<FakeId>(*this, frees));
  connection_->deliver_request(std::move(request));
  require(frees == 1, "a request that nobody keeps is destroyed");
}

State ConnectionRig::after_resolving(State success) const {
  return move_.answer == Answer::Fatal ? State::Ended : success;
}

// The reference model. Whatever it does not name must change nothing.
State ConnectionRig::next_state() const {
  const auto is = [this](Action action, State state) {
    return move_.action == action && state_ == state;
  };
  const Action action = move_.action;
  const bool succeeds = move_.answer == Answer::Success;
  const auto with_qp = [&](State success) { return qp_ && succeeds ? success : State::Ended; };

  if (is_over(state_)) return state_;
  if (action == Action::CreateRequest) return State::Requested;
  if (is(Action::Listen, State::Idle) && succeeds) return State::Listening;
  if (is(Action::Connect, State::Idle) && qp_ && move_.answer != Answer::Fatal) {
    return State::ResolvingAddress;
  }
  if (is(Action::AddressResolved, State::ResolvingAddress)) {
    return after_resolving(State::ResolvingRoute);
  }
  const bool retries = action == Action::EarlyTimer && retry_owed_;
  if (retries && is_resolving(state_)) return after_resolving(state_);
  const auto after_transition = [&](State success, State pausing) {
    return qp_ && move_.answer == Answer::Transient ? pausing : with_qp(success);
  };
  if (is(Action::RouteResolved, State::ResolvingRoute)) return with_qp(State::Connecting);
  if ((action == Action::Response || retries) && state_ == State::Connecting)
    return after_transition(State::Established, State::Connecting);
  if ((is(Action::Accept, State::Requested) && qp_ && adopted_) || retries)
    return after_transition(State::Accepting, State::Accepting);
  if (is(Action::Established, State::Connecting) || is(Action::Established, State::Accepting)) {
    return State::Established;
  }
  const bool peer_left = action == Action::Failed || action == Action::Disconnected;
  const bool ends = action == Action::Disconnect || action == Action::DeviceRemoved ||
                    is(Action::Reject, State::Requested) ||
                    is(Action::ResolutionFailed, State::ResolvingAddress) ||
                    (action == Action::LateTimer && is_under_way(state_) && !has_seen_traffic_) ||
                    (peer_left && (is_under_way(state_) || state_ == State::Established));
  return ends ? State::Ended : state_;
}

void ConnectionRig::check_effects(State next) const {
  const auto once_if = [](int count, bool due) { return count == (due ? 1 : 0); };
  const Action action = move_.action;
  const bool ends = next == State::Ended && state_ != next;
  const bool establishes = next == State::Established && state_ != next;
  const bool owner_hangs_up = move_.reaction == Reaction::Disconnect;
  const bool has_device = action != Action::DeviceRemoved;

  require(once_if(effects_.endings, ends && action >= Action::EarlyTimer),
          "the owner hears of just the endings that it did not ask for");
  require(once_if(effects_.establishments, establishes), "the owner hears of establishment");
  require(once_if(effects_.requests, action == Action::Request && state_ == State::Listening),
          "only a listener gets requests");
  const bool is_orderly = action == Action::Disconnected && state_ == State::Established;
  require(effects_.endings == 0 || (is_orderly ? effects_.error == 0 : effects_.error < 0),
          "every ending but the peer's disconnect is an error");
  require(once_if(effects_.disconnections, (ends && state_ == State::Established && has_device) ||
                                               (establishes && owner_hangs_up)),
          "an established connection is disconnected once, with or without a QP");
  require(once_if(effects_.rejections, ends && state_ == State::Requested && has_device),
          "a request that ends is rejected once");
  require(once_if(effects_.notifications, action == Action::LateTimer && has_seen_traffic_),
          "early traffic is reported to the kernel only in place of a timeout");
  require(
      action != Action::Failed || state_ != State::Established || effects_.error == -FI_ECONNRESET,
      "the rejection of an established connection is a reset");
  require(effects_.fallible_calls <= 1, "a move asks the kernel for one step");
  require(action != Action::EarlyTimer ||
              once_if(effects_.steps, retry_owed_ && (qp_was_linked_ || is_resolving(state_))),
          "just the transient failures are retried");
}

void ConnectionRig::check_ownership() const {
  require(heap().frees_of_watched == (is_held() ? 0 : 1),
          "the memory goes with the last reference, once");
  require(ids_freed_ <= 1, "the port is released once");
  require(ids_freed_ == 1 || (state_ != State::Destroyed && !device_removed_),
          "destruction and device removal release the port");
  require(ids_freed_ == 0 || is_over(state_), "a live connection keeps its port");
  if (!is_held()) return;
  require(connection_->state() == state_, "the state is the model's");
  require(connection_->references(RefKind::Alloc) == (alloc_ ? 1 : 0) &&
              connection_->references(RefKind::Qp) == (qp_ ? 1 : 0) &&
              connection_->references(RefKind::Queue) == queued_,
          "each kind of reference is counted");
}

void ConnectionRig::check_timer() const {
  require(armed.has_value() == is_under_way(state_), "the timer runs just while an outcome is due");
  require(!armed || *armed <= (retry_owed_ ? Clock::duration(1s) : kTimeout),
          "the timer comes in time for a retry, and for the deadline");
}

void ConnectionRig::on_request(QueueRef /*request*/) {
  ++effects_.requests;
  react();
}

void ConnectionRig::on_established(Bytes data) {
  ++effects_.establishments;
  require(++establishments_ == 1, "a connection is established once");
  require(data.size() == kData.size(), "the owner gets the peer's data");
  react();
}

void ConnectionRig::on_ended(int error, Bytes data) {
  ++effects_.endings;
  effects_.error = error;
  require(move_.action != Action::Failed || data.data() == kData.data(),
          "the owner gets a rejection's data");
  react();
  ++endings_;
}

void ConnectionRig::react() {
  require(static_cast<bool>(alloc_), "no callback comes after the alloc reference is gone");
  require(endings_ == 0, "no callback comes after the terminal one");
  const Reaction reaction = move_.reaction;
  if (reaction == Reaction::Disconnect) connection_->disconnect();
  if (reaction == Reaction::DropAlloc || reaction == Reaction::DropAll) alloc_ = {};
  if (reaction == Reaction::DropQp || reaction == Reaction::DropAll) qp_ = {};
  while (reaction == Reaction::DropAll && queued_ != 0) queues_[--queued_] = {};
}

}  // namespace unit
