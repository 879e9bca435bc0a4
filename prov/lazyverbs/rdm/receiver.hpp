#pragma once

#include <unordered_map>
#include <vector>
#include "rdm/flow_control.hpp"
#include "rdm/owed_acks.hpp"
#include "rdm/posted_receives.hpp"
#include "rdm/unexpected_msgs.hpp"

namespace lazyverbs {

// The receiving half of an endpoint: it matches messages with receives, and moves their bytes.
class Receiver : Immovable {
 public:
  Receiver(Sender& sender, OwedAcks& acks, bool report_unknown_sources, SharedPosted* shared);
  ~Receiver();

  PostedReceives& receives() { return receives_; }
  void on_rebound() { queue_ = sender_.reporter.bindings().receive_queue(); }

  // Reasons for which a receive must take the general path.
  enum Diversion : uint8_t { DefaultFlags = 1, Batch = 2, PassedOver = 4 };
  void divert(Diversion reason, bool holds) {
    diversions_ = static_cast<uint8_t>(holds ? diversions_ | reason : diversions_ & ~reason);
  }
  bool is_diverted() const { return diversions_ != 0; }
  bool is_diverted_whatever_the_flags() const { return (diversions_ & ~DefaultFlags) != 0; }

  // The fast path, for a receive that is not diverted. It needs a spare record, and gives a message
  // that was waiting, to be passed to deliver().
  bool has_spare_record() { return receives_.own_pool().has_spare(); }
  struct Pairing {
    PostedReceive* receive;
    Matcher::Message* message;
  };
  [[gnu::always_inline]] Pairing post_plain(bool tagged, void* buffer, size_t size, Pattern pattern,
                                            void* context) {
    PostedReceive& receive = receives_.own_pool().take();
    receive.pattern = pattern;
    receive.plain_room = size + 1;
    receive.context = context;
    receive.flags = FI_COMPLETION;
    receive.buffer.assign(buffer, size);
    return {&receive, matcher(tagged).find_or_post(receive)};
  }
  void deliver(Pairing pairing) noexcept;

  bool can_peek() const { return queue_ != nullptr; }
  // Both give a libfabric result.
  int post(const RecvArgs& args);
  // Unless it `reports_failure`, it gives -FI_ENOMSG if it has no such message.
  int peek_or_claim(const RecvArgs& args, bool reports_failure = true);
  // For a receive that is posted already, perhaps in the shared context. Gives it the messages that
  // wait here, and says whether it has left its matcher.
  bool offer(PostedReceive& posted, uint64_t kind);
  // For one that is still posted after that.
  void on_posted(const Pattern& pattern) noexcept;
  bool cancel(const void* context);
  // For closing: no receive that is posted is matched any more, and no claim holds.
  void withdraw_receives();

  // The fast path: a whole message, whose receive is posted and plain. False for all else.
  // With `OnlyUsual`, it also gives false where the matcher would need a call.
  template <bool OnlyUsual>
  [[gnu::always_inline]] bool on_plain_message(Peer& peer, Bytes packet);
  bool has_unusual_receives() const { return !tagged_.is_usual() || !untagged_.is_usual(); }
  // False if the packet is malformed.
  bool on_packet(Peer& peer, Packet& packet);
  void on_lost(Peer& peer, int error) noexcept;

  // Calls `visit` for every peer that a posted receive names, or that is throttled.
  template <class Visit>
  void for_each_referenced_peer(Visit visit);

 private:
  template <bool OnlyUsual>
  [[gnu::always_inline]] bool take_plain(Peer& peer, Bytes packet, uint32_t type_and_flags);
  Matcher& matcher(bool tagged) { return tagged ? tagged_ : untagged_; }
  Matcher& matcher_for(uint64_t flags) { return matcher((flags & FI_TAGGED) != 0); }
  // Unexpected messages are always in our own.
  Matcher& matcher_of_receives(uint64_t flags) {
    return shared_ != nullptr ? shared_->matcher_for(flags) : matcher_for(flags);
  }
  UnexpectedMsg* peek(const RecvArgs& args);
  // Only a receive whose sequence is at most `newest`.
  PostedReceive* match(const Arrival& arrival, uint64_t newest = UINT64_MAX);
  void let_go(UnexpectedMsg& message) noexcept;
  UnexpectedMsg& add_unexpected(const Arrival& arrival, bool is_rts);
  void hand_over(PostedReceive& receive, UnexpectedMsg& message) noexcept;
  void take_over_assembly(PostedReceive& receive, UnexpectedMsg& message) noexcept;
  void discard(UnexpectedMsg& message) noexcept;
  void report_peeked(const RecvArgs& args, const UnexpectedMsg& message);

