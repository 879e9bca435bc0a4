#include "transport/rc/iface.hpp"

#include "transport/rc/ep.hpp"
#include "transport/rc/iwarp_ep.hpp"
#include "transport/rc/resumable_ep.hpp"
#include "util/settings.hpp"

namespace lazyverbs::rc {

Iface::Iface(const IfaceParams& params)
    : lazyverbs::Iface(params),
      incarnation_(random_word() | 1),
      own_rail_(params, 0, *this),
      conn_cache_(params.executor, settings().max_connections) {
  Rail::Owner& owner = *this;
  for (uint8_t index = 1; params.rails != nullptr && index < params.rails->size(); ++index)
    other_rails_.push_back(std::make_unique<Rail>(params, index, owner));
  open_.reserve(rail_count());
}

// The context may be opened again.
Iface::~Iface() {
  if (!inbox_) return;
  while (const std::optional<ConnRequest> request = inbox_->take())
    refuse(request->connection, Refusal::NoContext);
}

void Iface::attach(Listener& listener, const Address& name) {
  name_ = name;
  for (size_t index = 0; params_.rails != nullptr && index < rail_count(); ++index) {
    // An IPv4 subnet follows the 96 bits that map it into IPv6.
    const PortAddress* own = params_.rails->address_of(index, name);
    const unsigned bits =
        own != nullptr ? own->prefix_bits + (name.family() == AF_INET ? 96 : 0) : 128;
    rail_addresses_[index] = RailAddress::of(name_on(index), bits);
  }
  claim_.emplace(params_.buffers.budget());
  inbox_.emplace(listener.inboxes(), name.context(), params_.executor, [this] { on_requests(); });
}

std::unique_ptr<Ep> Iface::make_ep(Route& route) {
  if (params_.protection_domain.port().iwarp) return std::make_unique<IwarpEp>(*this, route);
  if (params_.rails != nullptr) return std::make_unique<ResumableEp>(*this, route);
  return std::make_unique<Ep>(*this, route);
}

bool Iface::connect(Route& route, bool /*is_last*/) {
  auto ep = make_ep(route);
  ep->start_connect();
  route.ep = std::move(ep);
  return true;
}

void Iface::on_opened(Rail& rail) noexcept {
  SharedQueues& queues = *rail.queues();
  open_.push_back(&queues);
  if (claim_) claim_->redeem();
  polled_ = &queues;
  cq_ = open_.size() == 1 ? queues.cq().get() : reinterpret_cast<ibv_cq*>(this);
  poll_cq_ = open_.size() == 1 ? queues.cq().poll_call() : poll_rails;
  if (expects_solicited_ || queues.is_iwarp() || params_.rails != nullptr)
    queues.expect_solicited();
  params_.events.on_iface_opened();
}

void Iface::on_qp_made() noexcept {
  requests_have_turn_ = true;
  if (inbox_) inbox_->look_again();
}

void Iface::on_port_down(Rail& rail) noexcept {
  for (RailEp& ep : rail_eps_) {
    if (ep.path().local == rail.index()) ep.on_port_down();
  }
}

// It stands in for the driver's call, so that a worker with one rail pays nothing for it.
int Iface::poll_rails(ibv_cq* self, int room, ibv_wc* completions) noexcept {
  Iface& iface = *reinterpret_cast<Iface*>(self);
  for (size_t left = iface.open_.size(); left != 0; --left) {
    if (++iface.next_to_poll_ == iface.open_.size()) iface.next_to_poll_ = 0;
    iface.polled_ = iface.open_[iface.next_to_poll_];
    const VerbsCq& cq = iface.polled_->cq();
    if (const int count = cq.poll_call()(cq.get(), room, completions); count > 0) return count;
  }
  return 0;
}

// Busy rails take turns.
unsigned Iface::polls_to_drain() const {
  unsigned most = 0;
  for (const SharedQueues* queues : open_) most = std::max(most, queues->cq_entries() / kBatch + 1);
  return most * static_cast<unsigned>(open_.size());
}

Result<MemHandle> Iface::reg(Bytes range, RegFor purpose, MrDesc desc) {
  if (queues() != nullptr) return params_.mr_cache.reg(queues()->pd(), range, purpose, desc);
  if (!pd_for_registering_ && Clock::now() >= pd_refused_until_) {
    if (auto pd = params_.protection_domain.acquire()) pd_for_registering_ = pd.take();
    pd_refused_until_ = Clock::now() + settings().connect_timeout;
  }
  if (!pd_for_registering_) return Failure{-FI_ENODEV};
  return params_.mr_cache.reg(*pd_for_registering_, range, purpose, desc);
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

Refusal Iface::check_addresses(const ConnRequest& request) {
  const Connection& connection = *request.connection;
  const Path path = request.handshake.path();
  const bool has_path =
      path.local < rail_count() && path.remote < (params_.rails != nullptr ? kMaxRails : 1);
  if (!has_path || connection.local_address() != name_on(path.local) || request.peer == name_) {
    LV_WARN(EP_CTRL, "refused %s, which asked for %s at %s; give it the name from fi_getname",
            request.peer.text().c_str(), connection.local_address().text().c_str(),
            name_.text().c_str());
    return Refusal::WrongAddress;
  }
  if (connection.is_on(rail(path.local).port())) return Refusal::None;
  log_wrong_adapter(name_on(path.local));
  return Refusal::WrongAdapter;
}

// Requests stay in line until queue pairs can be made for them, so that their time there shows.
void Iface::on_requests() {
  constexpr int kRefusalsPerTurn = 32;
  const bool is_busy = own_rail_.is_busy() || std::ranges::any_of(other_rails_, &Rail::is_busy);
  if (!inbox_ || (is_busy && !requests_have_turn_)) return;
  for (int i = 0; i < kRefusalsPerTurn; ++i) {
    std::optional<ConnRequest> request = inbox_->take();
    if (!request) return;
    if (!take_up(*request)) continue;
    requests_have_turn_ = false;
    return;
  }
}

bool Iface::take_up(ConnRequest& request) {
  Refusal refusal = screen_request(*this, request.handshake, request.peer,
                                   [&] { return check_addresses(request); });
  // Saying so is much quicker than accepting, and tells the peer that we are alive.
  if (refusal == Refusal::None && Clock::now() - request.arrived > kLongestTimeInLine)
    refusal = Refusal::Busy;
  if (refusal != Refusal::None) return refuse(request.connection, refusal), false;
  Route& route = params_.events.route_to(request.peer);
  // A lane belongs to a session that we have.
  if ((request.handshake.flags & Handshake::kLane) != 0 && (!route.ep || params_.rails == nullptr))
    return refuse(request.connection, Refusal::Stale), false;
  if (!route.ep) route.ep = make_ep(route);
  return static_cast<Ep&>(*route.ep).consider(std::move(request.connection), request.handshake);
}

void Iface::end_counted_run(Qp& qp, uint32_t packets) {
  static_cast<ResumableEp&>(qp.ep()).on_polled(packets);
}

void Iface::dispatch_unusual(const ibv_wc& wc, Qp* qp) {
  if (qp != nullptr) return qp->ep().on_completion(wc);
  // Left behind by a destroyed QP. Its own buffers went with it, but shared ones live on.
  ReceiveQueue* shared = polled_->shared_receives();
  if (!SendQueue::is_send(wc) && shared != nullptr) shared->recycle(ReceiveQueue::Buffer::of(wc));
}

}  // namespace lazyverbs::rc
