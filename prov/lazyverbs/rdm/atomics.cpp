#include "rdm/atomics.hpp"

#include <mutex>
#include "rdm/queued_packet.hpp"
#include "rdm/rma_target.hpp"
#include "verbs/device_copier.hpp"

namespace lazyverbs {
namespace {

// An Atomic packet's id.
struct AtomicId {
  AtomicOperation operation;
  uint8_t segment_count;
};

using Scratch = std::array<std::byte, kMaxPacketPayload>;

// No element can be changed atomically across two parts of a region.
bool has_whole_elements(const IoVec& bytes, size_t element) {
  for (size_t done = 0; done < bytes.size(); done += bytes.run_at(done, SIZE_MAX).size()) {
    if (done % element != 0) return false;
  }
  return true;
}

bool has_overrides_for(const IoVec& target) {
  const std::shared_ptr<DeviceMemory> memory = DeviceMemory::at(target.base());
  return memory && memory->copier().require_overrides("a peer's atomic") == 0;
}

// It is atomic against this process's other atomics, but not against the device's own accesses.
bool apply_on_device(AtomicOperation operation, AtomicOperation::Arrays arrays, size_t count) {
  static constinit std::mutex mutex;
  const size_t size = count * operation.element_size();
  const IoVec target(arrays.target, size);
  std::array<std::byte, kMaxAtomicBytes> before;
  alignas(std::max_align_t) std::array<std::byte, kMaxAtomicBytes> after;

  const std::lock_guard guard(mutex);
  if (read_parts(target, 0, {before.data(), size}, DeviceCopier::By::Application) != 0)
    return false;
  std::memcpy(after.data(), before.data(), size);
  arrays.target = after.data();
  operation.apply(arrays, count);
  return std::memcmp(after.data(), before.data(), size) == 0 ||
         write_parts(target, 0, {after.data(), size}, DeviceCopier::By::Application) == 0;
}

}  // namespace

bool start_atomic(Sender& sender, Peer& peer, const AtomicArgs& args) {
  const bool fetches = args.operation.kind != AtomicKind::Write;
  const Completion comp = sender.reporter.completion_for(
      args.context, FI_ATOMIC | (fetches ? FI_READ : FI_WRITE) | (args.flags & FI_COMPLETION));
  const bool has_data = (args.flags & FI_REMOTE_CQ_DATA) != 0;
  const AtomicId id{args.operation, static_cast<uint8_t>(args.segments.size())};
  PackedHeader header({.type = PacketType::Atomic,
                       .flags = has_data ? Header::kHasData : uint8_t{0},
                       .id = std::bit_cast<uint32_t>(id)});
  if (has_data) header.append(args.data);
  for (const fi_rma_ioc& segment : args.segments) header.append(segment);

  Scratch scratch;
  const size_t operand_size = args.operand.size();
  args.operand.read(0, {scratch.data(), operand_size});
  args.compare.read(0, {scratch.data() + operand_size, args.compare.size()});
  const Bytes payload(scratch.data(), operand_size + args.compare.size());
  if (peer.is_clear()) {
    const IoVec parts(payload);
    if (sender.acks.send(peer, header.bytes(), IoSlice::all_of(parts), comp, args.result))
      return true;
    if (peer.may_push_back()) return false;
  }
  if (!Sender::takes_more(peer, true)) return false;
  sender.submit(
      std::make_unique<QueuedPacket>(sender, peer, header.bytes(), payload, comp, args.result));
  return true;
}

bool serve_atomic(MrMapView& mr_map, Sender& sender, OwedAcks& acks, Peer& peer, Packet& packet) {
  const auto [operation, segment_count] = std::bit_cast<AtomicId>(packet.header.id);
  const size_t element = operation.element_size();
  std::array<IoVec, IoVec::kMaxParts> targets;
  std::array<Region*, IoVec::kMaxParts> regions{};
  if (element == 0 || segment_count > targets.size() || !Sender::may_reply(peer)) return false;
  size_t size = 0;
  bool allowed = true;
  for (size_t i = 0; i < segment_count; ++i) {
    fi_rma_ioc segment{};
    if (!packet.take(segment) || segment.count > (kMaxAtomicBytes - size) / element) return false;
    size += segment.count * element;
    const auto target = mr_map.translate(segment.key, segment.addr, segment.count * element,
                                         operation.needed_access());
    allowed = allowed && (target ? has_whole_elements(target->bytes, element) : segment.count == 0);
    if (!target) continue;
    if (allowed && target->bytes.has_device_part()) allowed = has_overrides_for(target->bytes);
    targets[i] = target->bytes;
    regions[i] = target->region;
  }
  const bool compares = operation.kind == AtomicKind::Compare;
  const bool fetches = operation.kind != AtomicKind::Write;
  if (packet.body.size() != (operation.has_operand() ? size : 0) + (compares ? size : 0)) {
    return false;
  }

  if (!allowed) {
    send_result(sender, acks, peer, std::nullopt);
    return true;
  }

  Scratch result;
  size_t offset = 0;
  for (const IoVec& target : std::span(targets).first(segment_count)) {
    for (size_t done = 0; done < target.size();) {
      const MutableBytes run = target.run_at(done, SIZE_MAX);
      const AtomicOperation::Arrays arrays{
          run.data(), operation.has_operand() ? packet.body.data() + offset : nullptr,
          compares ? packet.body.data() + size + offset : nullptr,
          fetches ? result.data() + offset : nullptr};
      if (!is_device_address(run.data())) {
        operation.apply(arrays, run.size() / element);
      } else if (!apply_on_device(operation, arrays, run.size() / element)) {
        send_result(sender, acks, peer, std::nullopt);
        return true;
      }
      done += run.size();
      offset += run.size();
    }
  }
  Reporter& reporter = sender.reporter.bindings();
  if (operation.has_operand()) count_writes(std::span(regions).first(segment_count));
  if (const uint64_t event = fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE; reporter.counts(event))
    reporter.count(event, 0);
  if (packet.has(Header::kHasData)) {
    report_remote_data(reporter, peer,
                       FI_ATOMIC | (operation.has_operand() ? FI_REMOTE_WRITE : FI_REMOTE_READ),
                       size, packet.data);
  }
  fetches ? send_result(sender, acks, peer, Bytes(result.data(), size)) : acks.owe(peer);
  return true;
}

}  // namespace lazyverbs
