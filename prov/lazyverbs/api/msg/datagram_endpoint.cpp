#include "api/msg/datagram_endpoint.hpp"

#include "api/refusing_tables.hpp"
#include "api/wait_for.hpp"

namespace lazyverbs {

DatagramEndpoint::DatagramEndpoint(Domain& domain, const fi_info& info, const Address& local,
                                   void* context)
    : DirectEndpoint(domain, info, context), local_(local) {
  static constinit auto operations = make_cm_table(
      [](fi_ops_cm& table) { table.getname = Entry<&DatagramEndpoint::get_name>::call; });
  cm = &operations;
}

int DatagramEndpoint::open(Domain& domain, const fi_info& info, fid_ep** result, void* context) {
  if (const int error = check_domain(domain, true)) return error;
  const auto wanted = address_in(info.src_addr, info.src_addrlen, FI_ADDR_IB_UD);
  Result<Address> local = wanted ? domain.local_address(*wanted) : Address();
  if (!local) return local.error();
  for (const PortAddress& interface : domain.port().addresses) {
    if (!local->is_set() && !interface.address.is_link_local()) *local = interface.address;
  }
  *result = new DatagramEndpoint(domain, info, *local, context);
  return 0;
}

DatagramEndpoint::~DatagramEndpoint() {
  using namespace std::chrono_literals;
  FlushMark mark;
  wait_for(lock(), 100ms, [&] { return !opened_ || opened_->qp->flush(mark); });
  // The shared queue's receives that it has taken would be lost with it.
  if (opened_ && shared_context_ != nullptr) {
    wait_for(lock(), 1s, [&, is_stopped = false]() mutable {
      if (!std::exchange(is_stopped, true)) {
        opened_->qp->fall_silent();
        opened_->qp->stop();
      }
      return opened_->qp->is_drained();
    });
  }
  const BiasedLock::Guard guard(lock());
  opened_.reset();
}

int DatagramEndpoint::bind_other(Object& other) {
  return dynamic_cast<Av*>(&other) != nullptr ? bind_one(other, av_)
                                              : bind_one(other, shared_context_);
}

int DatagramEndpoint::on_enable() {
  if (av_ == nullptr) {
    LV_WARN(EP_CTRL, "the endpoint has no address vector; bind one");
    return -FI_ENOAV;
  }
  auto pd = domain().protection().acquire();
  if (!pd) return pd.error();
  auto shared = shared_context_ != nullptr ? shared_context_->receives() : nullptr;
  if (!shared) return shared.error();
  auto opened = std::make_unique<Opened>(executor());
  auto qp = msg::Qp::create(
      *pd, domain().device_cqs(),
      {IBV_QPT_UD, send_depth(), receive_depth(), *shared, reporter(), opened->wake});
  if (!qp) return qp.error();
  opened->qp = qp.take();
  auto source = msg::open_for_datagrams(opened->qp->handle(), local_);
  if (!source) return source.error();
  opened->source = *source;
  opened->source.traffic_class = traffic_class().value_or(0);
  if (local_.port() != 0) {
    opened->name_server = std::make_unique<msg::NameServer>(source->name);
    if (const int error =
            opened->name_server->listen(domain().fabric().runtime().rdmacm(), executor(), local_)) {
      return error;
    }
  }
  opened_ = std::move(opened);
  install_message_calls();
  return 0;
}

int DatagramEndpoint::get_name(void* buffer, size_t* room) {
  const BiasedLock::Guard guard(lock());
  const msg::DatagramName name = opened_ ? opened_->source.name : msg::DatagramName();
  if (!opened_ && *room >= sizeof name) return not_enabled<int>();
  return copy_out(&name, sizeof name, buffer, room);
}

Result<msg::DatagramName> DatagramEndpoint::look_up(const Address& remote) {
  const auto entry = opened_->lookups.try_emplace(remote).first;
  auto found = entry->second.advance(domain().fabric().runtime().rdmacm(), executor(),
                                     opened_->qp->handle(), local_, remote);
  if (found.error() == -FI_EAGAIN) return found;
  opened_->lookups.erase(entry);
  if (!found) {
    LV_WARN(EP_DATA, "no datagram endpoint answers at %s: %s; start it first, with that service",
            remote.text().c_str(), describe(found.error()));
  }
  return found;
}

Result<DatagramEndpoint::Destination> DatagramEndpoint::destination_at(fi_addr_t index) {
  std::vector<Destination>& known = opened_->destinations;
  if (const uint64_t now = av_->removals(); std::exchange(opened_->removals_seen, now) != now)
    known.clear();
  if (index < known.size() && known[index].handle != nullptr) [[likely]]
    return known[index];

  std::optional<msg::DatagramName> name = av_->at(index);
  if (!name) return Failure{refuse_index(index)};
  if (!name->is_resolved()) {
    auto found = look_up(name->service_address());
    if (!found) return found.failure();
    av_->resolve(index, name->service_address(), *found);
    name = *found;
  }
  auto handle = av_->handle_to(opened_->qp->handle().pd(), opened_->source, *name);
  if (!handle) return handle.failure();
  if (index >= known.size()) known.resize(index + 1);
  return known[index] = {*handle, name->qp_number};
}

int DatagramEndpoint::send(ibv_send_wr& request, const msg::Buffer& buffer, fi_addr_t destination,
                           Completion comp) {
  msg::Qp& qp = *opened_->qp;
  const size_t limit = std::min(qp.max_message(), datagram_limit(domain().port()));
  if (buffer.bytes.size() > limit) return refuse_size("the port's MTU", buffer.bytes.size(), limit);
  auto peer = destination_at(destination);
  if (!peer) return peer.error();
  // There is no empty request that could later show it has left.
  request.send_flags = 0;
  comp.flags |= Completion::kTracked;
  request.wr.ud = {peer->handle, peer->qp_number, QueuePair::kDatagramKey};
  return qp.post(request, buffer, comp);
}

int DatagramEndpoint::receive(const msg::Buffer& buffer, void* context, uint64_t flags) {
  if (shared_context_ != nullptr) return refuse_own_receive();
  return receive_on(*opened_->qp, buffer, context, flags);
}

}  // namespace lazyverbs
