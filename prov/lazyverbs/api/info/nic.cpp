// Copies are made with malloc, because layered providers make their own and still call our close.
#include "api/info/nic.hpp"

#include <rdma/fi_errno.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "api/object.hpp"

namespace lazyverbs {
namespace {

std::array<char**, 8> texts_of(fid_nic& nic) {
  fi_device_attr& device = *nic.device_attr;
  return {&device.name,   &device.device_id, &device.device_version,  &device.vendor_id,
          &device.driver, &device.firmware,  &nic.link_attr->address, &nic.link_attr->network_type};
}

void free_without_texts(fid_nic* nic) {
  std::free(nic->device_attr);
  std::free(nic->bus_attr);
  std::free(nic->link_attr);
  std::free(nic);
}

int close_nic(fid* object) {
  auto* nic = reinterpret_cast<fid_nic*>(object);
  for (char** text : texts_of(*nic)) std::free(*text);
  free_without_texts(nic);
  return 0;
}

template <class T>
T* shallow_copy(const T* original) {
  auto* copy = static_cast<T*>(std::malloc(sizeof(T)));
  if (copy != nullptr) *copy = *original;
  return copy;
}

int control_nic(fid* object, int command, void* result) {
  if (command != FI_DUP) return -FI_ENOSYS;
  // fi_dupinfo leaves the original here, and would close it after a failure.
  *static_cast<fid_nic**>(result) = nullptr;
  fid_nic* nic = shallow_copy(reinterpret_cast<fid_nic*>(object));
  if (nic == nullptr) return -FI_ENOMEM;
  nic->device_attr = shallow_copy(nic->device_attr);
  nic->bus_attr = shallow_copy(nic->bus_attr);
  nic->link_attr = shallow_copy(nic->link_attr);
  if (nic->device_attr == nullptr || nic->bus_attr == nullptr || nic->link_attr == nullptr) {
    free_without_texts(nic);
    return -FI_ENOMEM;
  }
  bool whole = true;
  for (char** text : texts_of(*nic)) {
    if (*text == nullptr) continue;
    *text = strdup(*text);
    whole = whole && *text != nullptr;
  }
  if (!whole) {
    close_nic(&nic->fid);
    return -FI_ENOMEM;
  }
  *static_cast<fid_nic**>(result) = nic;
  return 0;
}

// Appends, in the layout of fi_tostr.
int print_nic(const fid* object, char* buffer, size_t room) {
  const auto& nic = *reinterpret_cast<const fid_nic*>(object);
  const fi_device_attr& device = *nic.device_attr;
  const fi_link_attr& link = *nic.link_attr;
  const fi_pci_attr& pci = nic.bus_attr->attr.pci;
  std::array<char, 48> bus{"FI_BUS_UNKNOWN"};
  if (nic.bus_attr->bus_type == FI_BUS_PCI) {
    std::snprintf(bus.data(), bus.size(), "FI_BUS_PCI %04x:%02x:%02x.%x", pci.domain_id, pci.bus_id,
                  pci.device_id, pci.function_id);
  }
  const auto shown = [](const char* text) { return text != nullptr ? text : "(null)"; };
  const size_t used = strnlen(buffer, room);
  std::snprintf(buffer + used, room - used,
                "    nic:\n        fi_device_attr:\n            name: %s\n"
                "            device_id: %s\n            device_version: %s\n"
                "            vendor_id: %s\n            driver: %s\n            firmware: %s\n"
                "        fi_bus_attr:\n            bus_type: %s\n"
                "        fi_link_attr:\n            address: %s\n            mtu: %zu\n"
                "            speed: %zu\n            state: %s\n            network_type: %s\n",
                shown(device.name), shown(device.device_id), shown(device.device_version),
                shown(device.vendor_id), shown(device.driver), shown(device.firmware), bus.data(),
                shown(link.address), link.mtu, link.speed,
                link.state == FI_LINK_UP ? "FI_LINK_UP" : "FI_LINK_DOWN", shown(link.network_type));
  return 0;
}

constinit fi_ops nic_operations = make_table<fi_ops>([](fi_ops& ops) {
  ops.close = close_nic;
  ops.bind = unsupported;
  ops.control = control_nic;
  ops.ops_open = unsupported;
  ops.tostr = print_nic;
});

char* view(const std::string& text) {
  return text.empty() ? nullptr : const_cast<char*>(text.c_str());
}

}  // namespace

NicView::NicView(const Port& port)
    : device_{view(port.device_name), view(port.device_id), view(port.revision),
              view(port.vendor_id),   view(port.driver),    view(port.firmware)},
      link_{view(port.link_address), port.mtu, port.bits_per_second,
            port.active ? FI_LINK_UP : FI_LINK_DOWN, view(port.link_layer)},
      nic_{{FI_CLASS_NIC, nullptr, &nic_operations}, &device_, &bus_, &link_, nullptr} {
  if (!port.pci) return;
  bus_.bus_type = FI_BUS_PCI;
  bus_.attr.pci = *port.pci;
}

}  // namespace lazyverbs
