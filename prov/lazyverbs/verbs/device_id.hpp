#pragma once

#include <infiniband/verbs.h>

#include <compare>
#include <cstdint>

namespace lazyverbs {

// A device's identity. Names and list positions change with hot-plug, and virtual functions can
// share a GUID or have none.
struct DeviceId {
  uint64_t guid = 0;
  // The kernel's, or -1 where it is too old to tell.
  int index = -1;

  static DeviceId of(ibv_device* device) {
    return {ibv_get_device_guid(device), ibv_get_device_index(device)};
  }
  auto operator<=>(const DeviceId&) const = default;
};

}  // namespace lazyverbs
