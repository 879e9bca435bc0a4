#include "mr/region_pins.hpp"

#include <sys/eventfd.h>

#include <bit>

#include "mr/memory_map.hpp"
#include "util/log.hpp"
#include "util/random.hpp"
#include "verbs/replicas.hpp"

namespace lazyverbs {
namespace {

// Pinning commits memory, and a region without FI_MR_ALLOCATED may have far more than is used.
constexpr uintptr_t kLargestWatchedExtent = uintptr_t{64} << 20;
// Such a part stands for all of the process's memory. One thread may free some of that, and another
// get it and name it to a peer, while only the first is held.
constexpr size_t kAllMemory = size_t{1} << 40;
// It also keeps memory that changes all the time from being pinned as often.
constexpr auto kTimeRetired = std::chrono::seconds(5);
static_assert(Revocations::kPatience < UnmapHolds::kLongestWait);

}  // namespace

RegionPins::RegionPins(MrMode mode, AsyncThread& async_thread, ProtectionDomain& protection,
                       MemMonitor& monitor, Revocations& revocations)
    : mode_(mode),
      executor_{async_thread},
      protection_(protection),
      monitor_(monitor),
      revocations_(revocations),
      generation_(random_word()),
      review_(executor_, [this] { review_all(); }) {}

RegionPins::~RegionPins() {
  const BiasedLock::Guard guard(*executor_.lock);
  review_.cancel();
  on_changed_.reset();
}

Result<uint64_t> RegionPins::pin_whole(const Region& region) {
  using namespace region_key;
  auto pd = protection_.acquire();
  if (!pd) return pd.failure();
  // Zero is that of all other registrations. A device that can have no other draws its rkeys at
  // random.
  const uint64_t generation =
      pd->context().honours_iova() ? (generation_++ % kLastGeneration + 1) << kGenerationShift : 0;
  const AddressRange memory = region.parts[0];
  const uint64_t iova = iova_of(generation, region.start);
  auto registration = register_for_rails(*pd, reinterpret_cast<void*>(memory.begin), memory.size(),
                                         remote_access(region.access), iova);
  if (!registration) return registration.failure();
  const uint64_t key =
      make(generation | (*registration)->rkey,
           bits_for(region.access) | (region.is_device_memory() ? 0 : kPlain) | kHasRkey);
  Pins pins;
  const AddressRange range{region.start, region.start + region.size};
  pins.extents.emplace(range.end, Extent{range, iova, registration.take()});
  const BiasedLock::Guard guard(*executor_.lock);
  pins_.emplace(key, std::move(pins));
  return key;
}

void RegionPins::describe_extent(const Extent& extent, Rkey& rkey) {
  rkey.extent = extent.range;
  if (!extent.registration || extent.retired_until || (extent.hold && extent.hold->has_changed()))
    return;
  rkey.address = extent.iova;
  rkey.key = extent.registration->rkey;
  rkey.flags |= Rkey::kMapped;
}

void RegionPins::look_up(const Region& region, uint64_t address, Rkey& rkey) {
  std::optional<BiasedLock::Guard> guard(std::in_place, *executor_.lock);
  // They stay, since the region cannot close without the caller's lock.
  Pins& pins = pins_[region.handle];
  const auto next = pins.extents.upper_bound(address);
  const bool is_known = next != pins.extents.end() && next->second.range.begin <= address;
  std::optional<AddressRange> memory;
  Extent& extent = is_known ? next->second : add_extent(region, pins, address, memory);
  if (!memory) {
    extent.was_looked_up_meanwhile = true;
    return describe_extent(extent, rkey);
  }

  // This can take seconds, for which neither other workers nor the async thread should wait.
  uint64_t iova = iovas_.take(memory->begin, memory->size());
  const size_t pinned = region.is_device_memory() ? 0 : memory->size();
  extent.is_being_pinned = true;
  bytes_being_pinned_ += pinned;
  guard.reset();
  Registration registration = pin(*memory, region.access, iova);
  guard.emplace(*executor_.lock);
  bytes_being_pinned_ -= pinned;
  extent.is_being_pinned = false;
  extent.iova = iova;
  extent.registration = std::move(registration);
  if (extent.retired_until) {
    review_.arm({});
  } else if (!extent.registration) {
    extent.hold.reset();
  } else if (extent.was_looked_up_meanwhile) {
    revocations_.revoke_soon(region.handle);
  }
  describe_extent(extent, rkey);
}

RegionPins::Extent& RegionPins::add_extent(const Region& region, Pins& pins, uint64_t address,
                                           std::optional<AddressRange>& to_pin) {
  const uintptr_t byte = region.run_at(address, 1).begin;
  AddressRange memory = region.part_at(address);
  const bool keeps_pages = mode_.is_allocated || region.is_device_memory();
  bool is_safe = keeps_pages || (pins.may_pin && memory.size() < kAllMemory);
  if (is_safe && !keeps_pages) {
    const uintptr_t window = byte & ~(kLargestWatchedExtent - 1);
    const std::vector<MappedArea> areas = areas_over({byte, byte + 1});
    memory = memory.within({window, window + kLargestWatchedExtent});
    if (!areas.empty()) memory = memory.within(areas.front().range);
    is_safe = !areas.empty() && areas.front().is_anonymous && has_room_for(memory.size());
  }
  // It must not overlap its neighbours.
  const auto next = pins.extents.upper_bound(address);
  const uint64_t floor = next != pins.extents.begin() ? std::prev(next)->first : region.start;
  const uint64_t ceiling = next != pins.extents.end() ? next->second.range.begin : UINT64_MAX;
  const AddressRange range{address - std::min(byte - memory.begin, address - floor),
                           address + std::min(memory.end - byte, ceiling - address)};
  memory = {byte - (address - range.begin), byte + (range.end - address)};

  Extent& extent = pins.extents.emplace(range.end, Extent{range}).first->second;
  if (is_safe && (keeps_pages || watch(memory, extent))) to_pin = memory;
  return extent;
}

// Peers decide how much of such a region is pinned, so they must leave room for all else.
bool RegionPins::has_room_for(size_t size) const {
  const size_t installed = static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) * page_size();
  const size_t most = std::min(lockable_memory() / 4 * 3, installed / 2);
  if (protection_.pinned_bytes() + bytes_being_pinned_ + size <= most) return true;
  LV_WARN_SPARSE(MR,
                 "the processor serves %zu bytes of a region, because the domain pins at most %zu "
                 "for regions without FI_MR_ALLOCATED; for full speed, raise ulimit -l",
                 size, most);
  return false;
}

