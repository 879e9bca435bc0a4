// The application's side of a Receiver. receiver_packets.cpp has the peers' side.
#include "rdm/receiver.hpp"

#include "rdm/rendezvous.hpp"
#include "verbs/device_copier.hpp"

namespace lazyverbs {

Receiver::Receiver(Sender& sender, OwedAcks& acks, bool report_unknown_sources,
                   SharedPosted* shared)
    : queue_(sender.reporter.bindings().receive_queue()),
      shared_(shared),
      sender_(sender),
      acks_(acks),
      receives_(sender.reporter.bindings(), report_unknown_sources, shared),
      flow_control_(sender, unexpected_, matcher_of_receives(FI_TAGGED),
                    matcher_of_receives(FI_MSG)) {}

Receiver::~Receiver() {
  const auto destroy = [this](Matcher::Message& message) {
    unexpected_.destroy(static_cast<UnexpectedMsg&>(message));
  };
  tagged_.for_each_message(destroy);
  untagged_.for_each_message(destroy);
  claimed_.for_each(destroy);
}

int Receiver::post(const RecvArgs& args) {
  Matcher& chosen = matcher_for(args.flags);
  PostedReceive& receive = receives_.record_for(chosen, args);
  if ((args.flags & FI_MULTI_RECV) != 0) {
    chosen.post(receive);
    offer(receive, FI_MSG);
  } else if (Matcher::Message* message = chosen.find_or_post(receive)) {
    deliver({&receive, message});
    return 0;
  }
  on_posted(args.pattern);
  return 0;
}

void Receiver::on_posted(const Pattern& pattern) noexcept {
  if (flow_control_.has_passed_over()) flow_control_.on_posted(pattern);
  divert(PassedOver, flow_control_.has_passed_over());
}

// A record keeps its contents even when it is given back.
bool Receiver::offer(PostedReceive& posted, uint64_t kind) {
  Matcher& posted_in = matcher_of_receives(kind);
  const bool takes_many = (posted.flags & FI_MULTI_RECV) != 0;
  while (auto* message =
             static_cast<UnexpectedMsg*>(matcher_for(kind).find_message(posted.pattern))) {
    if (takes_many && !receives_.pool().reserve()) {
      receives_.cancel(posted_in, posted, kind);
    } else if (PostedReceive* part = receives_.claim(posted_in, posted, message->arrival.size)) {
      deliver({part, message});
    }
    if (!takes_many || posted.retired) return true;
  }
  return false;
}

void Receiver::deliver(Pairing pairing) noexcept {
  Matcher::remove(*pairing.message);
  hand_over(*pairing.receive, static_cast<UnexpectedMsg&>(*pairing.message));
}

void Receiver::hand_over(PostedReceive& receive, UnexpectedMsg& message) noexcept {
  Peer& peer = *message.arrival.source;
  if (message.whole) {
    receives_.finish(receive, message.arrival,
                     write_parts(receive.buffer, 0, {message.bytes, message.arrival.size}));
  } else if (message.session != peer.session) {
    receives_.finish(receive, message.arrival, -FI_ECONNRESET);
  } else if (message.is_rts) {
    begin_rendezvous_receive(sender_, receives_, receive, message.arrival, message.sender_id,
                             message.first_frag);
  } else {
    take_over_assembly(receive, message);
  }
  let_go(message);
}

void Receiver::take_over_assembly(PostedReceive& receive, UnexpectedMsg& message) noexcept {
  Peer& peer = *message.arrival.source;
  Assembly& assembly = *peer.assembly;
  assembly.unexpected = nullptr;
  if (receive.has_device_part() && without_exceptions([&] { return stage(peer), 0; }) != 0)
    return receives_.finish(receive, message.arrival, -FI_ENOMEM);

  assembly.receive = &receive;
  destination_of(assembly).write(0, {message.bytes, assembly.arrived});
}

void Receiver::let_go(UnexpectedMsg& message) noexcept {
  Peer& peer = *message.arrival.source;
  unexpected_.destroy(message);
  flow_control_.resume_if_drained(peer);
}

void Receiver::discard(UnexpectedMsg& message) noexcept {
  Peer& peer = *message.arrival.source;
  if (message.is_rts && message.session == peer.session)
    sender_.send_control_or_abort(peer, {.type = PacketType::Ats, .id = message.sender_id});
  if (peer.assembly != nullptr && peer.assembly->unexpected == &message)
    peer.assembly->unexpected = nullptr;
}

void Receiver::report_peeked(const RecvArgs& args, const UnexpectedMsg& message) {
  const Envelope& envelope = message.arrival.envelope;
  queue_->push({args.context, envelope.flags | FI_RECV, message.arrival.size, nullptr,
                envelope.data, envelope.tag},
               message.source->index());
}

// For a message that its sender withholds, this makes a record that is not in the matcher.
UnexpectedMsg* Receiver::peek(const RecvArgs& args) {
  if (Matcher::Message* unexpected = tagged_.find_message(args.pattern))
    return static_cast<UnexpectedMsg*>(unexpected);
  const std::optional<Listed> listed = flow_control_.peek(args.pattern);
  // A posted receive may get it in the next listing.
  if (!listed || matcher_of_receives(FI_TAGGED).find_receive(
                     listed->arrival.source->source, listed->arrival.envelope.tag) != nullptr)
    return nullptr;
  UnexpectedMsg& message = unexpected_.create(listed->arrival, true);
  message.sender_id = listed->sender_id;
  message.first_frag = {};
  if ((args.flags & (FI_CLAIM | FI_DISCARD)) != 0) flow_control_.on_claimed(*listed);
  return &message;
}

int Receiver::peek_or_claim(const RecvArgs& args, bool reports_failure) {
  const bool peeking = (args.flags & FI_PEEK) != 0;
  const bool discarding = (args.flags & FI_DISCARD) != 0;
  if (queue_ == nullptr) {
    LV_WARN(EP_DATA, "a peek reports through the receive queue; bind one with FI_RECV");
    return -FI_ENOCQ;
  }
  UnexpectedMsg* message = peeking ? peek(args) : claimed_.find(args.context);
  if (message == nullptr && !reports_failure) return -FI_ENOMSG;
  if (message == nullptr && peeking) {
    queue_->push_error(
        {.entry = {args.context, FI_TAGGED | FI_RECV, 0, nullptr, 0, args.pattern.tag},
         .error = -FI_ENOMSG});
    return 0;
  }
  if (message == nullptr) {
    LV_WARN(EP_DATA, "no message was claimed with this context; pass the one from the peek");
    return -FI_EINVAL;
  }

  if (!peeking && !discarding) {
    PostedReceive& receive = receives_.record_for(tagged_, args);
    claimed_.erase(*message);
    hand_over(receive, *message);
    return 0;
  }
  if (discarding) discard(*message);
  report_peeked(args, *message);
  if (discarding || (args.flags & FI_CLAIM) != 0) Matcher::remove(*message);
  if (!discarding && (args.flags & FI_CLAIM) != 0) {
    message->claimed_by = args.context;
    claimed_.insert(*message);
  } else if (!Matcher::is_unexpected(*message)) {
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
  shared_ = nullptr;
  tagged_.forget_receives();
  untagged_.forget_receives();
  claimed_.take_each([this](UnexpectedMsg& message) {
    discard(message);
    let_go(message);
  });
}

}  // namespace lazyverbs
