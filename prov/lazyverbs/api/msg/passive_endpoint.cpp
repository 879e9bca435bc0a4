#include "api/msg/passive_endpoint.hpp"

#include "api/endpoint.hpp"
#include "api/info/placement.hpp"
#include "api/msg/connection_data.hpp"
#include "api/refusing_tables.hpp"

namespace lazyverbs {
namespace {

int refuse_once_listening() {
  LV_WARN(EP_CTRL, "the passive endpoint is already listening; do this before fi_listen");
  return -FI_EOPBADSTATE;
}

}  // namespace

PassiveEndpoint::PassiveEndpoint(Fabric& fabric, const fi_info& info, const Address& name,
                                 void* context)
    : ObjectWith(FI_CLASS_PEP, context),
      fabric_(fabric),
      executor_(fabric.executor()),
      info_(copy_of(info)),
      name_(name) {
  static constinit auto endpoint_operations = make_table<fi_ops_ep>([](fi_ops_ep& table) {
    table.cancel = unsupported;
    table.getopt = Entry<&PassiveEndpoint::get_option>::call;
    table.setopt = [](::fid*, int, int, const void*, size_t) { return -FI_ENOPROTOOPT; };
    table.tx_ctx = unsupported;
    table.rx_ctx = unsupported;
    table.rx_size_left = table.tx_size_left = unsupported;
  });
  static constinit auto cm_operations = make_cm_table([](fi_ops_cm& table) {
    table.getname = Entry<&PassiveEndpoint::get_name>::call;
    table.setname = Entry<&PassiveEndpoint::set_name>::call;
    table.listen = Entry<&PassiveEndpoint::listen>::call;
    table.reject = Entry<&PassiveEndpoint::reject>::call;
  });
  ops = &endpoint_operations;
  cm = &cm_operations;
}

int PassiveEndpoint::open(Fabric& fabric, const fi_info& info, fid_pep** result, void* context) {
  const std::optional<Address> name =
      info.src_addr != nullptr
          ? Address::parse(info.src_addr, info.src_addrlen)
          : Address::wildcard(info.addr_format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET);
  if (!name || info.ep_attr == nullptr || info.ep_attr->type != FI_EP_MSG ||
      info.domain_attr == nullptr || info.fabric_attr == nullptr) {
    LV_WARN(EP_CTRL, "cannot listen with this fi_info; give an FI_EP_MSG entry from fi_getinfo");
    return -FI_EINVAL;
  }
  *result = new PassiveEndpoint(fabric, info, *name, context);
  return 0;
}

PassiveEndpoint::~PassiveEndpoint() {
  const BiasedLock::Guard guard(*executor_.lock);
  listener_ = {};
  if (events_) events_->forget(&fid);
}

int PassiveEndpoint::bind(::fid* other, uint64_t /*flags*/) {
  Eq* queue = as<Eq>(other);
  const BiasedLock::Guard guard(*executor_.lock);
  if (queue == nullptr || events_) {
    LV_WARN(EP_CTRL, "a passive endpoint takes one event queue and nothing else; bind it once");
    return -FI_EINVAL;
  }
  events_ = Use(*queue);
  return 0;
}

int PassiveEndpoint::control(int command, void* argument) {
  if (command == FI_ENABLE) return 0;
  if (command != FI_BACKLOG) return -FI_ENOSYS;
  if (argument == nullptr) return -FI_EINVAL;
  const BiasedLock::Guard guard(*executor_.lock);
  backlog_ = *static_cast<int*>(argument);
  return 0;
}

int PassiveEndpoint::get_option(int level, int name, void* value, size_t* room) {
  if (level != FI_OPT_ENDPOINT || name != FI_OPT_CM_DATA_SIZE) return -FI_ENOPROTOOPT;
  return copy_out(&kMaxConnectionData, sizeof kMaxConnectionData, value, room);
}

int PassiveEndpoint::reserve_port() {
  if (listener_) return 0;
  auto reserved = fabric_->runtime().rdmacm().create(executor_, *this);
  if (!reserved) return reserved.error();
  if (const int error = bind_within_range(**reserved, name_.network(0).with_port(name_.port()))) {
    LV_WARN(EP_CTRL, "cannot bind %s: %s; choose a free port", name_.text().c_str(),
            describe(error));
    return error;
  }
  listener_ = reserved.take();
  name_ = name_.with_port(listener_->local_address().port());
  return 0;
}

int PassiveEndpoint::get_name(void* buffer, size_t* room) {
  const BiasedLock::Guard guard(*executor_.lock);
  if (const int error = name_.port() == 0 ? reserve_port() : 0) return error;
  return give_name(name_, buffer, room);
}

int PassiveEndpoint::set_name(void* name, size_t size) {
  const BiasedLock::Guard guard(*executor_.lock);
  if (listening_) return refuse_once_listening();
  auto wanted = parse_name(name, size);
  if (!wanted) return wanted.error();
  listener_ = {};
  name_ = *wanted;
  return 0;
}

Result<Address> PassiveEndpoint::surrender_name() {
  const BiasedLock::Guard guard(*executor_.lock);
  if (listening_) return Failure{refuse_once_listening()};
  listener_ = {};
  return name_;
}

int PassiveEndpoint::listen() {
  const BiasedLock::Guard guard(*executor_.lock);
  if (listening_) return refuse_once_listening();
  if (!events_) {
    LV_WARN(EP_CTRL, "requests have nowhere to go; bind an event queue before fi_listen");
    return -FI_ENOEQ;
  }
  if (!name_.is_wildcard() && !placement_of(name_) && !ports_.empty())
    name_ = ports_.front().without_alias(name_);
  if (!name_.is_wildcard() && !placement_of(name_)) {
    LV_WARN(EP_CTRL, "no active RDMA port has the address %s; see fi_info -p lazyverbs -v",
            name_.host_text().c_str());
    return -FI_EADDRNOTAVAIL;
  }
  if (!listener_ || listener_->listen(backlog_) != 0) {
    listener_ = {};
    auto listener = fabric_->runtime().rdmacm().listen(executor_, *this, name_, backlog_);
    if (!listener) return listener.error();
    listener_ = listener.take();
  }
  name_ = name_.with_port(listener_->local_address().port());
  listening_ = true;
  return 0;
}

std::optional<Placement> PassiveEndpoint::placement_of(const Address& local,
                                                       const Connection* request) {
  for (const bool afresh : {false, true}) {
    if (afresh) ports_ = usable_ports();
    for (const Port& port : ports_) {
      // Two ports can have the same address, and one can answer for another's.
      if (request != nullptr && !request->is_on(port)) continue;
      for (const PortAddress& interface : port.addresses) {
        if (interface.address.same_host(local)) return Placement{&port, &interface, local, {}};
      }
    }
  }
  return std::nullopt;
}

void PassiveEndpoint::on_request(QueueRef request) {
  const Address local = request->local_address();
  std::optional<Placement> placement =
      name_.is_wildcard() || name_.same_host(local) ? placement_of(local, &*request) : std::nullopt;
  if (!placement && (name_.is_wildcard() || name_.same_host(local)) && placement_of(local)) {
    log_wrong_adapter(local);
    return request->reject({});
  }
  if (!placement) {
    LV_WARN(EP_CTRL, "refused a request for %s, which %s does not serve; connect to its name",
            local.text().c_str(), name_.text().c_str());
    return request->reject({});
  }
  placement->destination = request->remote_address();
  Eq::Events event(1);
  event.front() = {.type = FI_CONNREQ,
                   .source = &fid,
                   .data = unwrap_connection_data(request->request_data()),
                   .info = relocate(*info_, *placement),
                   .handle_owner = Use(*fabric_)};
  fi_info& info = *event.front().info;
  info.addr_format = local.family() == AF_INET6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
  info.handle = fabric_->requests().add(std::move(request));
  if (info.handle != nullptr) events_->push_first_of(event);
}

void PassiveEndpoint::on_ended(int error, Bytes /*data*/) {
  LV_WARN(EP_CTRL, "%s can take no more connections: %s; listen again on a working device",
          name_.text().c_str(), describe(error));
  if (events_) events_->push({.source = &fid, .error = error, .context = fid.context});
}

int PassiveEndpoint::reject(::fid* handle, const void* data, size_t size) {
  auto wrapped = wrap_connection_data(data, size);
  if (!wrapped) return wrapped.error();
  const QueueRef request = fabric_->requests().take(handle);
  if (!request) return Requests::refuse_handle();
  request->reject(wrapped->bytes());
  return 0;
}

}  // namespace lazyverbs