bool RegionPins::watch(AddressRange memory, Extent& extent) {
  if (!monitor_.is_running()) return false;
  if (!on_changed_) {
    changed_ = Fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    auto handler = FdHandler::create(executor_, changed_.get(), [this] {
      clear_event(changed_);
      review_all();
    });
    if (handler) on_changed_ = handler.take();
  }
  if (on_changed_) extent.hold = monitor_.hold(memory, changed_);
  // The memory is changing, or descriptors are short. Either may pass.
  if (!extent.hold) retire(extent);
  return extent.hold != nullptr;
}

Registration RegionPins::pin(AddressRange memory, uint64_t access, uint64_t& iova) noexcept try {
  auto pd = protection_.acquire();
  if (!pd) return {};
  if (!pd->context().honours_iova()) iova = memory.begin;
  auto registration = register_for_rails(*pd, reinterpret_cast<void*>(memory.begin), memory.size(),
                                         remote_access(access), iova);
  if (registration) return registration.take();
  const char* device = pd->context().name();
  LV_WARN_SPARSE(MR,
                 "%s cannot register %zu bytes of a region (%s), so the processor serves them; for "
                 "full speed, %s",
                 device, memory.size(), describe(registration.error()),
                 remedy_for_device(device, -registration.error(), memory.size()).c_str());
  return {};
} catch (const std::bad_alloc&) {
  return {};
}

void RegionPins::retire(Extent& extent) {
  extent.retired_until = Clock::now() + kTimeRetired;
  review_.arm({});
}

void RegionPins::refresh(uint64_t handle) {
  const BiasedLock::Guard guard(*executor_.lock);
  const auto found = pins_.find(handle);
  if (found == pins_.end()) return;
  for (auto& [end, extent] : found->second.extents) retire(extent);
  found->second.revoked_at = revocations_.revoke_soon(handle);
}

void RegionPins::remove(uint64_t handle) noexcept {
  // Deregistering is slow, so that comes after the lock.
  decltype(pins_)::node_type removed;
  const BiasedLock::Guard guard(*executor_.lock);
  removed = pins_.extract(handle);
}

void RegionPins::review() {
  const BiasedLock::Guard guard(*executor_.lock);
  review_all();
}

void RegionPins::review_all() {
  const Clock::time_point now = Clock::now();
  Clock::time_point next = Clock::time_point::max();
  for (auto& [handle, pins] : pins_) next = std::min(next, review(handle, pins, now));
  if (next != Clock::time_point::max()) review_.arm(next - now);
}

Clock::time_point RegionPins::review(uint64_t handle, Pins& pins, Clock::time_point now) {
  using State = Revocations::State;
  bool has_news =
      std::erase_if(pins.extents, [&](const auto& entry) {
        return !entry.second.is_being_pinned && entry.second.retired_until.value_or(now) < now;
      }) != 0;
  std::optional<State> state;
  Clock::time_point next = Clock::time_point::max();
  for (auto& [end, extent] : pins.extents) {
    if (extent.retired_until && !state) state = revocations_.state_at(pins.revoked_at);
    const bool has_stalled =
        extent.hold &&
        (extent.hold->has_timed_out() ||
         (extent.retired_until && extent.hold->has_changed() && state == State::Blocked));
    if (has_stalled && std::exchange(pins.may_pin, false)) {
      LV_WARN(MR,
              "a thread unmapped part of a region while it held a lock that revoking needs, so "
              "the processor now serves that region; register only memory that stays mapped");
    }
    if (extent.retired_until) {
      // A refusal is better than a write to the old pages.
      if (state == State::Blocked || state == State::Overdue) extent.registration = {};
      if (state != State::Pending) extent.hold.reset();
    } else if (extent.hold && extent.hold->has_changed()) {
      extent.retired_until = now + kTimeRetired;
      has_news = true;
    }
    if (!extent.retired_until || (extent.is_being_pinned && !extent.hold)) continue;
    next = std::min(next, extent.hold ? now + std::chrono::milliseconds(1) : *extent.retired_until);
  }
  if (has_news) pins.revoked_at = revocations_.revoke_soon(handle);
  return next;
}

}  // namespace lazyverbs
