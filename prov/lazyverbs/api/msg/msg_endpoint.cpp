#include "api/msg/msg_endpoint.hpp"

#include "api/msg/connection_data.hpp"
#include "api/msg/passive_endpoint.hpp"
#include "api/refusing_tables.hpp"
#include "api/wait_for.hpp"
#include "util/settings.hpp"

namespace lazyverbs {
namespace {

using namespace std::chrono_literals;

// A send for which the peer posts no receive never ends.
constexpr auto kWaitForSends = 1s;
// A device that is gone completes nothing, and another library may take the last event.
constexpr auto kWaitForDrain = 1s;

int refuse_state(const char* complaint) {
  LV_WARN(EP_CTRL, "%s", complaint);
  return -FI_EOPBADSTATE;
}

}  // namespace

MsgEndpoint::MsgEndpoint(Domain& domain, const fi_info& info, void* context)
    : DirectEndpoint(domain, info, context),
      local_(Address::parse(info.src_addr, info.src_addrlen).value_or(Address())),
      remote_(Address::parse(info.dest_addr, info.dest_addrlen).value_or(Address())),
      data_limit_(kMaxConnectionData),
      wake_(std::make_unique<Timer>(executor(), [this] { on_wake(); })) {
  static constinit auto operations = make_cm_table([](fi_ops_cm& table) {
    table.getname = Entry<&MsgEndpoint::get_name>::call;
    table.setname = Entry<&MsgEndpoint::set_name>::call;
    table.getpeer = Entry<&MsgEndpoint::get_peer>::call;
    table.connect = Entry<&MsgEndpoint::connect>::call;
    table.accept = Entry<&MsgEndpoint::accept>::call;
    table.shutdown = Entry<&MsgEndpoint::shutdown>::call;
  });
  cm = &operations;
  install_one_sided_calls();
}

int MsgEndpoint::open(Domain& domain, const fi_info& info, fid_ep** result, void* context) {
  if (const int error = check_domain(domain, false)) return error;
  std::unique_ptr<MsgEndpoint> endpoint(new MsgEndpoint(domain, info, context));
  if (const auto local = domain.fabric().requests().local_address(info.handle)) {
    if (const auto own = domain.local_address(*local); !own) return own.error();
    endpoint->local_ = *local;
    endpoint->handle_ = info.handle;
  } else if (auto* listener = as<PassiveEndpoint>(info.handle)) {
    auto name = listener->surrender_name();
    if (!name) return name.error();
    endpoint->local_ = *name;
  } else if (info.handle != nullptr) {
    return Requests::refuse_handle();
  }
  *result = endpoint.release();
  return 0;
}

MsgEndpoint::~MsgEndpoint() {
  finish_sending();
  bool was_used = false;
  {
    const BiasedLock::Guard guard(lock());
    was_used = std::exchange(state_, State::Ended) != State::Idle;
    if (qp_) {
      // What has already arrived is reported. ofi_rxm also counts on hearing of all the rest.
      qp_->device_cq().drain();
      if (!settings().layering) qp_->fall_silent();
      qp_->stop();
    }
    // Only now, since on iWARP this flushes the queue pair.
    linked_qp_ = {};
    connection_ = {};
    wake_->cancel();
  }
  if (was_used && (shared_context_ != nullptr || settings().layering)) {
    wait_for(lock(), kWaitForDrain, [this] { return qp_->is_drained(); });
  }
  const BiasedLock::Guard guard(lock());
  if (qp_ && settings().layering) guarded([this] { return qp_->abandon(), 0; });
  qp_.reset();
  wake_.reset();
  if (event_queue() != nullptr) event_queue()->forget(&fid);
}

// ofi_rxm reads its queue right after closing an endpoint, and posts receives to that endpoint for
// what it finds there. So the memory stays a while, as a fid that refuses them.
int MsgEndpoint::close() {
  if (!settings().layering) return Object::close();
  const Use<Domain> owner(domain());
  static_assert(alignof(MsgEndpoint) == kCacheLine);
  void* memory = this;
  void* face = static_cast<fid_ep*>(this);
  this->~MsgEndpoint();
  refuse_data_calls(*new (face) fid_ep(), Refusing::Unsupported);
  owner->keep_remains(memory);
  return 0;
}

int MsgEndpoint::bind_other(Object& other) {
  // A shared context there is laid out for datagrams.
  if (domain().has_datagram_addresses()) return Endpoint::bind_other(other);
  return bind_one(other, shared_context_);
}

int MsgEndpoint::on_enable() {
  if (event_queue() == nullptr) {
    LV_WARN(EP_CTRL, "a connection reports to an event queue; bind one");
    return -FI_ENOEQ;
  }
  install_message_calls();
  install_one_sided_calls();
  return 0;
}

size_t* MsgEndpoint::option(int name) {
  return name == FI_OPT_CM_DATA_SIZE ? &data_limit_ : nullptr;
}

int MsgEndpoint::open_qp() {
  if (qp_) return 0;
  auto shared = shared_context_ != nullptr ? shared_context_->receives() : nullptr;
  if (!shared) return shared.error();
  auto pd = domain().protection().acquire();
  if (!pd) return pd.error();
  auto qp =
      msg::Qp::create(*pd, domain().device_cqs(),
                      {IBV_QPT_RC, send_depth(), receive_depth(), *shared, reporter(), *wake_});
  if (!qp) return qp.error();
  qp_ = qp.take();
  if (shared_context_ == nullptr) open_fast_receives(qp_->receives());
  return 0;
}

int MsgEndpoint::prepare_connection() {
  if (state_ != State::Idle) return refuse_state("an endpoint connects only once; open a new one");
  const int error = enable();
  return error != 0 ? error : open_qp();
}

int MsgEndpoint::start(State state, int error) {
  if (error == 0) {
    state_ = state;
    return 0;
  }
  linked_qp_ = {};
  connection_ = {};
  LV_WARN(EP_CTRL, "cannot connect with %s: %s; check the address, and `ip route`",
          remote_.text().c_str(), describe(error));
  return error;
}

int MsgEndpoint::connect(const void* address, const void* data, size_t size) {
  auto wrapped = wrap_connection_data(data, size);
  if (!wrapped) return wrapped.error();
  const BiasedLock::Guard guard(lock());
  if (handle_ != nullptr) return refuse_state("this endpoint is for a request; call fi_accept");
  const Address remote = address != nullptr ? Address::parse(address).value_or(Address()) : remote_;
  if (!remote.is_set()) {
    LV_WARN(EP_CTRL, "there is no address to connect to; give an IPv4 or IPv6 one");
    return -FI_EINVAL;
  }
  auto local = domain().local_address(
      local_.family() == remote.family() ? local_ : Address::wildcard(remote.family()));
  if (!local) return local.error();
  if (const int error = prepare_connection()) return error;
  auto connection = domain().fabric().runtime().rdmacm().create(executor(), *this);
  if (!connection) return connection.error();
  // A wildcard listener's name leads to this node.
  remote_ = domain().port().without_alias(remote).is_wildcard() ? local->with_port(remote.port())
                                                                : remote;
  connection_ = connection.take();
  connection_->set_traffic_class(traffic_class());
  linked_qp_ = connection_->link(qp_->handle());
  return start(State::Connecting,
               connection_->connect(*local, remote_, wrapped->bytes(), settings().connect_timeout));
}

int MsgEndpoint::accept(const void* data, size_t size) {
  auto wrapped = wrap_connection_data(data, size);
  if (!wrapped) return wrapped.error();
  const BiasedLock::Guard guard(lock());
  if (handle_ == nullptr)
    return refuse_state("there is no request; open the endpoint from one's info");
  if (const int error = prepare_connection()) return error;
  const QueueRef request = domain().fabric().requests().take(handle_);
  if (!request) return Requests::refuse_handle();
  remote_ = request->remote_address();
  connection_ = request->adopt(executor(), *this);
  connection_->set_traffic_class(traffic_class());
  linked_qp_ = connection_->link(qp_->handle());
  return start(State::Accepting, connection_->accept(wrapped->bytes(), settings().connect_timeout));
}

void MsgEndpoint::on_established(Bytes data) {
  Event& event = prepared_events_.front();
  event.type = FI_CONNECTED;
  event.source = &fid;
  if (state_ == State::Connecting) event.data = unwrap_connection_data(data);
  local_ = connection_->local_address();
  state_ = State::Connected;
  sending_ = qp_.get();
  event_queue()->push_first_of(prepared_events_);
}

void MsgEndpoint::end(int error, Bytes data) {
  const State last = std::exchange(state_, State::Ended);
  if (last == State::Ended) return;
  cut_off_ = sending_ != nullptr || last == State::Accepting;
  sending_ = nullptr;
  receiving_ = nullptr;
  qp_->stop();
  connection_->disconnect();
  Event& event = prepared_events_.front();
  event.type = FI_SHUTDOWN;
  event.source = &fid;
  if (last != State::Connected && error != 0) {
    LV_INFO(EP_CTRL, "no connection with %s: %s; check that it listens and accepts",
            remote_.text().c_str(), describe(error));
    // That is how Soft-iWARP reports a rejection.
    const bool is_refusal =
        error == -FI_ECONNRESET && last == State::Connecting && domain().port().iwarp;
    event.error = is_refusal ? -FI_ECONNREFUSED : error;
    event.context = fid.context;
    event.data = unwrap_connection_data(data);
  }
  event_queue()->push_first_of(prepared_events_);
  ended_at_ = Clock::now();
  wake_->arm(kWaitForDrain);
}

void MsgEndpoint::on_wake() {
  if (state_ == State::Idle) return;
  if (state_ == State::Ended) {
    const Clock::duration left = kWaitForDrain - (Clock::now() - ended_at_);
    if (ended_at_ != Clock::time_point()) left > 0s ? wake_->arm(left) : qp_->abandon();
    return;
  }
  AsyncEvents& events = qp_->events();
  if (events.take(IBV_EVENT_COMM_EST)) connection_->notice_traffic();
  if (qp_->is_at_fault()) return end(-FI_ECONNABORTED);
  if (qp_->is_broken() || events.has_seen_qp_fail()) end_after_peer();
}

// The queue pair may have refused a request. FI_SHUTDOWN waits too, as programs close on it.
void MsgEndpoint::end_after_peer() {
  if (!wait_for_peer_until_) wait_for_peer_until_ = Clock::now() + kWaitForRefusedPeer;
  const Clock::duration left = *wait_for_peer_until_ - Clock::now();
  left > 0s ? wake_->arm(left) : end(-FI_ECONNABORTED);
}

// An inject has no completion to wait for, so a program cannot know when it is safe to hang up.
void MsgEndpoint::finish_sending() {
  FlushMark mark;
  // A broken QP is left to on_wake(), which gives the peer its time.
  wait_for(lock(), kWaitForSends, [&] {
    return sending_ == nullptr || (sending_->flush(mark) && !sending_->is_broken());
  });
}

int MsgEndpoint::shutdown(uint64_t flags) {
  if (flags != 0) return refuse_flags(flags);
  finish_sending();
  {
    const BiasedLock::Guard guard(lock());
    if (state_ == State::Idle) return refuse_state("there is no connection to end; just close it");
    end(0);
    cut_off_ = false;
  }
  // The manual has every cancellation written before this returns.
  if (wait_for(lock(), kWaitForDrain, [this] { return qp_->is_drained(); })) return 0;
  const BiasedLock::Guard guard(lock());
  qp_->abandon();
  return 0;
}

int MsgEndpoint::get_name(void* buffer, size_t* room) {
  const BiasedLock::Guard guard(lock());
  const Address bound = connection_ ? connection_->local_address() : Address();
  if (bound.is_set() || local_.is_set())
    return give_name(bound.is_set() ? bound : local_, buffer, room);
  auto local = domain().local_address({});
  return local ? give_name(*local, buffer, room) : local.error();
}

int MsgEndpoint::set_name(void* name, size_t size) {
  const BiasedLock::Guard guard(lock());
  if (state_ != State::Idle || handle_ != nullptr) {
    return refuse_state("the endpoint already has its name; set it before fi_connect");
  }
  auto local = domain().local_address(name, size);
  if (local) local_ = *local;
  return local.error();
}

int MsgEndpoint::get_peer(void* buffer, size_t* room) {
  const BiasedLock::Guard guard(lock());
  if (state_ == State::Idle && handle_ == nullptr) {
    return refuse_state("the endpoint has no peer yet; ask after fi_connect");
  }
  return give_name(remote_, buffer, room);
}

msg::Qp* MsgEndpoint::qp_for(Completion comp, int& result) {
  // The first message may come before the event does, and may be answered at once.
  if (state_ == State::Accepting && connection_->has_replied()) sending_ = qp_.get();
  if (sending_ != nullptr) return sending_;
  result = 0;
  if (!cut_off_) {
    result =
        refuse_state("the endpoint is not connected; send between FI_CONNECTED and fi_shutdown");
  } else {
    // The caller cannot have known, so it ends as if it had been posted a moment earlier.
    qp_->device_cq().drain();
    qp_->cancel(comp);
  }
  return nullptr;
}

int MsgEndpoint::send(ibv_send_wr& request, const msg::Buffer& buffer, fi_addr_t /*destination*/,
                      Completion comp) {
  int result = 0;
  msg::Qp* qp = qp_for(comp, result);
  if (qp == nullptr) return result;
  if (buffer.bytes.size() > qp->max_message()) {
    return refuse_size("the device's largest message", buffer.bytes.size(), qp->max_message());
  }
  return qp->post(request, buffer, comp);
}

int MsgEndpoint::receive(const msg::Buffer& buffer, void* context, uint64_t flags) {
  if (shared_context_ != nullptr) return refuse_own_receive();
  const int error = open_qp();
  return error != 0 ? error : receive_on(*qp_, buffer, context, flags);
}

}  // namespace lazyverbs
