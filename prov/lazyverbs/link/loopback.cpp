#include "link/loopback.hpp"

namespace lazyverbs {

bool Loopback::send(Bytes header, IoSlice payload, Receipt receipt) {
  if (status() != Status::Ready) return false;
  std::vector<std::byte> packet(header.size() + payload.size);
  std::ranges::copy(header, packet.begin());
  payload.copy_to(packet.data() + header.size());
  pending_.push_back({std::move(packet), receipt});
  return true;
}

// Null if there is nothing to copy. As on a device, nothing follows a refused access.
std::byte* Loopback::reach(RemoteMemory memory, size_t size, uint64_t access, Receipt receipt) {
  // The key of a rendezvous is zero, and that of a region never is.
  std::byte* bytes = memory.key == 0 ? reinterpret_cast<std::byte*>(memory.address)
                                     : regions_.resolve(memory.key, memory.address, size, access);
  const bool refused = bytes == nullptr && size != 0;
  pending_.push_back({{}, receipt, refused});
  if (refused) set_status(Status::Failing);
  return size != 0 ? bytes : nullptr;
}

bool Loopback::read(MutableBytes into, const Pin* /*pin*/, RemoteMemory from, Receipt receipt) {
  if (status() != Status::Ready) return false;
  if (const std::byte* bytes = reach(from, into.size(), FI_REMOTE_READ, receipt)) {
    std::memmove(into.data(), bytes, into.size());
  }
  return true;
}

bool Loopback::write(IoSlice from, const Pin* /*pin*/, RemoteMemory to, Receipt receipt) {
  if (status() != Status::Ready) return false;
  if (std::byte* bytes = reach(to, from.size, FI_REMOTE_WRITE, receipt)) from.copy_to(bytes);
  return true;
}

void Loopback::abort(int error) {
  if (error_ == 0) error_ = error;
  set_status(Status::Failing);
}

bool Loopback::poll() noexcept {
  const bool had_work = !pending_.empty() || error_ != 0;
  while (!pending_.empty()) {
    const Pending next = std::move(pending_.front());
    pending_.pop_front();
    if (error_ == 0 && !next.packet.empty()) events_.on_packet(route_, next.packet);
    if (next.refused) abort(-FI_ECONNABORTED);
    if (next.receipt.tracked() || (error_ != 0 && next.receipt.flags != 0)) {
      events_.on_receipt(route_, next.receipt, next.refused ? -FI_EACCES : error_, 0);
    }
  }
  if (error_ != 0) {
    set_status(Status::Ready);
    events_.on_lost(route_, std::exchange(error_, 0));
  }
  return had_work;
}

}  // namespace lazyverbs
