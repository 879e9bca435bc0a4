#include "api/domain.hpp"

#include "api/endpoint.hpp"
#include "api/info/placement.hpp"
#include "api/statistics.hpp"
#include "util/settings.hpp"
#include "verbs/rail_choice.hpp"

namespace lazyverbs {
namespace {

// FI_REG_MR, which libfabric 2 deprecates.
constexpr uint64_t kReportRegistrations = 1;

BiasedLock::Callers callers_for(fi_threading threading) {
  using enum BiasedLock::Callers;
  if (threading == FI_THREAD_DOMAIN) return Serialised;
  return serialises_each_object(threading) ? SerialisedPerGate : Concurrent;
}

uint32_t format_of(const fi_info& info) {
  if (info.ep_attr != nullptr && info.ep_attr->type == FI_EP_DGRAM) return FI_ADDR_IB_UD;
  const std::optional<Address> source = Address::parse(info.src_addr, info.src_addrlen);
  if (!source || info.addr_format == FI_ADDR_IB_UD) return info.addr_format;
  return source->family() == AF_INET6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
}

// Without an address to bind, the context is opened directly. It is then ours to close.
Port port_for(const fi_info& info, Port port) {
  if (!port.has_rdma_cm || (port.wireup == Wireup::Tcp && !is_direct(info)))
    port.device_address = {};
  return port;
}

// fi_getinfo offers it on no other.
bool takes_device_memory(const fi_info& info, const Port& port) {
  return (info.caps & FI_HMEM) != 0 && !port.iwarp && format_of(info) != FI_ADDR_IB_UD;
}

}  // namespace

Domain::Domain(Fabric& fabric, const fi_info& info, const Port& port, void* context)
    : ObjectWith(FI_CLASS_DOMAIN, context),
      fabric_(fabric),
      callers_(BiasedLock::prepare_for(callers_for(info.domain_attr->threading))),
      protection_(fabric.runtime().devices().device(port.device), port_for(info, port),
                  fabric.runtime().async_thread(), *this),
      mr_map_(mr_mode_of(info)),
      buffers_(fabric.runtime().buffer_budget()),
      rails_(make_rails(info)),
      device_copier_(takes_device_memory(info, port)
                         ? std::make_unique<DeviceCopier>(protection_, rails_.get())
                         : nullptr),
      mr_cache_(std::make_unique<MrCache>(fabric.runtime().async_thread(),
                                          fabric.runtime().mem_monitor(),
                                          rails_ ? rails_->size() : 1)),
      region_pins_(std::make_unique<RegionPins>(mr_map_.mode(), fabric.runtime().async_thread(),
                                                protection_, fabric.runtime().mem_monitor(),
                                                revocations_)),
      is_direct_(lazyverbs::is_direct(info)),
      automatic_progress_(info.domain_attr->data_progress == FI_PROGRESS_AUTO),
      has_allocated_regions_((info.domain_attr->mr_mode & FI_MR_ALLOCATED) != 0),
      address_format_(format_of(info)),
      tclass_(info.domain_attr->tclass),
      preferred_address_(
          address_in(info.src_addr, info.src_addrlen, address_format_).value_or(Address())) {
  Bytes key = auth_key_in(fabric, info.domain_attr);
  if (key.empty()) key = std::as_bytes(std::span(settings().auth_key));
  auth_key_.assign(key.begin(), key.end());
  const fi_domain_attr& attributes = *info.domain_attr;
  listing_.emplace(OpenObject{&fabric, port.domain_name, this, is_direct_, address_format_,
                              attributes.threading, attributes.data_progress, attributes.mr_mode,
                              mr_map_.mode(), tclass_, auth_key_, device_copier_ != nullptr});
}

Domain::~Domain() {
  if (settings().stats) log_statistics(*this);
  region_pins_.reset();
  mr_cache_.reset();
  device_copier_.reset();
  rails_.reset();
  buffers_.drop_spare();
  if (Eq* events = events_) events->forget(&fid);
}

std::unique_ptr<Rails> Domain::make_rails(const fi_info& info) {
  if (!settings().resumes_sessions() || lazyverbs::is_direct(info) || port().node_local)
    return nullptr;
  RailChoice choice = choose_rails(port(), format_of(info) == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET,
                                   list_ports(settings()), settings());
  for (const std::string& complaint : choice.complaints) LV_NOTICE(DOMAIN, "%s", complaint.c_str());
  if (port().iwarp) return nullptr;
  for (Port& other : choice.ports) other = port_for(info, std::move(other));
  Runtime& runtime = fabric_->runtime();
  Rails::Owner& owner = *this;
  return std::make_unique<Rails>(protection_, buffers_, choice.ports, runtime.devices(),
                                 runtime.async_thread(), owner);
}

bool Domain::release_spare_regions() {
  const bool had_buffers = buffers_.drop_spare();
  const bool rails_had_buffers = rails_ && rails_->drop_spare_buffers();
  return mr_cache_->drop_idle() || had_buffers || rails_had_buffers;
}

void Domain::keep_remains(void* memory) {
  const std::lock_guard guard(remains_mutex_);
  if (remains_.full()) remains_.pop_front();
  remains_.push_back(std::unique_ptr<void, Free>(memory));
}

void Domain::on_rail_event(Rails::Event event, size_t rail, int error) {
  if (Eq* events = events_) {
    events->push({.type = FI_NOTIFY,
                  .source = &fid,
                  .error = error,
                  .context = fid.context,
                  .value = rail << 8 | static_cast<size_t>(event)});
  }
}

Result<Address> Domain::local_address(const Address& wanted) const {
  const bool is_open = port().without_alias(wanted).is_wildcard();
  const int wanted_family = wanted.is_set() ? wanted.family() : family();
  const Address* chosen = nullptr;
  for (const PortAddress& interface : is_direct_ ? port().addresses : port().rdm_addresses) {
    const Address& own = interface.address;
    if (is_open ? own.family() != wanted_family : !is_wanted(own, wanted)) continue;
    if (chosen == nullptr || is_wanted(own, preferred_address_) ||
        (chosen->is_link_local() && !is_wanted(*chosen, preferred_address_))) {
      chosen = &own;
    }
  }
  if (chosen != nullptr) return chosen->with_port(wanted.port());
  LV_WARN(EP_CTRL, "%s does not have the address %s; open the domain that fi_getinfo gives for it",
          port().domain_name.c_str(), wanted.host_text().c_str());
  return Failure{-FI_EADDRNOTAVAIL};
}

Address Domain::peer_address(const Address& given) const {
  if (given.port() == 0 || !port().without_alias(given).is_wildcard()) return given;
  auto own = local_address(
      Address::wildcard(preferred_address_.is_set() ? preferred_address_.family() : family()));
  return own ? own->with_port(given.port()) : Address();
}

Result<Address> parse_name(const void* name, size_t size) {
  if (const std::optional<Address> address = Address::parse(name, size)) return *address;
  LV_WARN(EP_CTRL, "cannot take that name; give an IPv4 or IPv6 address");
  return Failure{-FI_EINVAL};
}

Result<Address> Domain::local_address(const void* name, size_t size) const {
  auto wanted = parse_name(name, size);
  return wanted ? local_address(*wanted) : wanted;
}

int Domain::open_extension(const char* name, uint64_t flags, void** operations) {
  if (name == nullptr || std::strcmp(name, FI_LAZYVERBS_DOMAIN_OPS) != 0) return -FI_ENOSYS;
  if (flags != 0 || operations == nullptr) {
    LV_WARN(DOMAIN, "cannot open that extension; pass no flags, and a place for its table");
    return flags != 0 ? -FI_EBADFLAGS : -FI_EINVAL;
  }
  *operations = extension_operations();
  return 0;
}

int Domain::set_operations(const char* name, uint64_t flags, const void* operations) {
  if (name == nullptr || std::strcmp(name, FI_SET_OPS_HMEM_OVERRIDE) != 0 || !device_copier_)
    return -FI_ENOSYS;
  if (flags != 0) return refuse_flags(flags);
  const auto* overrides = static_cast<const fi_hmem_override_ops*>(operations);
  if (overrides == nullptr || overrides->size < sizeof *overrides ||
      overrides->copy_from_hmem_iov == nullptr || overrides->copy_to_hmem_iov == nullptr) {
    LV_WARN(DOMAIN, "fi_hmem_override_ops is incomplete; give its size and both functions");
    return -FI_EINVAL;
  }
  device_copier_->set_overrides(*overrides);
  return 0;
}

// A raw key is the key's own bytes.
int Domain::control(int command, void* argument) {
  if (command == FI_UNMAP_KEY) return 0;
  if (command != FI_MAP_RAW_MR) return -FI_ENOSYS;
  const auto& raw = *static_cast<struct fi_mr_map_raw*>(argument);
  if (raw.flags != 0) return refuse_flags(raw.flags);
  if (raw.key_size < key_size() || raw.key_size > sizeof *raw.key) {
    LV_WARN(MR, "a raw key has %zu bytes; pass what fi_mr_raw_attr gave", key_size());
    return -FI_EINVAL;
  }
  *raw.key = 0;
  std::memcpy(raw.key, raw.raw_key, key_size());
  return 0;
}

int Domain::bind(::fid* other, uint64_t flags) {
  Eq* queue = as<Eq>(other);
  if (Eq* none = nullptr; queue == nullptr || !events_.compare_exchange_strong(none, queue)) {
    LV_WARN(DOMAIN, "a domain takes one event queue and nothing else; bind the rest to endpoints");
    return -FI_EINVAL;
  }
  used_events_ = Use(*queue);
  protection_.look_out_for_removal();
  for (size_t rail = 1; rails_ && rail < rails_->size(); ++rail)
    rails_->protection(rail).look_out_for_removal();
  reports_registrations_ = (flags & kReportRegistrations) != 0;
  return 0;
}

}  // namespace lazyverbs
