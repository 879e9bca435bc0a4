#include "rdm/rma_target.hpp"
#include "verbs/device_copier.hpp"

namespace lazyverbs {
namespace {

// A whole operation. One of no bytes may have no region.
void count_access(Reporter& reporter, Region* region, uint64_t access) {
  if (access == FI_REMOTE_WRITE) count_writes({&region, 1});
  if (reporter.counts(access)) reporter.count(access, 0);
}

}  // namespace

bool serve_rma(MrMapView& mr_map, Sender& sender, OwedAcks& acks, Peer& peer, Packet& packet) {
  const bool is_write = packet.header.type == PacketType::Write;
  const uint64_t access = is_write ? FI_REMOTE_WRITE : FI_REMOTE_READ;
  fi_rma_iov range{};
  if (!packet.take(range) || range.len > kMaxPacketPayload ||
      packet.body.size() != (is_write ? range.len : 0) || !Sender::may_reply(peer)) {
    return false;
  }
  // Only a piece of a transfer names its region's handle. An Accessed follows the last.
  const uint64_t handle = packet.header.value;
  const auto target = mr_map.translate(range.key, range.addr, range.len, access);
  if (target ? handle != 0 && handle != target->region->handle : range.len != 0) {
    send_result(sender, acks, peer, std::nullopt);
    return true;
  }
  std::array<std::byte, kMaxPacketPayload> contents;
  const IoVec& bytes = target ? target->bytes : IoVec();
  if ((is_write ? write_parts(bytes, 0, packet.body)
                : read_parts(bytes, 0, {contents.data(), range.len})) != 0) {
    send_result(sender, acks, peer, std::nullopt);
    return true;
  }
  // Programs read their own device memory to know that what peers have written is there.
  if (!is_write && bytes.has_device_part() && !peer.ep->reaches_device_memory())
    flush_rails(static_cast<const std::byte*>(bytes.base()));
  is_write ? acks.owe(peer) : send_result(sender, acks, peer, Bytes(contents.data(), range.len));
  if (handle != 0) return true;
  Reporter& reporter = sender.reporter.bindings();
  if (is_write && packet.has(Header::kHasData))
    report_remote_data(reporter, peer, FI_RMA | access, range.len, packet.data);
  count_access(reporter, target ? target->region : nullptr, access);
  return true;
}

bool serve_short_write(MrMapView& mr_map, Reporter& reporter, RemoteMemory to, Bytes bytes) {
  const auto target = mr_map.translate(to.key, to.address, bytes.size(), FI_REMOTE_WRITE);
  if (!target) return false;
  if (!target->region->is_device_memory()) [[likely]] {
    target->bytes.write(0, bytes);
  } else if (write_parts(target->bytes, 0, bytes) != 0) {
    return false;
  }
  count_access(reporter, target->region, FI_REMOTE_WRITE);
  return true;
}

bool on_accessed(MrMapView& mr_map, Reporter& reporter, const Peer& peer, Packet& packet) {
  const bool is_write = packet.header.id == 0;
  const bool is_counted = !packet.body.empty();
  std::array<Region*, IoVec::kMaxParts> regions{};
  for (Region*& region : regions) {
    if (uint64_t handle = 0; packet.take(handle)) region = mr_map.find_handle(handle);
  }
  if (!packet.body.empty()) return false;
  if (is_write) count_writes(regions);
  if (is_write && packet.has(Header::kHasData))
    report_remote_data(reporter, peer, FI_RMA | FI_REMOTE_WRITE, packet.header.value, packet.data);
  if (is_counted) reporter.count(is_write ? FI_REMOTE_WRITE : FI_REMOTE_READ, 0);
  return true;
}

void send_result(Sender& sender, OwedAcks& acks, Peer& peer, std::optional<Bytes> result) {
  // Answers go in the order of the requests.
  acks.send(peer);
  sender.send_control(peer, PackedHeader({.type = PacketType::Result, .id = result ? 0U : 1U}),
                      result.value_or(Bytes()));
}

void count_writes(std::span<Region* const> regions) {
  for (auto each = regions.begin(); each != regions.end(); ++each) {
    const Region* region = *each;
    if (region != nullptr && region->write_counter != nullptr &&
        std::find(regions.begin(), each, region) == each) {
      region->write_counter->count(0);
    }
  }
}

void report_remote_data(Reporter& reporter, const Peer& peer, uint64_t kind, size_t size,
                        uint64_t data) {
  if (CompletionQueue* queue = reporter.receive_queue()) {
    queue->push({nullptr, kind | FI_REMOTE_CQ_DATA, size, nullptr, data, 0}, peer.index());
  }
}

}  // namespace lazyverbs
