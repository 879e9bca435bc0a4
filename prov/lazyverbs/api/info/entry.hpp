// One fi_info: an offer, placed on a port.
#pragma once

#include <optional>

#include "api/info/offer.hpp"
#include "verbs/handles.hpp"
#include "verbs/inventory.hpp"

namespace lazyverbs {

using OwnedInfo = Owned<fi_info, fi_freeinfo>;

struct Placement {
  const Port* port;
  // Null on a port without an IP address, which serves only datagrams.
  const PortAddress* interface;
  Address source;
  Address destination;
  // Its fabric is named by link_fabric_name().
  bool is_in_link_fabric = false;
};

// The subnet, since endpoints on the same one can talk.
std::string fabric_name(const Placement& placement);

// One name for all ports of a link layer, whatever their subnets.
std::string link_fabric_name(const Port& port);
size_t datagram_limit(const Port& port);

// Throws std::bad_alloc, like all that allocates.
OwnedInfo make_entry(Offer offer, const Placement& placement, uint32_t address_format);
OwnedInfo copy_of(const fi_info& info);
// A copy of `info` that names the placement's port and addresses.
OwnedInfo relocate(const fi_info& info, const Placement& placement);

// The IP address and port in an info's src_addr or dest_addr, of any of our formats.
std::optional<Address> address_in(const void* address, size_t size, uint32_t format);
// Such a name leads to its endpoint without IP.
bool is_whole_datagram_name(const void* address, size_t size, uint32_t format);

}  // namespace lazyverbs
