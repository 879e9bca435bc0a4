#pragma once

#include "transport/iface.hpp"

namespace lazyverbs::self {

// Keeps what is posted until deliver(). Once made, it needs no memory.
class Ep final : public lazyverbs::Ep {
 public:
  // `listing` points at it for as long as it lives.
  Ep(TransportId transport, const IfaceParams& params, Route& route, Ep*& listing)
      : lazyverbs::Ep(transport, Status::Ready), params_(params), route_(route), listing_(listing) {
    for (Queue* queue : {&filling_, &delivering_}) {
      queue->posted.reserve(64);
      queue->packets.reserve(2 * kMaxPacket);
    }
    listing = this;
  }

  ~Ep() override { listing_ = nullptr; }

  bool send(Bytes header, IoSlice payload, Completion comp) override {
    if (!has_room(header.size() + payload.size)) return false;
    std::vector<std::byte>& packets = filling_.packets;
    packets.insert(packets.end(), header.begin(), header.end());
    packets.resize(packets.size() + payload.size);
    payload.copy_to(packets.data() + packets.size() - payload.size);
    filling_.posted.push_back({header.size() + payload.size, comp});
    return true;
  }

  bool get(MutableBytes into, const MemHandle* /*memh*/, RemoteMemory from,
           Completion comp) override {
    if (!has_room(0)) return false;
    const Bytes source = reach(from, into.size(), FI_REMOTE_READ, comp);
    if (!source.empty()) std::memmove(into.data(), source.data(), source.size());
    return true;
  }

  bool put(IoSlice from, const MemHandle* /*memh*/, RemoteMemory to, Completion comp) override {
    if (!has_room(0)) return false;
    const MutableBytes target = reach(to, from.size, FI_REMOTE_WRITE, comp);
    // The two may overlap.
    if (!target.empty()) from.list->read(from.offset, target);
    return true;
  }

  bool get_exposed(MutableBytes into, const MemHandle* /*memh*/, RemoteMemory from,
                   Completion comp) override {
    if (!has_room(0)) return false;
    filling_.posted.push_back({0, comp});
    std::memmove(into.data(), reinterpret_cast<const void*>(from.address), into.size());
    return true;
  }

  Result<MemHandle> reg(Bytes /*range*/, RegFor /*purpose*/, MrDesc /*desc*/) override {
    return MemHandle();
  }
  size_t max_transfer() const override { return SIZE_MAX; }
  bool flush(FlushMark& /*mark*/) override { return filling_.posted.empty(); }
  void abort(int error) override {
    if (error_ == 0) error_ = error;
    set_status(Status::Failing);
  }

  // False if there was nothing.
  bool deliver() noexcept {
    const bool had_work = !filling_.posted.empty() || error_ != 0;
    while (!filling_.posted.empty()) {
      std::swap(filling_, delivering_);
      Bytes packets = delivering_.packets;
      for (const Posted& next : delivering_.posted) {
        if (error_ == 0 && next.packet_size != 0)
          params_.events.on_packet(route_, packets.first(next.packet_size));
        packets = packets.subspan(next.packet_size);
        if (next.refused) abort(-FI_ECONNABORTED);
        if (next.comp.tracked() || (error_ != 0 && next.comp.flags != 0)) {
          params_.events.on_completion(route_, next.comp, next.refused ? -FI_EACCES : error_, 0);
        }
      }
      delivering_.posted.clear();
      delivering_.packets.clear();
    }
    if (error_ != 0) {
      set_status(Status::Ready);
      params_.events.on_lost(route_, std::exchange(error_, 0));
    }
    return had_work;
  }

 private:
  struct Posted {
    size_t packet_size;
    Completion comp;
    bool refused = false;
  };
  // Neither vector ever grows.
  struct Queue {
    std::vector<Posted> posted;
    std::vector<std::byte> packets;
  };

  bool has_room(size_t packet_size) const {
    return status() == Status::Ready && filling_.posted.size() < filling_.posted.capacity() &&
           packet_size <= filling_.packets.capacity() - filling_.packets.size();
  }

  // As on a device, nothing follows a refused access.
  MutableBytes reach(RemoteMemory memory, size_t size, uint64_t access, Completion comp) {
    const auto target = params_.mr_map.resolve(memory.key, memory.address, size, access);
    filling_.posted.push_back({0, comp, !target});
    if (!target) set_status(Status::Failing);
    return target.value_or(MutableBytes());
  }

  const IfaceParams& params_;
  Route& route_;
  Ep*& listing_;
  // Handlers post while the other is delivered.
  Queue filling_;
  Queue delivering_;
  int error_ = 0;
};

}  // namespace lazyverbs::self
