// Reads and writes of a peer's regions.
#pragma once

#include <rdma/fi_rma.h>
#include <optional>

#include "rdm/sender.hpp"

namespace lazyverbs {

struct RmaArgs {
  const IoVec& local;
  // At most IoVec::kMaxParts, and together no smaller than `local`.
  std::span<const fi_rma_iov> remote;
  void* context;
  // FI_READ or FI_WRITE, and FI_COMPLETION, FI_INJECT and FI_REMOTE_CQ_DATA. FI_HMEM is as for a
  // send.
  uint64_t flags;
  uint64_t data;
  // Later messages must not overtake it.
  bool precedes_sends;
  MrDesc desc = nullptr;

  bool is_write() const { return (flags & FI_WRITE) != 0; }
  std::optional<uint64_t> cq_data() const {
    return (flags & FI_REMOTE_CQ_DATA) != 0 ? std::optional(data) : std::nullopt;
  }
};

// False if there is no room until after some progress.
bool start_rma(Sender& sender, Peer& peer, const RmaArgs& args);

}  // namespace lazyverbs
