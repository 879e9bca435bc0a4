#include "protocol/atomics.hpp"

#include <bit>

#include "protocol/queued_packet.hpp"
#include "protocol/rma.hpp"

namespace lazyverbs {
namespace {

// An Atomic packet's id.
struct AtomicId {
  AtomicOperation operation;
  uint8_t segment_count;
};

using Scratch = std::array<std::byte, kMaxPacketPayload>;

}  // namespace

bool start_atomic(Outbox& outbox, Peer& peer, const AtomicRequest& request) {
  const bool fetches = request.operation.kind != AtomicKind::Write;
  const Receipt receipt =
      outbox.receipt_for(request.context, FI_ATOMIC | (fetches ? FI_READ : FI_WRITE) |
                                              (request.flags & FI_COMPLETION));
  const bool has_data = (request.flags & FI_REMOTE_CQ_DATA) != 0;
  const AtomicId id{request.operation, static_cast<uint8_t>(request.segments.size())};
  Preamble preamble({.type = PacketType::Atomic,
                     .flags = has_data ? Header::kHasData : uint8_t{0},
                     .id = std::bit_cast<uint32_t>(id)});
  if (has_data) preamble.append(request.data);
  for (const fi_rma_ioc& segment : request.segments) preamble.append(segment);

  Scratch scratch;
  const size_t operand_size = request.operand.size();
  request.operand.read(0, {scratch.data(), operand_size});
  request.compare.read(0, {scratch.data() + operand_size, request.compare.size()});
  const IoList payload(scratch.data(), operand_size + request.compare.size());
  return send_or_queue(outbox, peer, preamble.bytes(), IoSlice::all_of(payload), receipt,
                       &request.result);
}

bool serve_atomic(const RegionTable& regions, Outbox& outbox, Acks& acks, Peer& peer,
                  Packet& packet) {
  const auto [operation, segment_count] = std::bit_cast<AtomicId>(packet.header.id);
  const size_t element = operation.element_size();
  std::array<fi_rma_ioc, IoList::kMaxParts> segments{};
  std::array<std::byte*, IoList::kMaxParts> targets{};
  if (element == 0 || segment_count > segments.size() || !Outbox::may_reply(peer)) return false;
  size_t size = 0;
  bool allowed = true;
  for (size_t i = 0; i < segment_count; ++i) {
    fi_rma_ioc& segment = segments[i];
    if (!packet.take(segment) || segment.count > (kMaxAtomicBytes - size) / element) return false;
    size += segment.count * element;
    targets[i] = regions.resolve(segment.key, segment.addr, segment.count * element,
                                 operation.needed_access());
    allowed = allowed && (targets[i] != nullptr || segment.count == 0);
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
    report_remote_data(outbox.reporter(), peer,
                       FI_ATOMIC | (operation.has_operand() ? FI_REMOTE_WRITE : FI_REMOTE_READ),
                       size, packet.data);
  }
  if (allowed && !fetches) {
    acks.owe(peer);
    return true;
  }
  // Answers go in the order of the requests.
  acks.pay(peer);
  const IoList answer(result.data(), allowed ? size : 0);
  outbox.send_control(peer, Preamble({.type = PacketType::Result, .id = allowed ? 0U : 1U}),
                      IoSlice::all_of(answer));
  return true;
}

}  // namespace lazyverbs
