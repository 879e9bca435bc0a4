#include "api/info/getinfo.hpp"

#include <algorithm>
#include <functional>

#include "api/info/hints.hpp"
#include "api/info/open_objects.hpp"
#include "api/info/placement.hpp"
#include "api/object.hpp"
#include "util/settings.hpp"
#include "verbs/network.hpp"
#include "verbs/peer_memory.hpp"

namespace lazyverbs {
namespace {

// libfabric sets it when a utility provider asks for something to run over.
constexpr uint64_t kAskedByUtilityProvider = uint64_t{1} << 59;

// The format of an entry, or FI_FORMAT_UNSPEC if this type does not have the one wanted.
uint32_t format_for(fi_ep_type type, uint32_t wanted, const Address& source) {
  const bool is_open = wanted == FI_FORMAT_UNSPEC;
  if (type == FI_EP_DGRAM) return is_open || wanted == FI_ADDR_IB_UD ? FI_ADDR_IB_UD : 0;
  const uint32_t exact = source.family() == AF_INET6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
  return is_open || wanted == FI_SOCKADDR || wanted == exact ? exact : 0;
}

// The NCCL plugin takes each entry for an adapter, and drops all that are not in the first one's
// fabric. So for FI_HMEM a port has one entry for each family, and subnets make no difference.
// `wanted` is the hints' fabric, if they name one.
void join_link_fabrics(std::vector<Placement>& placements, const char* wanted) {
  std::vector<Placement> joined;
  for (Placement placement : placements) {
    placement.is_in_link_fabric = wanted == nullptr || link_fabric_name(*placement.port) == wanted;
    const auto is_twin = [&](const Placement& other) {
      return other.port == placement.port && other.source.family() == placement.source.family();
    };
    if (!placement.is_in_link_fabric || std::ranges::none_of(joined, is_twin))
      joined.push_back(placement);
  }
  placements = std::move(joined);
}

// A program that is refused FI_HMEM stages through the host. One that gets it and then cannot
// register would fail.
bool offers_hmem(uint32_t version, UnmetHints& unmet) {
  const char* const obstacle =
      obstacle_to_hmem(PeerMemory::of(), settings(), FI_VERSION_GE(version, FI_VERSION(1, 20)));
  if (obstacle != nullptr) unmet.add("FI_HMEM is not offered, since %s", obstacle);
  return obstacle == nullptr;
}

class Answer {
 public:
  Answer(const fi_info* hints, AddressQuery addresses, std::vector<Port> ports, UnmetHints& unmet)
      : unmet_(unmet),
        hints_(hints != nullptr ? *hints : fi_info{}),
        addresses_(std::move(addresses)),
        ports_(std::move(ports)),
        handles_(hints_) {}

  void add(const Offer& offer) {
    std::vector<Placement> placements = find_placements(ports_, addresses_, offer.endpoint.type);
    if (placements.empty()) return log_unplaced(offer.endpoint.type);
    const char* domain = hints_.domain_attr != nullptr ? hints_.domain_attr->name : nullptr;
    const char* fabric = hints_.fabric_attr != nullptr ? hints_.fabric_attr->name : nullptr;
    keep(placements, "is in the domain", domain, [&](const Placement& placement) {
      return domain == nullptr || placement.port->domain_name == domain;
    });
    const bool has_hmem = (offer.caps & FI_HMEM) != 0;
    if (offer.endpoint.type == FI_EP_RDM && (has_hmem || fabric != nullptr))
      join_link_fabrics(placements, fabric);
    keep(placements, "is in the fabric", fabric, [&](const Placement& placement) {
      return fabric == nullptr || fabric_name(placement) == fabric;
    });
    keep(placements, "has the", "address format", [&](const Placement& placement) {
      return format_for(offer.endpoint.type, hints_.addr_format, placement.source) != 0;
    });
    keep(placements, "carries the", "max_msg_size", [&](const Placement& placement) {
      return offer.endpoint.type != FI_EP_DGRAM || hints_.ep_attr == nullptr ||
             hints_.ep_attr->max_msg_size <= datagram_limit(*placement.port);
    });
    keep(placements, "has the", "cq_data_size and resource_mgmt", [&](const Placement& placement) {
      return offer.endpoint.type != FI_EP_MSG || !placement.port->iwarp || allows_iwarp(hints_);
    });
    keep(placements, "but one of iWARP is left for the", "FI_HMEM",
         [&](const Placement& placement) { return !has_hmem || !placement.port->iwarp; });
    if (!placements.empty() && domain == nullptr && fabric == nullptr && leaves_network_open()) {
      const Port& best = *std::ranges::min(placements, {}, &Placement::port).port;
      std::erase_if(placements, [&](const Placement& placement) {
        return !is_same_kind(*placement.port, best);
      });
    }
    for (const Placement& placement : placements) append(offer, placement);
  }

  fi_info* release() {
    if (!first_ && handles_.are_required()) {
      unmet_.add("the open fabric or domain of the hints does not meet the others; leave it out");
    }
    return first_.release();
  }

