#pragma once

#include <rdma/fi_domain.h>

#include "base/ring.hpp"
#include "fabric/eq.hpp"
#include "link/direct/hub.hpp"
#include "memory/pin_cache.hpp"
#include "memory/region.hpp"

namespace lazyverbs {

// One port, with a PD of its own. Its gate covers all that is opened in it.
class Domain final : public ObjectWith<fid_domain>, ProtectionDomain::Owner {
 public:
  Domain(Fabric& fabric, const fi_info& info, const Port& port, void* context);
  ~Domain() override;

  Fabric& fabric() const { return *fabric_; }
  Gate& gate() const { return *gate_; }
  Executor executor() const { return {fabric_->runtime().reactor(), gate_}; }
  ProtectionDomain& protection() { return protection_; }
  const Port& port() const { return protection_.port(); }
  RegionTable& regions() { return regions_; }
  PinCache& pins() { return *pins_; }
  direct::Hubs& hubs() { return hubs_; }

  // Whether it is for MSG and DGRAM endpoints, whose keys and descriptors are the device's own.
  bool is_direct() const { return is_direct_; }
  bool has_datagram_addresses() const { return address_format_ == FI_ADDR_IB_UD; }
  bool has_automatic_progress() const { return automatic_progress_; }
  // AF_INET or AF_INET6.
  int family() const { return address_format_ == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET; }

  // The address that an endpoint which asks for `wanted` gets. A wildcard or nothing leaves the
  // choice to the domain. Fails, and logs, if the port has no such address.
  Result<Address> local_address(const Address& wanted) const;

  // Takes over a closed endpoint's memory, and frees it after a few more have come.
  void keep_remains(void* memory);

  Eq* event_queue() const { return events_.get(); }
  // Null unless registrations are to be reported.
  Eq* registration_events() const { return reports_registrations_ ? events_.get() : nullptr; }

 private:
  int bind(::fid* other, uint64_t flags) override;
  void on_port_change(int error) override;
  bool release_spare_regions() override { return pins_->drop_idle(); }

  Use<Fabric> fabric_;
  std::shared_ptr<Gate> gate_;
  ProtectionDomain protection_;
  // Destroyed under the gate.
  std::unique_ptr<PinCache> pins_;
  RegionTable regions_;
  direct::Hubs hubs_;
  Use<Eq> events_;
  bool reports_registrations_ = false;
  const bool is_direct_;
  const bool automatic_progress_;
  const uint32_t address_format_;
  Address preferred_address_;
  struct Free {
    void operator()(void* memory) const { ::operator delete(memory); }
  };
  Ring<std::unique_ptr<void, Free>, 16> remains_;
};

}  // namespace lazyverbs
