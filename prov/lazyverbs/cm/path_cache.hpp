#pragma once

#include <infiniband/sa.h>

#include <map>
#include <tuple>

#include "util/address.hpp"
#include "util/async_thread.hpp"

namespace lazyverbs {

// The subnet administrator's answers, so that connecting to all ranks of a node asks it once.
class PathCache {
 public:
  // The two hosts, without ports, and the traffic class.
  using Key = std::tuple<Address::Ip, Address::Ip, uint8_t>;

  // In the form that RDMA_OPTION_IB_PATH takes. Null if it is not known.
  ibv_path_data* find(const Key& key);
  // Only a path with a LID came from the administrator; RoCE works out its own.
  void remember(const Key& key, const ibv_sa_path_rec& path) noexcept;

 private:
  void expire();

  std::map<Key, ibv_path_data> paths_;
  Clock::time_point since_;
};

}  // namespace lazyverbs
