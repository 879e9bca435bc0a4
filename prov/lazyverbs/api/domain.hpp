#pragma once

#include <rdma/fi_domain.h>

#include "api/eq.hpp"
#include "cq/region_counters.hpp"
#include "mr/mr_cache.hpp"
#include "mr/mr_map.hpp"
#include "mr/region_pins.hpp"
#include "msg/device_cq.hpp"
#include "rdm/traffic.hpp"
#include "util/ring.hpp"
#include "verbs/buffer_pool.hpp"
#include "verbs/device_copier.hpp"
#include "verbs/rails.hpp"

#include <atomic>
#include <mutex>

namespace lazyverbs {

// The key in the attributes of a domain, an endpoint or a region. Older APIs have no such fields.
template <class Attributes>
Bytes auth_key_in(const Fabric& fabric, const Attributes* attributes) {
  if (attributes == nullptr || !fabric.has_api(1, 5) || attributes->auth_key == nullptr) return {};
  return {reinterpret_cast<const std::byte*>(attributes->auth_key), attributes->auth_key_size};
}

// One port, with a PD of its own, and what its workers share. All of that is safe from any thread.
class Domain final : public ObjectWith<fid_domain>, ProtectionDomain::Owner, Rails::Owner {
 public:
  Domain(Fabric& fabric, const fi_info& info, const Port& port, void* context);
  ~Domain() override;

  Fabric& fabric() const { return *fabric_; }
  // What the threading model promises of the data calls to one object.
  BiasedLock::Callers callers() const { return callers_; }
  // The same for a gate that calls to several objects pass.
  BiasedLock::Callers callers_through_several() const {
    using enum BiasedLock::Callers;
    return callers_ == SerialisedPerGate ? Concurrent : callers_;
  }
  BufferPool& buffers() { return buffers_; }
  ProtectionDomain& protection() { return protection_; }
  const Port& port() const { return protection_.port(); }
  // Null unless its endpoints resume their sessions.
  Rails* rails() const { return rails_.get(); }
  // Null unless it was opened with FI_HMEM.
  DeviceCopier* device_copier() const { return device_copier_.get(); }

  MrMap& mr_map() { return mr_map_; }
  RegionPins& region_pins() { return *region_pins_; }
  Revocations& revocations() { return revocations_; }
  RegionCounters& region_counters() { return region_counters_; }
  MrCache& mr_cache() { return *mr_cache_; }
  TrafficLedger& traffic() { return traffic_; }
  msg::DeviceCqs& device_cqs() { return device_cqs_; }

  // Whether it is for MSG and DGRAM endpoints, whose keys and descriptors are the device's own.
  bool is_direct() const { return is_direct_; }
  size_t key_size() const { return is_direct_ ? sizeof(uint32_t) : sizeof(uint64_t); }
  bool has_datagram_addresses() const { return address_format_ == FI_ADDR_IB_UD; }
  fi_ep_type endpoint_type() const {
    if (!is_direct_) return FI_EP_RDM;
    return has_datagram_addresses() ? FI_EP_DGRAM : FI_EP_MSG;
  }
  // FI_MR_ALLOCATED: a region's pages stay as they are until it is closed.
  bool has_allocated_regions() const { return has_allocated_regions_; }
  bool has_automatic_progress() const { return automatic_progress_; }
  // For the endpoints that bring none of their own.
  uint32_t tclass() const { return tclass_; }
  Bytes auth_key() const { return auth_key_; }
  // AF_INET or AF_INET6.
  int family() const { return address_format_ == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET; }

  // The address that an endpoint which asks for `wanted` gets. A wildcard or nothing leaves the
  // choice to the domain. Fails, and logs, if the port has no such address.
  Result<Address> local_address(const Address& wanted) const;
  // The same for the argument of fi_setname.
  Result<Address> local_address(const void* name, size_t size) const;

  // A peer's address, with the domain's own in place of one that only means this node.
  Address peer_address(const Address& given) const;

  // Takes over a closed endpoint's memory, and frees it after a few more have come.
  void keep_remains(void* memory);

  // Unpins the buffers and the cached registrations that nobody uses. False if there were none.
  bool release_spare_regions() override;

  Eq* event_queue() const { return events_; }
  // Null unless registrations are to be reported.
  Eq* registration_events() const { return reports_registrations_ ? event_queue() : nullptr; }

 private:
  int bind(::fid* other, uint64_t flags) override;
  int control(int command, void* argument) override;
  int open_extension(const char* name, uint64_t flags, void** operations) override;
  int set_operations(const char* name, uint64_t flags, const void* operations) override;
  void on_port_change(int error) override { on_rail_event(Rails::Event::Port, 0, error); }
  void on_rail_event(Rails::Event event, size_t rail, int error) override;
  std::unique_ptr<Rails> make_rails(const fi_info& info);

  Use<Fabric> fabric_;
  const BiasedLock::Callers callers_;
  Use<Eq> used_events_;
  std::atomic<Eq*> events_ = nullptr;
  std::atomic<bool> reports_registrations_ = false;
  ProtectionDomain protection_;
  MrMap mr_map_;
  Revocations revocations_;
  RegionCounters region_counters_;
  BufferPool buffers_;
  // They end before the event queue is told to forget the domain.
  std::unique_ptr<Rails> rails_;
  std::unique_ptr<DeviceCopier> device_copier_;
  std::unique_ptr<MrCache> mr_cache_;
  std::unique_ptr<RegionPins> region_pins_;
  TrafficLedger traffic_;
  msg::DeviceCqs device_cqs_;

  const bool is_direct_;
  const bool automatic_progress_;
  const bool has_allocated_regions_;
  const uint32_t address_format_;
  const uint32_t tclass_;
  std::vector<std::byte> auth_key_;
  Address preferred_address_;
  struct Free {
    void operator()(void* memory) const { ::operator delete(memory, std::align_val_t{kCacheLine}); }
  };
  std::mutex remains_mutex_;
  Ring<std::unique_ptr<void, Free>, 16> remains_;
  std::optional<OpenObjectListing> listing_;
};

// Fails, and logs, unless it is an IP address.
Result<Address> parse_name(const void* name, size_t size);

}  // namespace lazyverbs
