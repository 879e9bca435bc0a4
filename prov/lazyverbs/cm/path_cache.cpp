#include "cm/path_cache.hpp"

#include <endian.h>

namespace lazyverbs {

// Shorter than the wait for an answer, so that a stale path costs only one attempt.
void PathCache::expire() {
  using namespace std::chrono_literals;
  if (Clock::now() - since_ > 2s) paths_.clear();
}

ibv_path_data* PathCache::find(const Key& key) {
  expire();
  const auto found = paths_.find(key);
  return found != paths_.end() ? &found->second : nullptr;
}

void PathCache::remember(const Key& key, const ibv_sa_path_rec& path) noexcept {
  constexpr uint8_t kExactly = 2 << 6;
  if (path.dlid == 0) return;
  ibv_path_data data{};
  data.flags = IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
  data.path.dgid = path.dgid;
  data.path.sgid = path.sgid;
  data.path.dlid = path.dlid;
  data.path.slid = path.slid;
  data.path.flowlabel_hoplimit = htobe32(be32toh(path.flow_label) << 8 | path.hop_limit);
  data.path.tclass = path.traffic_class;
  data.path.reversible_numpath = path.reversible != 0 ? IBV_PATH_RECORD_REVERSIBLE : 0;
  data.path.pkey = path.pkey;
  data.path.qosclass_sl = htobe16(path.sl);
  data.path.mtu = kExactly | path.mtu;
  data.path.rate = kExactly | path.rate;
  data.path.packetlifetime = kExactly | path.packet_life_time;
  expire();
  if (paths_.empty()) since_ = Clock::now();
  without_exceptions([&] { return paths_.emplace(key, data), 0; });
}

}  // namespace lazyverbs
