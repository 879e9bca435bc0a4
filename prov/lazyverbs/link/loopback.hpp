#pragma once

#include <deque>
#include <vector>

#include "link/channel.hpp"
#include "memory/region.hpp"

namespace lazyverbs {

// The channel from an endpoint to itself. It needs no device.
class Loopback final : public Channel {
 public:
  Loopback(Route& route, LinkEvents& events, const RegionTable& regions)
      : Channel(Kind::Loopback, Status::Ready), route_(route), events_(events), regions_(regions) {}

  bool send(Bytes header, IoSlice payload, Receipt receipt) override;
  Result<Pin> pin(Bytes /*range*/, PinFor /*purpose*/) override { return Pin(); }
  size_t max_transfer() const override { return SIZE_MAX; }
  bool read(MutableBytes into, const Pin* pin, RemoteMemory from, Receipt receipt) override;
  bool write(IoSlice from, const Pin* pin, RemoteMemory to, Receipt receipt) override;
  bool flush(FlushMark& /*mark*/) override { return pending_.empty(); }
  void abort(int error) override;

  // Delivers what was posted. False if there was nothing.
  bool poll() noexcept;

 private:
  struct Pending {
    std::vector<std::byte> packet;
    Receipt receipt;
    bool refused = false;
  };

  std::byte* reach(RemoteMemory memory, size_t size, uint64_t access, Receipt receipt);

  Route& route_;
  LinkEvents& events_;
  const RegionTable& regions_;
  std::deque<Pending> pending_;
  int error_ = 0;
};

}  // namespace lazyverbs
