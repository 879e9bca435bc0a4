#include "transport/rc/iface.hpp"

#include "transport/rc/ep.hpp"
#include "transport/rc/iwarp_ep.hpp"
#include "util/settings.hpp"

namespace lazyverbs::rc {

Iface::Iface(const IfaceParams& params)
    : lazyverbs::Iface(params),
      incarnation_(random_word() | 1),
      conn_cache_(params.executor, settings().max_connections),
      factory_(params, [this](QpFactory::Made made) { on_made(std::move(made)); }) {}

// The context may be opened again.
Iface::~Iface() {
  if (!inbox_) return;
  while (const std::optional<ConnRequest> request = inbox_->take())
    refuse(request->connection, Refusal::NoContext);
}

void Iface::attach(Listener& listener, const Address& name) {
  name_ = name;
  claim_.emplace(params_.buffers.budget());
  inbox_.emplace(listener.inboxes(), name.context(), params_.executor, [this] { on_requests(); });
}

std::unique_ptr<Ep> Iface::make_ep(Route& route) {
  if (params_.protection_domain.port().iwarp) return std::make_unique<IwarpEp>(*this, route);
  return std::make_unique<Ep>(*this, route);
}

bool Iface::connect(Route& route, bool /*is_last*/) {
  auto ep = make_ep(route);
  ep->start_connect();
  route.ep = std::move(ep);
  return true;
}

void Iface::order_qp(Ep& ep) {
  awaiting_qps_.push_back(&ep);
  factory_.start(queues_.get());
}

void Iface::on_made(QpFactory::Made made) noexcept {
  // On iWARP a dropped attempt leaves flushed receives, and this one may have its number.
  if (queues_ && queues_->is_iwarp()) params_.events.drain();
  if (const int error = made.queues ? open_queues(made.queues) : 0) made.error = error;
  if (!awaiting_qps_.empty()) {
    Ep& ep = *awaiting_qps_.front();
    awaiting_qps_.erase(awaiting_qps_.begin());
    ep.on_queue_pair(made.error == 0 ? Result(std::move(made.qp)) : Failure{made.error});
  }
  if (!awaiting_qps_.empty()) factory_.start(queues_.get());
  requests_have_turn_ = true;
  if (inbox_) inbox_->look_again();
}

// It takes them only if it succeeds.
int Iface::open_queues(std::unique_ptr<SharedQueues>& queues) {
  if (const int error = without_exceptions([&] { return queues->attach(); })) return error;
  queues_ = std::move(queues);
  if (claim_) claim_->redeem();
  cq_ = queues_->cq().get();
  poll_cq_ = queues_->cq().poll_call();
  if (expects_solicited_ || queues_->is_iwarp()) queues_->expect_solicited();
  params_.events.on_iface_opened();
  return 0;
}

Handshake Iface::next_request(uint64_t session) {
  ++attempts_;
  return reply(session);
}

Handshake Iface::reply(uint64_t session) const {
  return {
      .port = name_.port(), .incarnation = incarnation_, .attempt = attempts_, .session = session};
}

void Iface::refuse(const QueueRef& request, Refusal refusal) const {
  Handshake answer = reply(0);
  answer.refusal = refusal;
  request->reject(bytes_of(answer));
}

Refusal Iface::check_addresses(const Connection& request, const Address& peer) const {
  if (request.local_address() != name_.with_context(0) || peer == name_) {
    LV_WARN(EP_CTRL, "refused %s, which asked for %s at %s; give it the name from fi_getname",
            peer.text().c_str(), request.local_address().text().c_str(), name_.text().c_str());
    return Refusal::WrongAddress;
  }
  if (request.is_on(params_.protection_domain.port())) return Refusal::None;
  log_wrong_adapter(name_);
  return Refusal::WrongAdapter;
}

// Requests stay in line until queue pairs can be made for them, so that their time there shows.
void Iface::on_requests() {
  constexpr int kRefusalsPerTurn = 32;
  if (!inbox_ || (factory_.is_busy() && !requests_have_turn_)) return;
  for (int i = 0; i < kRefusalsPerTurn; ++i) {
    std::optional<ConnRequest> request = inbox_->take();
    if (!request) return;
    if (!take_up(*request)) continue;
    requests_have_turn_ = false;
    return;
  }
}

bool Iface::take_up(ConnRequest& request) {
  Refusal refusal = screen_request(*this, request.handshake, request.peer, [&] {
    return check_addresses(*request.connection, request.peer);
  });
  // Saying so is much quicker than accepting, and tells the peer that we are alive.
  if (refusal == Refusal::None && Clock::now() - request.arrived > kLongestTimeInLine)
    refusal = Refusal::Busy;
  if (refusal != Refusal::None) return refuse(request.connection, refusal), false;
  Route& route = params_.events.route_to(request.peer);
  if (!route.ep) route.ep = make_ep(route);
  return static_cast<Ep&>(*route.ep).consider(std::move(request.connection), request.handshake);
}

void Iface::dispatch_unusual(const ibv_wc& wc, Qp* qp) {
  if (qp != nullptr) return qp->ep().on_completion(wc);
  // Left behind by a destroyed QP. Its own buffers went with it, but shared ones live on.
  ReceiveQueue* shared = queues_->shared_receives();
  if (!SendQueue::is_send(wc) && shared != nullptr) shared->recycle(ReceiveQueue::Buffer::of(wc));
}

}  // namespace lazyverbs::rc
