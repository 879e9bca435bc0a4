#include "verbs/device_memory.hpp"

#include <cerrno>
#include <mutex>
#include <unordered_map>

namespace lazyverbs {

namespace {

constexpr uintptr_t kTopBit = uintptr_t{1} << 63;
// The last is left out, so that no small negative number passes for a descriptor.
constexpr uint32_t kDeviceRegionNumbers = (1U << 23) - 1;

using DeviceRegions = std::unordered_map<uint32_t, std::weak_ptr<DeviceMemory>>;

constinit std::mutex device_regions_mutex;
// It has no destructor, since other threads go on while one runs exit().
constinit DeviceRegions* device_regions = nullptr;
// Numbers come again as late as possible, so that a stale address finds nothing.
constinit uint32_t last_device_region = 0;

}  // namespace

uint32_t DeviceMemory::number_in(const void* address) {
  return static_cast<uint32_t>((reinterpret_cast<uintptr_t>(address) & ~kTopBit) >> kOffsetBits);
}

std::shared_ptr<DeviceMemory> DeviceMemory::create(Source source, DeviceCopier& copier) {
  const uint64_t alignment = (source.dmabuf ? source.dmabuf_offset : source.address) % kAlignment;
  std::shared_ptr<DeviceMemory> memory(new DeviceMemory(std::move(source), copier));

  const std::lock_guard guard(device_regions_mutex);
  auto first = device_regions == nullptr ? std::make_unique<DeviceRegions>() : nullptr;
  DeviceRegions& regions = first ? *first : *device_regions;
  if (regions.size() == kDeviceRegionNumbers) return nullptr;
  do {
    last_device_region = (last_device_region + 1) % kDeviceRegionNumbers;
  } while (!regions.try_emplace(last_device_region, memory).second);
  if (first) device_regions = first.release();

  memory->base_ = reinterpret_cast<std::byte*>(
      kTopBit | uintptr_t{last_device_region} << kOffsetBits | alignment);
  return memory;
}

DeviceMemory::~DeviceMemory() {
  if (base_ == nullptr) return;
  const std::lock_guard guard(device_regions_mutex);
  device_regions->erase(number_in(base_));
  if (device_regions->empty()) delete std::exchange(device_regions, nullptr);
}

std::shared_ptr<DeviceMemory> DeviceMemory::at(const void* address) noexcept {
  const std::lock_guard guard(device_regions_mutex);
  if (device_regions == nullptr) return nullptr;
  const auto found = device_regions->find(number_in(address));
  return found != device_regions->end() ? found->second.lock() : nullptr;
}

std::byte* DeviceMemory::translate(const void* given, size_t size) const {
  const size_t offset = reinterpret_cast<uintptr_t>(given) - source_.address;
  if (size > source_.size || offset > source_.size - size) return nullptr;
  return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(base_) + offset);
}

void* DeviceMemory::as_given(const void* address) const {
  return reinterpret_cast<void*>(source_.address + offset_of(address));
}

void* DeviceMemory::descriptor(uint32_t local_key) const {
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(base_) >> kOffsetBits << kOffsetBits |
                                 local_key);
}

ibv_mr* DeviceMemory::reg(ibv_pd* pd, const void* address, size_t size, uint64_t iova,
                          unsigned access) {
  const std::shared_ptr<DeviceMemory> memory = at(address);
  if (!memory || memory->translate(memory->as_given(address), size) == nullptr) {
    errno = EFAULT;
    return nullptr;
  }
  const Source& source = memory->source_;
  if (!source.dmabuf) return ibv_reg_mr_iova2(pd, memory->as_given(address), size, iova, access);
  return ibv_reg_dmabuf_mr(pd, source.dmabuf_offset + memory->offset_of(address), size, iova,
                           source.dmabuf.get(), static_cast<int>(access));
}

void* as_given(void* address) noexcept {
  if (!is_device_address(address)) return address;
  const std::shared_ptr<DeviceMemory> memory = DeviceMemory::at(address);
  return memory ? memory->as_given(address) : nullptr;
}

}  // namespace lazyverbs