  Assembly& begin_message(Peer& peer, const Packet& packet, size_t size);
  bool on_eager_first(Peer& peer, const Packet& packet, size_t size);
  bool on_eager_middle(Peer& peer, Bytes bytes);
  bool on_eager_cma(Peer& peer, Packet& packet);
  static IoVec destination_of(const Assembly& assembly);
  // It may throw.
  void stage(Peer& peer);
  void end_assembly(Peer& peer, int error) noexcept;
  void absorb(Peer& peer, Bytes bytes);
  void advance(Peer& peer, size_t size);
  bool on_rts(Peer& peer, Packet& packet);
  bool on_listed(Peer& peer, Packet& packet);

  uint8_t diversions_ = DefaultFlags;
  Matcher tagged_;
  Matcher untagged_;
  CompletionQueue* queue_;
  SharedPosted* shared_;
  Sender& sender_;
  OwedAcks& acks_;
  PostedReceives receives_;
  UnexpectedMsgs unexpected_;
  FlowControl flow_control_;
  Pool<Assembly> assemblies_;
  std::unordered_map<const Peer*, std::vector<std::byte>> staged_;
  HashIndex<UnexpectedMsg, Claimed, &UnexpectedMsg::claimed_by> claimed_;
};

template <bool OnlyUsual>
inline bool Receiver::on_plain_message(Peer& peer, Bytes packet) {
  constexpr uint32_t kTaggedOnly = static_cast<uint32_t>(PacketType::EagerOnly) | Header::kTagged
                                                                                      << 8;
  if (packet.size() < sizeof(Header) || peer.assembly != nullptr) return false;
  uint32_t type_and_flags = 0;
  std::memcpy(&type_and_flags, packet.data(), sizeof type_and_flags);
  // A copy for the commonest header, in which the questions about it fold away.
  if (OnlyUsual && type_and_flags == kTaggedOnly) [[likely]]
    return take_plain<OnlyUsual>(peer, packet, kTaggedOnly);
  return take_plain<OnlyUsual>(peer, packet, type_and_flags);
}

template <bool OnlyUsual>
inline bool Receiver::take_plain(Peer& peer, Bytes packet, uint32_t type_and_flags) {
  constexpr uint32_t kTagged = Header::kTagged << 8;
  constexpr uint32_t kHasData = Header::kHasData << 8;
  constexpr uint32_t kWantsAck = Header::kWantsAck << 8;
  if ((type_and_flags & ~(kTagged | kHasData | kWantsAck)) !=
      static_cast<uint32_t>(PacketType::EagerOnly)) {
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

  if (OnlyUsual && !chosen->is_usual()) [[unlikely]]
    return false;
  auto* receive = static_cast<PostedReceive*>(OnlyUsual ? chosen->find_usual(peer.source, tag)
                                                        : chosen->find_receive(peer.source, tag));
  if (receive == nullptr || size >= receive->plain_room) return false;
  OnlyUsual ? Matcher::remove_usual(*receive) : chosen->remove(*receive);
  if ((type_and_flags & kWantsAck) != 0) acks_.owe(peer);
  void* buffer = receive->buffer.base();
  queue_->push_from({receive->context, flags, size, buffer, data, tag},
                    [&] { return peer.index(); });
  receives_.own_pool().give_back(*receive);
  copy_bytes(buffer, payload, size);
  return true;
}

template <class Visit>
void Receiver::for_each_referenced_peer(Visit visit) {
  for (Matcher* each : {&tagged_, &untagged_}) {
    each->for_each_receive([&](const Matcher::Receive& receive) { visit(receive.pattern.source); });
  }
  flow_control_.for_each_peer(visit);
}

}  // namespace lazyverbs
