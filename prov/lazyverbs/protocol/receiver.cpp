// The application's side of a Receiver. receiver_packets.cpp has the peers' side.
#include "protocol/receiver.hpp"

#include <new>

#include "base/log.hpp"
#include "base/settings.hpp"
#include "protocol/rendezvous_receive.hpp"

namespace lazyverbs {

Receiver::Receiver(Outbox& outbox, Acks& acks, bool report_unknown_sources)
    : queue_(outbox.reporter().receive_queue()),
      outbox_(outbox),
      acks_(acks),
      receives_(outbox.reporter(), report_unknown_sources),
      flow_control_(outbox, held_, tagged_, untagged_) {}

Receiver::~Receiver() {
  const auto destroy = [this](Matcher::Message& message) {
    held_.destroy(static_cast<HeldMessage&>(message));
  };
  tagged_.for_each_message(destroy);
  untagged_.for_each_message(destroy);
  claimed_.for_each(destroy);
}

void Receiver::reserve_record(Matcher& matcher) {
  if (!receives_.pool().reserve()) throw std::bad_alloc();
  matcher.expect(receives_.pool().capacity());
}

PostedReceive& Receiver::record_for(const Incoming& incoming) {
  reserve_record(matcher_for(incoming.flags));
  PostedReceive& receive = receives_.pool().take();
  receive.pattern = incoming.pattern;
  receive.plain_room = receives_.is_plain(incoming.flags) ? incoming.buffer.first_size() + 1 : 0;
  receive.context = incoming.context;
  receive.flags = (incoming.flags & (FI_COMPLETION | FI_MULTI_RECV)) | PostedReceive::kDescribed;
  receive.desc = incoming.desc;
  receive.buffer = incoming.buffer;
  receive.used = receive.open_parts = 0;
  receive.retired = receive.cancelled = false;
  return receive;
}

int Receiver::post(const Incoming& incoming) {
  PostedReceive& receive = record_for(incoming);
  if ((incoming.flags & FI_MULTI_RECV) != 0) {
    post_multi_receive(receive);
  } else if (Matcher::Message* message = matcher_for(incoming.flags).find_or_post(receive)) {
    deliver({&receive, message});
    return 0;
  }
  if (flow_control_.has_passed_over()) flow_control_.on_posted(incoming.pattern);
  divert(PassedOver, flow_control_.has_passed_over());
  return 0;
}

// It takes waiting messages until it is full. Its record keeps its contents even when given back.
void Receiver::post_multi_receive(PostedReceive& whole) {
  untagged_.post(whole);
  while (!whole.retired) {
    auto* message = static_cast<HeldMessage*>(untagged_.find_message(whole.pattern));
    if (message == nullptr) break;
    if (!receives_.pool().reserve()) {
      receives_.cancel(untagged_, whole, FI_MSG);
    } else if (PostedReceive* part = receives_.claim(untagged_, whole, message->arrival.size)) {
      deliver({part, message});
    }
  }
}

void Receiver::deliver(Pairing pairing) noexcept {
  Matcher::remove(*pairing.message);
  hand_over(*pairing.receive, static_cast<HeldMessage&>(*pairing.message));
}

void Receiver::hand_over(PostedReceive& receive, HeldMessage& message) noexcept {
  Peer& peer = *message.source;
  if (message.whole) {
    receive.buffer.write(0, {message.bytes, message.arrival.size});
    receives_.finish(receive, message.arrival);
  } else if (message.session != peer.session) {
    receives_.finish(receive, message.arrival, -FI_ECONNRESET);
  } else if (message.offered) {
    RendezvousReceive::begin(outbox_, receives_, receive, message.arrival, message.sender_id,
                             message.first_grant);
  } else {
    receive.buffer.write(0, {message.bytes, peer.assembly->arrived});
    peer.assembly->held = nullptr;
    peer.assembly->receive = &receive;
  }
  let_go(message);
}

void Receiver::let_go(HeldMessage& message) noexcept {
  Peer& peer = *message.source;
  held_.destroy(message);
  flow_control_.resume_if_drained(peer);
}

void Receiver::discard(HeldMessage& message) noexcept {
  Peer& peer = *message.source;
  try {
    if (message.offered && message.session == peer.session) {
      outbox_.send_control(peer, Preamble({.type = PacketType::Done, .id = message.sender_id}));
    }
  } catch (const std::bad_alloc&) {
    outbox_.abort_for_memory(peer);
  }
  if (peer.assembly != nullptr && peer.assembly->held == &message) peer.assembly->held = nullptr;
}

void Receiver::report_peeked(const Incoming& incoming, const HeldMessage& message) {
  const Label& label = message.arrival.label;
  queue_->push({incoming.context, label.flags | FI_RECV, message.arrival.size, nullptr, label.data,
                label.tag},
               message.source->index);
}

// For a message that its sender withholds, this makes a record that is not in the matcher.
HeldMessage* Receiver::peek(const Incoming& incoming) {
  if (Matcher::Message* held = tagged_.find_message(incoming.pattern))
    return static_cast<HeldMessage*>(held);
  const std::optional<Listed> listed = flow_control_.peek(incoming.pattern);
  // A posted receive may get it in the next listing.
  if (!listed || tagged_.find_receive(listed->arrival.source, listed->arrival.label.tag) != nullptr)
    return nullptr;
  HeldMessage& message = held_.create(listed->arrival, true);
  message.sender_id = listed->sender_id;
  message.first_grant = {};
  if ((incoming.flags & (FI_CLAIM | FI_DISCARD)) != 0) flow_control_.on_claimed(*listed);
  return &message;
}

int Receiver::peek_or_claim(const Incoming& incoming) {
  const bool peeking = (incoming.flags & FI_PEEK) != 0;
  const bool discarding = (incoming.flags & FI_DISCARD) != 0;
  if (queue_ == nullptr) {
    LV_WARN(EP_DATA, "a peek reports through the receive queue; bind one with FI_RECV");
    return -FI_ENOCQ;
  }
  HeldMessage* message = peeking ? peek(incoming) : claimed_.find(incoming.context);
  if (message == nullptr && peeking) {
    queue_->push_error(
        {.entry = {incoming.context, FI_TAGGED | FI_RECV, 0, nullptr, 0, incoming.pattern.tag},
         .error = -FI_ENOMSG});
    return 0;
  }
  if (message == nullptr) {
    LV_WARN(EP_DATA, "no message was claimed with this context; pass the one from the peek");
    return -FI_EINVAL;
  }

  if (!peeking && !discarding) {
    PostedReceive& receive = record_for(incoming);
    claimed_.erase(*message);
    hand_over(receive, *message);
    return 0;
  }
  if (discarding) discard(*message);
  report_peeked(incoming, *message);
  if (discarding || (incoming.flags & FI_CLAIM) != 0) Matcher::remove(*message);
  if (!discarding && (incoming.flags & FI_CLAIM) != 0) {
    message->claimed_by = incoming.context;
    claimed_.insert(*message);
  } else if (!Matcher::is_held(*message)) {
    claimed_.erase(*message);
    let_go(*message);
  }
  return 0;
}

bool Receiver::cancel(const void* context) {
  for (const uint64_t kind : {FI_TAGGED, FI_MSG}) {
    if (Matcher::Receive* found = matcher_for(kind).find_posted(context)) {
      receives_.cancel(matcher_for(kind), static_cast<PostedReceive&>(*found), kind);
      return true;
    }
  }
  return false;
}

void Receiver::withdraw_receives() {
  tagged_.forget_receives();
  untagged_.forget_receives();
}

}  // namespace lazyverbs
