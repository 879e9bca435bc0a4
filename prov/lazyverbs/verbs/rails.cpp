#include "verbs/rails.hpp"

#include <algorithm>

#include "util/cancellation.hpp"
#include "util/limits.hpp"
#include "verbs/sysfs.hpp"

namespace lazyverbs {

Rails::Other::Other(Rails& all, const Port& port, Device& device, AsyncThread& async_thread)
    : rails(all),
      index(all.size()),
      protection(device, port, async_thread, *this),
      buffers(all.own_buffers_.budget()) {}

Rails::Rails(ProtectionDomain& own, BufferPool& own_buffers, const std::vector<Port>& others,
             DeviceTable& devices, AsyncThread& async_thread, Owner& owner)
    : own_(own),
      own_buffers_(own_buffers),
      owner_(owner),
      lockable_(may_lock_without_limit() ? SIZE_MAX : lockable_memory()) {
  for (const Port& port : others)
    others_.emplace_back(*this, port, devices.device(port.device), async_thread);
  for (size_t rail = 0; rail < size() && size() > 1; ++rail) protection(rail).join(replicas_);
}

const PortAddress* Rails::address_of(size_t rail, const Address& name) const {
  const PortAddress* best = nullptr;
  // A handshake has room for only the last 12 bytes of the name.
  ptrdiff_t most_in_common = 3;
  for (const PortAddress& each : port(rail).rdm_addresses) {
    const Address::Ip own = each.address.as_ipv6();
    const ptrdiff_t in_common = std::ranges::mismatch(own, name.as_ipv6()).in1 - own.begin();
    if (each.address.family() != name.family() || (rail != 0 && name.is_link_local()) ||
        in_common <= most_in_common) {
      continue;
    }
    most_in_common = in_common;
    best = &each;
  }
  return best;
}

Address Rails::name_on(size_t rail, const Address& name) const {
  if (rail == 0) return name.with_context(0);
  const PortAddress* own = rail < size() ? address_of(rail, name) : nullptr;
  return own != nullptr ? own->address.with_port(name.port()) : Address();
}

bool Rails::is_up(size_t rail) const noexcept try {
  const DeferCancellation defer;
  return sysfs::read_number("/sys/class/infiniband/" + port(rail).device_name + "/ports/" +
                            std::to_string(port(rail).number) + "/state") == IBV_PORT_ACTIVE;
} catch (const std::bad_alloc&) {
  return true;
}

size_t Rails::pinned_bytes() const {
  size_t total = own_.pinned_bytes();
  for (const Other& other : others_) total += other.protection.pinned_bytes();
  return total;
}

bool Rails::makes_room_for(size_t size) {
  const auto fits = [&] {
    return size <=
           lockable_ - std::min(lockable_, ProtectionDomain::pinned_in_process() + kKeptLockable);
  };
  return fits() || (own_.release_spare_regions() && fits());
}

bool Rails::drop_spare_buffers() {
  bool had_any = false;
  for (Other& other : others_) had_any = other.buffers.drop_spare() || had_any;
  return had_any;
}

void Rails::note_move(Event event, size_t rail) noexcept {
  ++moves_[static_cast<size_t>(event)];
  without_exceptions([&] { return owner_.on_rail_event(event, rail, 0), 0; });
}

}  // namespace lazyverbs
