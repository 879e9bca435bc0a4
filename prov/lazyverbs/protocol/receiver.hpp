#pragma once

#include "protocol/acks.hpp"
#include "protocol/held_messages.hpp"
#include "protocol/posted_receives.hpp"

namespace lazyverbs {

// A receive as the application hands it over.
struct Incoming {
  const IoList& buffer;
  Pattern pattern;
  void* context;
  // FI_MSG or FI_TAGGED, FI_COMPLETION, FI_MULTI_RECV, and the flags of peeking.
  uint64_t flags;
};

// The receiving half of an endpoint: it matches messages with receives, and moves their bytes.
class Receiver : Immovable {
 public:
  Receiver(Outbox& outbox, Acks& acks, bool report_unknown_sources);
  ~Receiver();

  PostedReceives& receives() { return receives_; }

  // The fast path, for a receive whose flags are plain. It needs a spare record, and gives a
  // message that was waiting, to be passed to deliver().
  bool has_spare_record() { return receives_.pool().has_spare(); }
  struct Pairing {
    PostedReceive* receive;
    Matcher::Message* message;
  };
  Pairing post_plain(bool tagged, void* buffer, size_t size, Pattern pattern, void* context) {
    PostedReceive& receive = receives_.pool().take();
    receive.pattern = pattern;
    receive.plain_room = size + 1;
    receive.context = context;
    receive.flags = FI_COMPLETION;
    receive.buffer.assign(buffer, size);
    return {&receive, matcher(tagged).find_or_post(receive)};
  }
  void deliver(Pairing pairing) noexcept;

  // Both give a libfabric result.
  int post(const Incoming& incoming);
  int peek_or_claim(const Incoming& incoming);
  bool cancel(const void* context);
  // For closing: from now on no receive buffer is matched.
  void withdraw_receives();

  // The fast path: a whole message, whose receive is posted and plain. False for all else.
  [[gnu::always_inline]] bool on_plain_message(Peer& peer, Bytes packet);
  // False if the packet is malformed.
  bool on_packet(Peer& peer, Packet& packet);
  void on_lost(Peer& peer, int error) noexcept;

  // Calls `visit` for every peer that a receive or a held message refers to.
  template <class Visit>
  void for_each_referenced_peer(Visit visit);

 private:
  Matcher& matcher(bool tagged) { return tagged ? tagged_ : untagged_; }
  Matcher& matcher_for(uint64_t flags) { return matcher((flags & FI_TAGGED) != 0); }
  void reserve_record(Matcher& matcher);
  PostedReceive& record_for(const Incoming& incoming);
  PostedReceive* match(const Arrival& arrival);
  HeldMessage& hold(const Arrival& arrival, bool offered);
  void hand_over(PostedReceive& receive, HeldMessage& message) noexcept;
  void discard(HeldMessage& message);
  void report_peeked(const Incoming& incoming, const HeldMessage& message);

  Assembly& begin_message(Peer& peer, const Packet& packet, size_t size);
  bool on_start(Peer& peer, const Packet& packet, size_t size);
  bool on_more(Peer& peer, Bytes bytes);
  bool on_loan(Peer& peer, Packet& packet);
  void absorb(Peer& peer, Bytes bytes);
  void advance(Peer& peer, size_t size);
  bool on_offer(Peer& peer, Packet& packet);

  Matcher tagged_;
  Matcher untagged_;
  CompletionQueue* queue_;
  Outbox& outbox_;
  Acks& acks_;
  PostedReceives receives_;
  HeldMessages held_;
  Pool<Assembly> assemblies_;
  List<HeldMessage, Claimed> claimed_;
};

inline bool Receiver::on_plain_message(Peer& peer, Bytes packet) {
  constexpr uint32_t kTagged = Header::kTagged << 8;
  constexpr uint32_t kHasData = Header::kHasData << 8;
  constexpr uint32_t kWantsAck = Header::kWantsAck << 8;
  if (packet.size() < sizeof(Header)) return false;
  uint32_t type_and_flags = 0;
  std::memcpy(&type_and_flags, packet.data(), sizeof type_and_flags);
  if ((type_and_flags & ~(kTagged | kHasData | kWantsAck)) !=
      static_cast<uint32_t>(PacketType::Message)) {
    return false;
  }

  const std::byte* payload = packet.data() + sizeof(Header);
  size_t size = packet.size() - sizeof(Header);
  uint64_t tag = 0;
  uint64_t data = 0;
  uint64_t flags = FI_RECV | FI_MSG;
  Matcher* chosen = &untagged_;
  if ((type_and_flags & kTagged) != 0) [[likely]] {
    std::memcpy(&tag, packet.data() + offsetof(Header, value), sizeof tag);
    flags = FI_RECV | FI_TAGGED;
    chosen = &tagged_;
  }
  if ((type_and_flags & kHasData) != 0) {
    if (size < sizeof data) return false;
    std::memcpy(&data, payload, sizeof data);
    payload += sizeof data;
    size -= sizeof data;
    flags |= FI_REMOTE_CQ_DATA;
  }

  auto* receive = static_cast<PostedReceive*>(chosen->find_receive(&peer, tag));
  if (receive == nullptr || size >= receive->plain_room) return false;
  Matcher::remove(*receive);
  if ((type_and_flags & kWantsAck) != 0) acks_.owe(peer);
  void* buffer = receive->buffer.base();
  queue_->push({receive->context, flags, size, buffer, data, tag}, peer.index);
  receives_.pool().give_back(*receive);
  copy_bytes(buffer, payload, size);
  return true;
}

template <class Visit>
void Receiver::for_each_referenced_peer(Visit visit) {
  for (Matcher* each : {&tagged_, &untagged_}) {
    each->for_each_message([&](const Matcher::Message& message) { visit(message.source); });
    each->find_posted([&](const Matcher::Receive& receive) {
      visit(receive.pattern.source);
      return false;
    });
  }
  for (const HeldMessage& message : claimed_) visit(message.source);
}

}  // namespace lazyverbs
