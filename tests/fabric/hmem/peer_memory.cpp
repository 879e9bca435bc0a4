#include "fabric/hmem/peer_memory.hpp"

#include <dlfcn.h>
#include <infiniband/verbs.h>

#include <atomic>

#include "support/device_memory.hpp"

namespace {
std::atomic<bool> has_peer_memory = false;
}

void hmem::load_peer_memory() { has_peer_memory = true; }

[[gnu::visibility("default")]] ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length,
                                                        uint64_t iova, unsigned access) {
  static auto* const kNext =
      reinterpret_cast<decltype(&ibv_reg_mr_iova2)>(dlsym(RTLD_NEXT, "ibv_reg_mr_iova2"));
  void* bytes = has_peer_memory ? support::bytes_behind(addr, length) : nullptr;
  return kNext(pd, bytes != nullptr ? bytes : addr, length, iova, access);
}
