#include "transport/self/ep.hpp"

namespace lazyverbs::self {

Ep::Ep(Route& route, IfaceEvents& events, const MrMap& mr_map)
    : lazyverbs::Ep(Kind::Loopback, Status::Ready),
      route_(route),
      events_(events),
      mr_map_(mr_map) {
  for (Queue* queue : {&filling_, &delivering_}) {
    queue->posted.reserve(64);
    queue->packets.reserve(2 * kMaxPacket);
  }
}

bool Ep::has_room(size_t packet_size) const {
  return status() == Status::Ready && filling_.posted.size() < filling_.posted.capacity() &&
         packet_size <= filling_.packets.capacity() - filling_.packets.size();
}

bool Ep::send(Bytes header, IoSlice payload, Completion completion) {
  if (!has_room(header.size() + payload.size)) return false;
  std::vector<std::byte>& packets = filling_.packets;
  packets.insert(packets.end(), header.begin(), header.end());
  packets.resize(packets.size() + payload.size);
  payload.copy_to(packets.data() + packets.size() - payload.size);
  filling_.posted.push_back({header.size() + payload.size, completion});
  return true;
}

// Null if there is nothing to copy. As on a device, nothing follows a refused access.
std::byte* Ep::reach(RemoteMemory memory, size_t size, uint64_t access, Completion completion) {
  // The key of a rendezvous is zero, and that of a region never is.
  std::byte* bytes = memory.key == 0 ? reinterpret_cast<std::byte*>(memory.address)
                                     : mr_map_.resolve(memory.key, memory.address, size, access);
  const bool refused = bytes == nullptr && (size != 0 || access == FI_REMOTE_WRITE);
  filling_.posted.push_back({0, completion, refused});
  if (refused) set_status(Status::Failing);
  return size != 0 ? bytes : nullptr;
}

bool Ep::get(MutableBytes into, const MemHandle* /*memh*/, RemoteMemory from,
             Completion completion) {
  if (!has_room(0)) return false;
  if (const std::byte* bytes = reach(from, into.size(), FI_REMOTE_READ, completion)) {
    std::memmove(into.data(), bytes, into.size());
  }
  return true;
}

bool Ep::put(IoSlice from, const MemHandle* /*memh*/, RemoteMemory to, Completion completion) {
  if (!has_room(0)) return false;
  if (std::byte* bytes = reach(to, from.size, FI_REMOTE_WRITE, completion)) from.copy_to(bytes);
  return true;
}

void Ep::abort(int error) {
  if (error_ == 0) error_ = error;
  set_status(Status::Failing);
}

bool Ep::poll() noexcept {
  const bool had_work = !filling_.posted.empty() || error_ != 0;
  while (!filling_.posted.empty()) {
    std::swap(filling_, delivering_);
    Bytes packets = delivering_.packets;
    for (const Posted& next : delivering_.posted) {
      if (error_ == 0 && next.packet_size != 0)
        events_.on_packet(route_, packets.first(next.packet_size));
      packets = packets.subspan(next.packet_size);
      if (next.refused) abort(-FI_ECONNABORTED);
      if (next.completion.tracked() || (error_ != 0 && next.completion.flags != 0)) {
        events_.on_completion(route_, next.completion, next.refused ? -FI_EACCES : error_, 0);
      }
    }
    delivering_.posted.clear();
    delivering_.packets.clear();
  }
  if (error_ != 0) {
    set_status(Status::Ready);
    events_.on_lost(route_, std::exchange(error_, 0));
  }
  return had_work;
}

}  // namespace lazyverbs::self
