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
      held_(outbox, settings().unexpected_limit) {}

Receiver::~Receiver() {
  const auto destroy = [this](Matcher::Message& message) {
    held_.destroy(static_cast<HeldMessage&>(message));
  };
  tagged_.for_each_message(destroy);
  untagged_.for_each_message(destroy);
  for (HeldMessage& message : claimed_) destroy(message);
}

void Receiver::reserve_record(Matcher& matcher) {
  if (!receives_.pool().reserve()) throw std::bad_alloc();
  if (&matcher == &tagged_) matcher.expect(receives_.pool().capacity());
}

PostedReceive& Receiver::record_for(const Incoming& incoming) {
  reserve_record(matcher_for(incoming.flags));
  PostedReceive& receive = receives_.pool().take();
  receive.pattern = incoming.pattern;
  receive.plain_room = receives_.is_plain(incoming.flags) ? incoming.buffer.first_size() + 1 : 0;
  receive.context = incoming.context;
  receive.flags = incoming.flags & (FI_COMPLETION | FI_MULTI_RECV);
  receive.buffer = incoming.buffer;
  receive.used = receive.open_parts = 0;
  receive.retired = receive.cancelled = false;
  return receive;
}

int Receiver::post(const Incoming& incoming) {
  Matcher& chosen = matcher_for(incoming.flags);
  PostedReceive& receive = record_for(incoming);
  if ((incoming.flags & FI_MULTI_RECV) == 0) {
    if (Matcher::Message* message = chosen.find_or_post(receive)) deliver({&receive, message});
    return 0;
  }

  // A multi-receive buffer takes waiting messages until it is full, and is posted only if it is
  // not.
  List<Matcher::Receive> outside_matcher;
  while (Matcher::Message* found = chosen.find_or_post(receive)) {
    auto& message = static_cast<HeldMessage&>(*found);
    outside_matcher.push_back(receive);
    if (!receives_.pool().reserve()) {
      receives_.cancel(receive, FI_MSG);
    } else if (PostedReceive* part = receives_.claim(receive, message.arrival.size)) {
      deliver({part, &message});
    }
    if (outside_matcher.empty()) break;
    outside_matcher.pop_front();
  }
  return 0;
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
  held_.destroy(message);
  held_.resume_if_drained();
}

// Leaves the message alone if it throws.
void Receiver::discard(HeldMessage& message) {
  Peer& peer = *message.source;
  if (message.offered && message.session == peer.session) {
    outbox_.send_control(peer, Preamble({.type = PacketType::Done, .id = message.sender_id}));
  }
  if (peer.assembly != nullptr && peer.assembly->held == &message) peer.assembly->held = nullptr;
}

void Receiver::report_peeked(const Incoming& incoming, const HeldMessage& message) {
  const Label& label = message.arrival.label;
  queue_->push({incoming.context, label.flags | FI_RECV, message.arrival.size, nullptr, label.data,
                label.tag},
               message.source->index);
}

int Receiver::peek_or_claim(const Incoming& incoming) {
  const bool peeking = (incoming.flags & FI_PEEK) != 0;
  const bool discarding = (incoming.flags & FI_DISCARD) != 0;
  if (queue_ == nullptr) {
    LV_WARN(EP_DATA, "a peek reports through the receive queue; bind one with FI_RECV");
    return -FI_ENOCQ;
  }
  HeldMessage* message = nullptr;
  if (peeking) {
    message = static_cast<HeldMessage*>(tagged_.find_message(incoming.pattern));
  } else {
    for (auto next = claimed_.begin(); next != claimed_.end() && message == nullptr; ++next) {
      if ((*next).claimed_by == incoming.context) message = &*next;
    }
  }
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
    message->ListNode<Claimed>::unlink();
    hand_over(receive, *message);
    return 0;
  }
  if (discarding) discard(*message);
  report_peeked(incoming, *message);
  if (discarding) {
    peeking ? Matcher::remove(*message) : message->ListNode<Claimed>::unlink();
    held_.destroy(*message);
    held_.resume_if_drained();
  } else if ((incoming.flags & FI_CLAIM) != 0) {
    Matcher::remove(*message);
    message->claimed_by = incoming.context;
    claimed_.push_back(*message);
  }
  return 0;
}

bool Receiver::cancel(const void* context) {
  for (const uint64_t kind : {FI_TAGGED, FI_MSG}) {
    Matcher::Receive* found = matcher_for(kind).find_posted([&](Matcher::Receive& receive) {
      return static_cast<PostedReceive&>(receive).context == context;
    });
    if (found != nullptr) {
      receives_.cancel(static_cast<PostedReceive&>(*found), kind);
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
