#include "api/info/entry.hpp"

#include <bit>
#include <new>

#include "api/info/nic.hpp"
#include "msg/datagram_name.hpp"

namespace lazyverbs {
namespace {

// An address in an info's format, for fi_dupinfo to copy.
class AddressView {
 public:
  AddressView(const Address& address, uint32_t format, void*& pointer, size_t& size)
      : socket_(address.socket_address()), datagram_(msg::DatagramName::of_service(address)) {
    const bool is_datagram = format == FI_ADDR_IB_UD;
    pointer = is_datagram ? static_cast<void*>(&datagram_) : &socket_;
    size = is_datagram ? sizeof datagram_ : address.socket_size();
    if (address.is_set()) return;
    pointer = nullptr;
    size = 0;
  }

 private:
  SocketAddress socket_;
  msg::DatagramName datagram_;
};

}  // namespace

std::string link_fabric_name(const Port& port) {
  return port.node_local ? "local" : port.link_layer;
}

std::string fabric_name(const Placement& placement) {
  if (placement.is_in_link_fabric) return link_fabric_name(*placement.port);
  if (placement.interface == nullptr) {
    constexpr size_t kPrefixCharacters = 19;
    return "IB-" + placement.port->link_address.substr(0, kPrefixCharacters);
  }
  const unsigned bits = placement.interface->prefix_bits;
  return placement.interface->address.network(bits).host_text().c_str() +
         ("/" + std::to_string(bits));
}

// The verbs MTU is known only to an open device, but follows from the interface's.
size_t datagram_limit(const Port& port) {
  constexpr size_t kSmallest = 256;
  constexpr size_t kRoceHeaders = 96;
  constexpr size_t kIpoibHeader = 4;
  constexpr size_t kUsualOnInfiniBand = 2048;
  if (port.is_infiniband()) {
    return port.mtu + kIpoibHeader == kMaxDatagram ? kMaxDatagram : kUsualOnInfiniBand;
  }
  return std::bit_floor(
      std::clamp(port.mtu, kSmallest + kRoceHeaders, kMaxDatagram + kRoceHeaders) - kRoceHeaders);
}

OwnedInfo copy_of(const fi_info& info) {
  // When its own allocations fail, fi_dupinfo closes the original's NIC.
  fi_info view = info;
  view.nic = nullptr;
  OwnedInfo copy(fi_dupinfo(&view));
  if (!copy ||
      (info.nic != nullptr && fi_control(&info.nic->fid, FI_DUP, &copy->nic) == -FI_ENOMEM)) {
    throw std::bad_alloc();
  }
  return copy;
}

OwnedInfo relocate(const fi_info& info, const Placement& placement) {
  fi_info view = info;
  const AddressView source(placement.source, info.addr_format, view.src_addr, view.src_addrlen);
  const AddressView destination(placement.destination, info.addr_format, view.dest_addr,
                                view.dest_addrlen);
  std::string domain_name = placement.port->domain_name;
  fi_domain_attr domain = *info.domain_attr;
  domain.name = domain_name.data();
  domain.domain = nullptr;
  view.domain_attr = &domain;
  std::string subnet = fabric_name(placement);
  fi_fabric_attr fabric = *info.fabric_attr;
  fabric.name = subnet.data();
  fabric.fabric = nullptr;
  view.fabric_attr = &fabric;
  NicView nic(*placement.port);
  view.nic = nic.get();
  return copy_of(view);
}

OwnedInfo make_entry(Offer offer, const Placement& placement, uint32_t address_format) {
  if (offer.endpoint.type == FI_EP_DGRAM) {
    offer.endpoint.max_msg_size = datagram_limit(*placement.port);
  } else if (offer.endpoint.type == FI_EP_MSG && placement.port->iwarp) {
    describe_iwarp(offer);
  }
  // libfabric fills in the provider's name and versions.
  fi_fabric_attr fabric{};
  fi_info info{};
  info.caps = offer.caps;
  info.mode = offer.mode;
  info.addr_format = address_format;
  info.tx_attr = &offer.transmit;
  info.rx_attr = &offer.receive;
  info.ep_attr = &offer.endpoint;
  info.domain_attr = &offer.domain;
  info.fabric_attr = &fabric;
  return relocate(info, placement);
}

bool is_whole_datagram_name(const void* address, size_t size, uint32_t format) {
  const auto name = msg::DatagramName::parse(address, format == FI_ADDR_IB_UD ? size : 0);
  return name && name->is_resolved();
}

std::optional<Address> address_in(const void* address, size_t size, uint32_t format) {
  if (format != FI_ADDR_IB_UD) return Address::parse(address, size);
  const auto name = msg::DatagramName::parse(address, size);
  return name ? std::optional(name->service_address()) : std::nullopt;
}

}  // namespace lazyverbs
