#pragma once

#include <vector>

#include "link/channel.hpp"
#include "memory/region.hpp"

namespace lazyverbs {

// The channel from an endpoint to itself. It needs no device, and once made no memory.
class Loopback final : public Channel {
 public:
  Loopback(Route& route, LinkEvents& events, const RegionTable& regions);

  bool send(Bytes header, IoSlice payload, Receipt receipt) override;
  Result<Pin> pin(Bytes /*range*/, PinFor /*purpose*/, MrDesc /*desc*/) override { return Pin(); }
  size_t max_transfer() const override { return SIZE_MAX; }
  bool read(MutableBytes into, const Pin* pin, RemoteMemory from, Receipt receipt) override;
  bool write(IoSlice from, const Pin* pin, RemoteMemory to, Receipt receipt) override;
  bool checks_empty_writes() const override { return true; }
  bool flush(FlushMark& /*mark*/) override { return filling_.posted.empty(); }
  void abort(int error) override;

  // Delivers what was posted. False if there was nothing.
  bool poll() noexcept;

 private:
  struct Posted {
    size_t packet_size;
    Receipt receipt;
    bool refused = false;
  };
  // Neither vector ever grows.
  struct Queue {
    std::vector<Posted> posted;
    std::vector<std::byte> packets;
  };

  bool has_room(size_t packet_size) const;
  std::byte* reach(RemoteMemory memory, size_t size, uint64_t access, Receipt receipt);

  Route& route_;
  LinkEvents& events_;
  const RegionTable& regions_;
  // Handlers post while the other is delivered.
  Queue filling_;
  Queue delivering_;
  int error_ = 0;
};

}  // namespace lazyverbs
