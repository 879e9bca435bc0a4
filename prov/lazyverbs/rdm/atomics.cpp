#include "rdm/atomics.hpp"

#include "rdm/queued_packet.hpp"
#include "rdm/rma.hpp"

namespace lazyverbs {
namespace {

// An Atomic packet's id.
struct AtomicId {
  AtomicOperation operation;
  uint8_t segment_count;
};

using Scratch = std::array<std::byte, kMaxPacketPayload>;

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
    return sender.acks.send(peer, header.bytes(), IoSlice::all_of(parts), comp, args.result);
  }
  if (!Sender::takes_more(peer, true)) return false;
  sender.submit(
      std::make_unique<QueuedPacket>(sender, peer, header.bytes(), payload, comp, args.result));
  return true;
}

bool serve_atomic(const MrMap& mr_map, Sender& sender, OwedAcks& acks, Peer& peer, Packet& packet) {
  const auto [operation, segment_count] = std::bit_cast<AtomicId>(packet.header.id);
  const size_t element = operation.element_size();
  std::array<fi_rma_ioc, IoVec::kMaxParts> segments{};
  std::array<std::byte*, IoVec::kMaxParts> targets{};
  if (element == 0 || segment_count > segments.size() || !Sender::may_reply(peer)) return false;
  size_t size = 0;
  bool allowed = true;
  for (size_t i = 0; i < segment_count; ++i) {
    fi_rma_ioc& segment = segments[i];
    if (!packet.take(segment) || segment.count > (kMaxAtomicBytes - size) / element) return false;
    size += segment.count * element;
    const auto target = mr_map.resolve(segment.key, segment.addr, segment.count * element,
                                       operation.needed_access());
    if (target) targets[i] = target->data();
    allowed = allowed && (target || segment.count == 0);
  }
  const bool compares = operation.kind == AtomicKind::Compare;
  const bool fetches = operation.kind != AtomicKind::Write;
  if (packet.body.size() != (operation.has_operand() ? size : 0) + (compares ? size : 0)) {
    return false;
  }

  Scratch result;
  for (size_t i = 0, offset = 0; allowed && i < segment_count; ++i) {
    operation.apply({targets[i], operation.has_operand() ? packet.body.data() + offset : nullptr,
                     compares ? packet.body.data() + size + offset : nullptr,
                     fetches ? result.data() + offset : nullptr},
                    segments[i].count);
    offset += segments[i].count * element;
  }
  if (allowed && packet.has(Header::kHasData)) {
    report_remote_data(sender.reporter.bindings(), peer,
                       FI_ATOMIC | (operation.has_operand() ? FI_REMOTE_WRITE : FI_REMOTE_READ),
                       size, packet.data);
  }
  if (allowed && !fetches) {
    acks.owe(peer);
    return true;
  }
  // Answers go in the order of the requests.
  acks.send(peer);
  sender.send_control(peer, PackedHeader({.type = PacketType::Result, .id = allowed ? 0U : 1U}),
                      {result.data(), allowed ? size : 0});
  return true;
}

}  // namespace lazyverbs
