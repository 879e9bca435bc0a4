#pragma once

#include <memory>

#include "util/bytes.hpp"
#include "util/immovable.hpp"
#include "verbs/queue_pair.hpp"
#include "verbs/registered_buffer.hpp"
#include "verbs/verbs_cq.hpp"

namespace lazyverbs {

// A queue pair that is connected to itself, by which an adapter copies between host memory and any
// that it has a key for. That memory needs no remote access: it is the source of a send, or the
// target of a read. It is never received into, for the reason in Context::receives_by_cpu().
class LoopbackQp : Immovable {
 public:
  // The most that one message carries.
  static constexpr size_t kPiece = size_t{256} << 10;

  struct Registered {
    uint64_t iova;
    uint32_t key;
  };

  // A failure is logged.
  static Result<std::unique_ptr<LoopbackQp>> create(const PdRef& pd);

  // Both wait for the adapter. After an error, only destroying it stops that.
  [[nodiscard]] int read(Registered from, MutableBytes to);
  [[nodiscard]] int write(Bytes from, Registered to);

 private:
  LoopbackQp() = default;

  ibv_sge bounce_part(size_t size) const;
  int post(ibv_wr_opcode opcode, ibv_sge part);
  int await(int completions);

  RegisteredBuffer bounce_;
  VerbsCq cq_;
  QueuePair qp_;
};

}  // namespace lazyverbs
