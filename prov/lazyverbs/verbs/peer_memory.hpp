#pragma once

#include <string>

#include "util/limits.hpp"
#include "util/settings.hpp"

namespace lazyverbs {

// What the kernel has for letting an adapter reach a GPU. Reading it opens no device.
struct PeerMemory {
  static PeerMemory of(const std::string& sysfs = "/sys");

  // The module that drives a GPU or another accelerator. Empty if there is none.
  std::string driver;
  // The one by which its memory can be registered by address. Empty if there is none.
  std::string client;
};

// Why a program is not to be offered FI_HMEM, and the remedy. Null if it is.
const char* obstacle_to_hmem(const PeerMemory& kernel, const Settings& chosen, bool knows_dmabuf);

// For an adapter's refusal to register device memory. `error` is an errno.
Remedy remedy_for_device_memory(bool is_dmabuf, int error);

}  // namespace lazyverbs
