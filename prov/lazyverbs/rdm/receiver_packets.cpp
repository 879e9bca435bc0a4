// The peers' side of a Receiver.
#include "rdm/receiver.hpp"
#include "rdm/rendezvous.hpp"
#include "verbs/device_copier.hpp"

namespace lazyverbs {
namespace {

// The most that any sender's eager limit can be.
constexpr size_t kMaxStream = size_t{1} << 20;

}  // namespace

PostedReceive* Receiver::match(const Arrival& arrival, uint64_t newest) {
  Matcher& chosen = matcher_of_receives(arrival.envelope.flags);
  while (Matcher::Receive* posted =
             chosen.find_receive(arrival.source->source, arrival.envelope.tag)) {
    if (posted->sequence > newest) break;
    receives_.reserve_record(chosen);
    if (auto* receive =
            receives_.claim(chosen, static_cast<PostedReceive&>(*posted), arrival.size)) {
      return receive;
    }
  }
  return nullptr;
}

UnexpectedMsg& Receiver::add_unexpected(const Arrival& arrival, bool is_rts) {
  flow_control_.throttle_if_full(*arrival.source);
  UnexpectedMsg& message = unexpected_.create(arrival, is_rts);
  Matcher& chosen = matcher_for(arrival.envelope.flags);
  chosen.expect(unexpected_.capacity());
  chosen.add_unexpected(message);
  return message;
}

bool Receiver::on_packet(Peer& peer, Packet& packet) {
  if (packet.header.type == PacketType::EagerMiddle) return on_eager_middle(peer, packet.body);
  if (peer.assembly != nullptr || flow_control_.floods(peer)) return false;
  switch (packet.header.type) {
    case PacketType::EagerOnly:
      return on_eager_first(peer, packet, packet.body.size());
    case PacketType::EagerFirst:
      return packet.header.id > packet.body.size() && packet.header.id <= kMaxStream &&
             on_eager_first(peer, packet, packet.header.id);
    case PacketType::EagerCma:
      return on_eager_cma(peer, packet);
    case PacketType::Listed:
      return on_listed(peer, packet);
    default:
      return on_rts(peer, packet);
  }
}

Assembly& Receiver::begin_message(Peer& peer, const Packet& packet, size_t size) {
  const Arrival arrival{&peer, packet.envelope(), size};
  if (!assemblies_.reserve()) throw std::bad_alloc();
  PostedReceive* receive = match(arrival);
  UnexpectedMsg* unexpected = receive == nullptr ? &add_unexpected(arrival, false) : nullptr;
  peer.assembly = &assemblies_.take();
  *peer.assembly = {arrival, 0, receive, unexpected, packet.has(Header::kWantsAck)};
  if (receive != nullptr && receive->has_device_part()) stage(peer);
  return *peer.assembly;
}

void Receiver::stage(Peer& peer) {
  std::vector<std::byte>& staged = staged_[&peer];
  staged.resize(peer.assembly->arrival.size);
  peer.assembly->staged = staged.data();
}

// Empty for a message that has been discarded.
IoVec Receiver::destination_of(const Assembly& assembly) {
  if (assembly.staged != nullptr) return {assembly.staged, assembly.arrival.size};
  if (assembly.receive != nullptr) return assembly.receive->buffer;
  return assembly.unexpected != nullptr ? IoVec(assembly.unexpected->bytes, assembly.arrival.size)
                                        : IoVec();
}

bool Receiver::on_eager_first(Peer& peer, const Packet& packet, size_t size) {
  begin_message(peer, packet, size);
  if (size > packet.body.size()) sender_.keepalive.watch(peer);
  absorb(peer, packet.body);
  return true;
}

bool Receiver::on_eager_middle(Peer& peer, Bytes bytes) {
  if (peer.assembly == nullptr) return false;
  const Assembly& assembly = *peer.assembly;
  if (bytes.empty() || bytes.size() > assembly.arrival.size - assembly.arrived) return false;
  absorb(peer, bytes);
  return true;
}

bool Receiver::on_eager_cma(Peer& peer, Packet& packet) {
  const size_t size = packet.header.id;
  uint64_t address = 0;
  Cma* cma = peer.ep->cma();
  if (cma == nullptr || !packet.take(address) || !packet.body.empty() || size == 0 ||
      size > kMaxStream)
    return false;
  const IoVec into = destination_of(begin_message(peer, packet, size));
  for (size_t done = 0; done < std::min(size, into.size());) {
    const MutableBytes run = into.run_at(done, size - done);
    if (const int error = cma->read_cma(address + done, run)) {
      if (error == -FI_EPERM) {
        cma->request_copy(address, size);
        sender_.keepalive.watch(peer);
        return true;
      }
      // The message ends with the Ep, and no later one may overtake it.
      peer.ep->abort(error);
      return true;
    }
    done += run.size();
  }
  advance(peer, size);
  return true;
}

void Receiver::absorb(Peer& peer, Bytes bytes) {
  Assembly& assembly = *peer.assembly;
  if (assembly.staged != nullptr) [[unlikely]] {
    copy_bytes(assembly.staged + assembly.arrived, bytes.data(), bytes.size());
  } else if (assembly.receive != nullptr) {
    assembly.receive->buffer.write(assembly.arrived, bytes);
  } else if (assembly.unexpected != nullptr) {
    copy_bytes(assembly.unexpected->bytes + assembly.arrived, bytes.data(), bytes.size());
  }
  advance(peer, bytes.size());
}

void Receiver::advance(Peer& peer, size_t size) {
  Assembly& assembly = *peer.assembly;
  assembly.arrived += size;
  if (assembly.arrived != assembly.arrival.size) return;

  if (assembly.unexpected != nullptr) assembly.unexpected->whole = true;
  if (assembly.wants_ack) acks_.owe(peer);
  end_assembly(peer, 0);
}

inline void Receiver::end_assembly(Peer& peer, int error) noexcept {
  Assembly& assembly = *std::exchange(peer.assembly, nullptr);
  if (assembly.staged != nullptr && error == 0) [[unlikely]]
    error = write_parts(assembly.receive->buffer, 0, {assembly.staged, assembly.arrival.size});
  if (!staged_.empty()) [[unlikely]]
    staged_.erase(&peer);
  if (assembly.receive != nullptr) receives_.finish(*assembly.receive, assembly.arrival, error);
  assemblies_.give_back(assembly);
}

bool Receiver::on_rts(Peer& peer, Packet& packet) {
  RtsBody rts;
  if (!packet.take(rts) || rts.first.size > rts.size) return false;
  const Arrival arrival{&peer, packet.envelope(), rts.size};
  if (PostedReceive* receive = match(arrival)) {
    begin_rendezvous_receive(sender_, receives_, *receive, arrival, packet.header.id, rts.first);
  } else {
    UnexpectedMsg& message = add_unexpected(arrival, true);
    message.sender_id = packet.header.id;
    message.first_frag = rts.first;
  }
  return true;
}

bool Receiver::on_listed(Peer& peer, Packet& packet) {
  ListedBody body;
  if (!packet.take(body)) return false;
  const Listed message{{&peer, packet.envelope(), body.size}, packet.header.id};
  const std::optional<uint64_t> newest = flow_control_.newest_receive_for(message, body.listing);
  if (!newest) return true;
  PostedReceive* receive = match(message.arrival, *newest);
  if (receive != nullptr) {
    begin_rendezvous_receive(sender_, receives_, *receive, message.arrival, message.sender_id, {});
  }
  flow_control_.on_listed(message, receive != nullptr, body.is_last != 0);
  divert(PassedOver, flow_control_.has_passed_over());
  return true;
}

// Whole messages stay receivable. Unexpected ones that are not whole fail when they are matched.
void Receiver::on_lost(Peer& peer, int error) noexcept {
  if (peer.assembly != nullptr) end_assembly(peer, error);
  flow_control_.on_lost(peer);
  ++peer.session;
  OwedAcks::forget(peer);
}

}  // namespace lazyverbs
