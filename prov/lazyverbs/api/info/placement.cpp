#include "api/info/placement.hpp"

#include <atomic>
#include <tuple>

#include "util/log.hpp"
#include "util/resolver.hpp"
#include "util/settings.hpp"
#include "util/sort.hpp"
#include "verbs/wireup_choice.hpp"

namespace lazyverbs {
namespace {

bool add_hinted(std::vector<Address>& list, const void* address, size_t size, uint32_t format) {
  if (address == nullptr || is_whole_datagram_name(address, size, format)) return true;
  const std::optional<Address> parsed = address_in(address, size, format);
  if (parsed) list.push_back(*parsed);
  return parsed.has_value();
}

std::optional<Placement> place(const Port& port, const PortAddress& interface,
                               const AddressQuery& query, fi_ep_type type) {
  const Address& own = interface.address;
  Placement placement{&port, &interface, own, {}};
  const auto source = std::ranges::find_if(query.sources, [&](const Address& wanted) {
    return is_wanted(own, wanted) || (wanted.is_wildcard() && wanted.family() == own.family());
  });
  const auto destination = std::ranges::find(query.destinations, own.family(), &Address::family);
  const bool has_source = source != query.sources.end();
  const bool has_destination = destination != query.destinations.end();
  if ((query.family != AF_UNSPEC && query.family != own.family()) ||
      has_source == query.sources.empty() || has_destination == query.destinations.empty()) {
    return std::nullopt;
  }
  // Every interface has a link-local address, and few peers can use it.
  const bool wants_link_local =
      has_destination ? destination->is_link_local() : has_source && source->is_link_local();
  if (own.is_link_local() != wants_link_local) return std::nullopt;

  // Only a passive endpoint can serve every address at once.
  if (has_source) placement.source = type == FI_EP_MSG ? *source : own.with_port(source->port());
  if (has_destination) {
    const bool is_this_node = destination->is_wildcard();
    if (port.node_local && !is_this_node) return std::nullopt;
    placement.destination = is_this_node ? own.with_port(destination->port()) : *destination;
  }
  return placement;
}

// A setting that leaves nothing would otherwise look like a missing provider.
std::vector<Port> no_ports(const char* reason) {
  static constinit std::atomic<bool> has_complained = false;
  const std::string_view devices = settings().devices;
  if (!has_complained.exchange(true)) {
    LV_NOTICE(CORE, "FI_LAZYVERBS_DEVICES=%.*s selects nothing: %s",
              static_cast<int>(devices.size()), devices.data(), reason);
  }
  return {};
}

std::optional<AddressQuery> read_as_given(const char* node, const char* service, uint64_t flags,
                                          const fi_info* hints, UnmetHints& unmet) {
  AddressQuery query;
  const bool named = node != nullptr || service != nullptr;
  const bool names_source = (flags & FI_SOURCE) != 0;
  if (named) {
    std::vector<Address>& list = names_source ? query.sources : query.destinations;
    list = resolve(node, service, (flags & FI_NUMERICHOST) != 0);
    if (list.empty()) return std::nullopt;
  }
  if (hints == nullptr) return query;
  const uint32_t format = hints->addr_format;
  if (format == FI_SOCKADDR_IN) query.family = AF_INET;
  if (format == FI_SOCKADDR_IN6) query.family = AF_INET6;
  const bool understood =
      (!query.sources.empty() ||
       add_hinted(query.sources, hints->src_addr, hints->src_addrlen, format)) &&
      (!query.destinations.empty() ||
       add_hinted(query.destinations, hints->dest_addr, hints->dest_addrlen, format));
  if (!understood)
    unmet.add("an address in the hints is not IPv4 or IPv6; check its family and length");
  return understood ? std::optional(query) : std::nullopt;
}

}  // namespace

std::optional<AddressQuery> read_addresses(const char* node, const char* service, uint64_t flags,
                                           const fi_info* hints, const Port& any_port,
                                           UnmetHints& unmet) {
  std::optional<AddressQuery> query = read_as_given(node, service, flags, hints, unmet);
  if (!query) return query;
  for (std::vector<Address>* list : {&query->sources, &query->destinations}) {
    // A host name may have a port's address beside others, and then means that port.
    const auto is_alias = [&](const Address& each) {
      return any_port.without_alias(each).is_wildcard();
    };
    if (!std::ranges::all_of(*list, is_alias)) std::erase_if(*list, is_alias);
    for (Address& address : *list) address = any_port.without_alias(address);
  }
  return query;
}

bool is_wanted(const Address& own, const Address& wanted) {
  return own.same_host(wanted) && (wanted.scope() == 0 || wanted.scope() == own.scope());
}

std::vector<Port> usable_ports(UnmetHints* unmet) {
  if (settings().selects_no_device()) {
    if (settings().shared_memory) return {node_local_port()};
    return no_ports("FI_LAZYVERBS_SHM=0 leaves it no transport; unset one");
  }
  const bool is_set = !settings().devices.empty();
  std::vector<Port> ports = list_ports(settings());
  if (ports.empty() && is_set)
    return no_ports("this machine has no RDMA device; for a job on one node give none");
  if (ports.empty()) {
    if (unmet != nullptr)
      unmet->add(
          "this machine has no RDMA device; see `rdma link` and install ibverbs-providers, or for "
          "a job on one node set FI_LAZYVERBS_DEVICES=none");
    return ports;
  }
  std::erase_if(ports, [](const Port& port) {
    return !settings().selects(port.device_name, port.domain_name);
  });
  if (ports.empty()) return no_ports("no device has such a name; give names from `rdma link`");
  std::erase_if(ports, [](const Port& port) { return !port.active || port.lacks_roce; });
  if (ports.empty() && is_set)
    return no_ports("no such port is active with RDMA switched on; run lazyverbs-doctor");
  if (ports.empty())
    LV_WARN(CORE, "no device has an active port with RDMA switched on; run lazyverbs-doctor");
  return ports;
}

void log_lack_of_wireup(const std::vector<Port>& ports, UnmetHints& unmet) {
  static constinit std::atomic<bool> has_complained = false;
  const Port& port = ports.front();
  const auto [cause, remedy] = obstacle_to_wireup(port, settings());
  const char* name = port.domain_name.c_str();
  // As for a choice of devices that leaves nothing.
  if ((settings().wireup || !settings().interface.empty()) && !has_complained.exchange(true)) {
    LV_NOTICE(CORE, "%s has no RDM endpoint, since %s; %s", name, cause.c_str(), remedy.c_str());
  } else {
    unmet.add("%s has no RDM endpoint, since %s; %s", name, cause.c_str(), remedy.c_str());
  }
}

std::vector<Placement> find_placements(const std::vector<Port>& ports, const AddressQuery& query,
                                       fi_ep_type type) {
  std::vector<Placement> placements;
  for (const Port& port : ports) {
    if ((type == FI_EP_DGRAM && port.iwarp) || (type == FI_EP_MSG && !port.has_rdma_cm)) continue;
    if (type != FI_EP_RDM && port.node_local) continue;
    const size_t before = placements.size();
    for (const PortAddress& interface : type == FI_EP_RDM ? port.rdm_addresses : port.addresses) {
      if (auto placement = place(port, interface, query, type)) placements.push_back(*placement);
    }
    if (type == FI_EP_DGRAM && placements.size() == before && query.sources.empty() &&
        query.destinations.empty()) {
      placements.push_back({&port, nullptr, {}, {}});
    }
  }

  std::vector<Address> routed;
  routed.reserve(query.destinations.size());
  for (const Address& destination : query.destinations) routed.push_back(source_for(destination));
  const bool names_address = !std::ranges::all_of(query.sources, &Address::is_wildcard) ||
                             !std::ranges::all_of(query.destinations, &Address::is_wildcard);
  stable_sort_by(placements, [&](const Placement& placement) {
    if (placement.interface == nullptr) return std::tuple(true, true, true, INT32_MAX);
    const Address& own = placement.interface->address;
    const unsigned bits = placement.interface->prefix_bits;
    const Address& peer = placement.destination;
    const auto is_own = [&](const Address& source) { return is_wanted(own, source); };
    // An address means its own port before one that only listens there.
    const bool is_borrowed =
        std::ranges::count(placement.port->addresses, own, &PortAddress::address) == 0;
    return std::tuple(std::ranges::none_of(routed, is_own),
                      peer.is_set() && own.network(bits) != peer.network(bits),
                      names_address && is_borrowed, own.family());
  });
  return placements;
}

}  // namespace lazyverbs