 private:
  // MPI libraries deal their ranks out over all entries, so they must see only one kind of port.
  bool leaves_network_open() const {
    return !handles_.are_required() && hints_.ep_attr != nullptr &&
           hints_.ep_attr->type == FI_EP_RDM && settings().devices.empty() &&
           addresses_.destinations.empty() &&
           std::ranges::all_of(addresses_.sources, &Address::is_wildcard);
  }

  void log_unplaced(fi_ep_type type) const {
    if (type == FI_EP_RDM && std::ranges::none_of(ports_, &Port::rdm_address))
      return log_lack_of_wireup(ports_, unmet_);
    if (type == FI_EP_MSG && !ports_.front().has_rdma_cm) {
      return unmet_.add(
          "FI_EP_MSG needs /dev/infiniband/rdma_cm; load rdma_ucm and let this user open it");
    }
    const auto text = [](const std::vector<Address>& list) {
      return list.empty() ? AddressText{{"any"}} : list.front().host_text();
    };
    unmet_.add(
        "no active RDMA port has an IP address for source %s and destination %s; see "
        "`rdma link` and `ip address`",
        text(addresses_.sources).c_str(), text(addresses_.destinations).c_str());
  }

  template <class Fits>
  void keep(std::vector<Placement>& placements, const char* relation, const char* what, Fits fits) {
    if (std::erase_if(placements, std::not_fn(fits)) == 0 || !placements.empty()) return;
    unmet_.add("no port %s %s of the hints; see fi_info -p lazyverbs -v", relation, what);
  }

  // Open MPI asks for FI_REMOTE_COMM even for a job on one node, so those who ask still get it.
  void keep_to_this_node(Offer& offer) const {
    const uint64_t asked =
        hints_.caps | (hints_.domain_attr != nullptr ? hints_.domain_attr->caps : 0);
    offer.caps &= asked | ~FI_REMOTE_COMM;
    offer.domain.caps &= asked | ~FI_REMOTE_COMM;
  }

  void append(Offer offer, const Placement& placement) {
    if (placement.port->node_local) keep_to_this_node(offer);
    const uint32_t format = format_for(offer.endpoint.type, hints_.addr_format, placement.source);
    handles_.adopt_models(offer.domain);
    OwnedInfo entry = make_entry(offer, placement, format);
    if (!handles_.fill_in(*entry)) return;
    entry->handle = hints_.handle;
    if (is_whole_datagram_name(hints_.dest_addr, hints_.dest_addrlen, hints_.addr_format)) {
      fi_info view = *entry;
      view.dest_addr = hints_.dest_addr;
      view.dest_addrlen = hints_.dest_addrlen;
      entry = copy_of(view);
    }
    fi_info* added = entry.release();
    last_ != nullptr ? void(last_->next = added) : first_.reset(added);
    last_ = added;
  }

  UnmetHints& unmet_;
  const fi_info hints_;
  const AddressQuery addresses_;
  const std::vector<Port> ports_;
  const Handles handles_;
  OwnedInfo first_;
  fi_info* last_ = nullptr;
};

std::vector<Offer> offers_for(uint32_t version, const fi_info* hints, UnmetHints& unmet) {
  const fi_ep_type wanted =
      hints != nullptr && hints->ep_attr != nullptr ? hints->ep_attr->type : FI_EP_UNSPEC;
  std::vector<Offer> offers;
  bool known = false;
  for (const fi_ep_type type : {FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM}) {
    if (wanted != FI_EP_UNSPEC && wanted != type) continue;
    known = true;
    if (const auto offer = negotiate(type, version, hints, unmet)) offers.push_back(*offer);
  }
  if (!known) unmet.add("no such endpoint; ask for FI_EP_RDM, FI_EP_MSG or FI_EP_DGRAM");
  return offers;
}

fi_info* find_entries(uint32_t version, const char* node, const char* service, uint64_t flags,
                      const fi_info* hints, UnmetHints& unmet) {
  if (hints != nullptr && (hints->caps & FI_HMEM) != 0 && !offers_hmem(version, unmet))
    return nullptr;
  const std::vector<Offer> offers = offers_for(version, hints, unmet);
  std::vector<Port> ports = offers.empty() ? std::vector<Port>() : usable_ports(&unmet);
  if (ports.empty()) return nullptr;
  std::optional<AddressQuery> addresses =
      read_addresses(node, service, flags, hints, ports.front(), unmet);
  if (!addresses) return nullptr;

  Answer answer(hints, std::move(*addresses), std::move(ports), unmet);
  for (const Offer& offer : offers) answer.add(offer);
  return answer.release();
}

}  // namespace

int get_info(uint32_t version, const char* node, const char* service, uint64_t flags,
             const fi_info* hints, fi_info** result) noexcept try {
  const DeferCancellation defer;
  *result = nullptr;
  if ((flags & kAskedByUtilityProvider) != 0 && !settings().layering) return -FI_ENODATA;
  UnmetHints unmet;
  *result = find_entries(version, node, service, flags, hints, unmet);
  unmet.log(hints, *result != nullptr);
  return *result != nullptr ? 0 : -FI_ENODATA;
} catch (const std::exception& exception) {
  return report_exception(exception);
}

}  // namespace lazyverbs
