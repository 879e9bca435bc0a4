#pragma once

#include <vector>

#include "mr/mr_map.hpp"
#include "transport/ep.hpp"

namespace lazyverbs::self {

// The Ep from an endpoint to itself. It needs no device, and once made no memory.
class Ep final : public lazyverbs::Ep {
 public:
  Ep(Route& route, IfaceEvents& events, const MrMap& mr_map);

  bool send(Bytes header, IoSlice payload, Completion completion) override;
  Result<MemHandle> reg(Bytes /*range*/, RegFor /*purpose*/, MrDesc /*desc*/) override {
    return MemHandle();
  }
  size_t max_transfer() const override { return SIZE_MAX; }
  bool get(MutableBytes into, const MemHandle* memh, RemoteMemory from,
           Completion completion) override;
  bool put(IoSlice from, const MemHandle* memh, RemoteMemory to, Completion completion) override;
  bool checks_empty_writes() const override { return true; }
  bool flush(FlushMark& /*mark*/) override { return filling_.posted.empty(); }
  void abort(int error) override;

  // Delivers what was posted. False if there was nothing.
  bool poll() noexcept;

 private:
  struct Posted {
    size_t packet_size;
    Completion completion;
    bool refused = false;
  };
  // Neither vector ever grows.
  struct Queue {
    std::vector<Posted> posted;
    std::vector<std::byte> packets;
  };

  bool has_room(size_t packet_size) const;
  std::byte* reach(RemoteMemory memory, size_t size, uint64_t access, Completion completion);

  Route& route_;
  IfaceEvents& events_;
  const MrMap& mr_map_;
  // Handlers post while the other is delivered.
  Queue filling_;
  Queue delivering_;
  int error_ = 0;
};

}  // namespace lazyverbs::self
