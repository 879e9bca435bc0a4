#include "tools/doctor/device_guard.hpp"

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <cerrno>
#include <cstring>

namespace lazyverbs::doctor {
namespace {

const char* allowed_device = "";

}  // namespace

void allow_opening(const char* device_name) { allowed_device = device_name; }

}  // namespace lazyverbs::doctor

extern "C" __attribute__((visibility("default"))) ibv_context* ibv_open_device(ibv_device* device) {
  void* real = dlvsym(RTLD_NEXT, "ibv_open_device", "IBVERBS_1.1");
  if (real == nullptr || std::strcmp(device->name, lazyverbs::doctor::allowed_device) != 0) {
    errno = EPERM;
    return nullptr;
  }
  return reinterpret_cast<decltype(&ibv_open_device)>(real)(device);
}
