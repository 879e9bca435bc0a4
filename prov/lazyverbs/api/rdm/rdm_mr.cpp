#include "api/rdm/rdm_mr.hpp"

#include <cinttypes>

#include "api/device_region.hpp"
#include "api/endpoint.hpp"
#include "api/wait_for.hpp"
#include "mr/memory_map.hpp"

namespace lazyverbs {

int RdmMr::enrol(std::span<const iovec> parts, uint64_t access, uint64_t requested_key) {
  const MrMode& mode = domain_->mr_map().mode();
  if (!mode.has_virtual_addresses) start_ = 0;
  if (const int error = take_parts(parts)) return error;
  key = mode.has_provider_keys ? region_key::make(0, 0) : requested_key;
  const bool is_exposed = (access & kRemoteAccess) != 0 && (size_ != 0 || !mode.is_basic());
  if (size_ != 0 && !domain_->port().node_local) {
    cached_as_ = domain_->mr_cache().add_region(parts_[0],
                                                domain_->has_allocated_regions() || device_memory_);
    mem_desc = const_cast<void*>(cached_as_);
  }
  if (const int error = device_memory_ ? enrol_device_memory(access) : 0) return error;
  return is_exposed ? expose(access & kRemoteAccess, requested_key) : 0;
}

// Nothing can stand in for the adapter later, so a refusal must come now.
int RdmMr::enrol_device_memory(uint64_t access) {
  DeviceMemory& memory = *device_memory_;
  memory.cached_as = cached_as_;
  mem_desc = memory.descriptor(0);
  if (domain_->port().node_local) return 0;
  // The writes that we serve for peers go through it too.
  const unsigned ordering = (access & FI_REMOTE_WRITE) != 0 ? 0 : relaxed_ordering();
  return register_device_memory(*domain_, memory, IBV_ACCESS_LOCAL_WRITE | ordering,
                                parts_[0].begin);
}

int RdmMr::take_parts(std::span<const iovec> parts) {
  AddressRange* next = parts_.data();
  for (const iovec& part : parts) {
    const auto begin = reinterpret_cast<uintptr_t>(part.iov_base);
    // Programs give any base with the largest size, for all memory from there on.
    const size_t size = std::min(part.iov_len, UINTPTR_MAX - begin);
    if (size > UINT64_MAX - start_ - size_) {
      LV_WARN(MR, "a region's parts add up to more than the address space; give true lengths");
      return -FI_EINVAL;
    }
    if (size != 0) *next++ = {begin, begin + size};
    size_ += size;
  }
  return 0;
}

int RdmMr::expose(uint64_t access, uint64_t requested_key) {
  MrMap& mr_map = domain_->mr_map();
  const bool has_own_key = !mr_map.mode().has_provider_keys;
  if (has_own_key && requested_key == FI_KEY_NOTAVAIL) {
    LV_WARN(MR, "FI_KEY_NOTAVAIL cannot be a region's key; request another");
    return -FI_EKEYREJECTED;
  }

  Region region{.parts = parts_, .size = size_, .access = access, .start = start_};
  if (const int refusal = choose_handle(region)) return refusal;
  region.key = key = has_own_key ? requested_key : region.handle;
  const int error = guarded([&] {
    if (mr_map.insert(region)) return 0;
    LV_WARN(MR, "a region already has the key %#" PRIx64 "; request another, or close that region",
            key);
    return -FI_ENOKEY;
  });
  if (error != 0) {
    domain_->region_pins().remove(region.handle);
    return error;
  }
  handle_ = region.handle;
  // A peer that is told of this region must not find the rkey of an earlier one under its key.
  if (has_own_key) await_revocations();
  // A write in pieces looks up even a key that has an rkey, if it cannot read the region's ends.
  if (!region_key::has(region.handle, region_key::kHasRkey | region_key::kReadable))
    domain_->revocations().expect_lookups();
  return 0;
}

int RdmMr::choose_handle(Region& region) {
  const MrMode& mode = domain_->mr_map().mode();
  const bool is_plain =
      mode.is_basic() && parts_[0].size() == size_ && parts_[0].begin == region.start;
  if ((is_plain || (mode.is_basic() && device_memory_)) && !domain_->port().node_local &&
      domain_->protection().is_device_open()) {
    // If that fails, the first look-up tries again, and says why.
    if (auto pinned = domain_->region_pins().pin_whole(region)) {
      region.handle = *pinned;
      return 0;
    }
  }
  // A device would refuse this as it pins. Here a peer's access would end the process.
  const auto is_backed = [&](AddressRange part) {
    return part.size() == 0 || is_accessible(part, (region.access & FI_REMOTE_WRITE) != 0);
  };
  if (mode.is_allocated && !device_memory_ && !std::ranges::all_of(parts_, is_backed))
    return report_refusal(domain_->port().device_name.c_str(), "a region", EFAULT);
  region.handle = domain_->mr_map().unused_handle(region_key::bits_for(region.access) |
                                                  (is_plain ? region_key::kPlain : 0));
  return 0;
}

RdmMr::~RdmMr() {
  if (cached_as_ != nullptr) domain_->mr_cache().remove_region(cached_as_);
  if (!handle_) return;
  domain_->mr_map().erase(*handle_);
  domain_->region_pins().remove(*handle_);
}

void RdmMr::await_revocations() {
  wait_for(Revocations::kPatience, [this, now = Clock::now()] {
    return domain_->revocations().state_at(now) != Revocations::State::Pending;
  });
}

int RdmMr::bind_counter(Cntr& counter, uint64_t flags) {
  if (!domain_->mr_map().mode().counts_accesses) {
    LV_WARN(MR, "this domain counts no accesses to regions; add FI_RMA_EVENT to the hints' caps");
    return -FI_ENOSYS;
  }
  if (flags != FI_REMOTE_WRITE) {
    LV_WARN(MR, "a region's counter counts writes; give FI_REMOTE_WRITE and no other flag");
    return -FI_EBADFLAGS;
  }
  if (counter_ || &counter.domain() != domain_.get()) {
    LV_WARN(MR, "a region takes one counter, of its own domain; bind no other");
    return -FI_EINVAL;
  }
  if (const int error = counter.count_regions()) return error;
  counter_ = Use(counter);
  if (!handle_) return 0;
  domain_->mr_map().set_write_counter(*handle_, counter.counter());
  // Peers have been told that nobody counts.
  await_revocations();
  return 0;
}

int RdmMr::refresh(std::span<const iovec> changed) {
  if (device_memory_) {
    LV_WARN(MR, "a region of device memory is tied to its pages; register anew");
    return -FI_ENOSYS;
  }
  if (domain_->mr_map().mode().is_basic()) {
    LV_WARN(MR, "these keys are tied to their pages; register anew, or leave out FI_MR_ALLOCATED");
    return -FI_ENOSYS;
  }
  for (const iovec& range : changed) {
    const auto has_range = [&](AddressRange part) {
      return part.contains(reinterpret_cast<uintptr_t>(range.iov_base), range.iov_len);
    };
    if (std::ranges::any_of(parts_, has_range)) continue;
    LV_WARN(MR, "a range to refresh is not within the region; give parts of it, or none for all");
    return -FI_EINVAL;
  }
  if (cached_as_ != nullptr) domain_->mr_cache().refresh_region(cached_as_);
  if (!handle_) return 0;
  domain_->region_pins().refresh(*handle_);
  domain_->mr_map().refresh(*handle_);
  await_revocations();
  domain_->region_pins().review();
  return 0;
}

}  // namespace lazyverbs
