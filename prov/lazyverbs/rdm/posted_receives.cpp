#include "rdm/posted_receives.hpp"

namespace lazyverbs {

void PostedReceives::reserve_record(Matcher& matcher) {
  if (!pool_.reserve()) throw std::bad_alloc();
  matcher.expect(pool_.capacity());
}

PostedReceive& PostedReceives::record_for(Matcher& matcher, const RecvArgs& args) {
  reserve_record(matcher);
  PostedReceive& receive = pool_.take();
  receive.pattern = args.pattern;
  receive.plain_room = is_plain(args.flags) ? args.buffer.first_size() + 1 : 0;
  receive.context = args.context;
  receive.flags =
      (args.flags & (FI_COMPLETION | FI_MULTI_RECV | FI_HMEM)) | PostedReceive::kDescribed;
  receive.desc = args.desc;
  receive.buffer = args.buffer;
  receive.used = receive.open_parts = 0;
  receive.retired = receive.cancelled = false;
  return receive;
}

PostedReceive* PostedReceives::claim(Matcher& matcher, PostedReceive& posted, size_t size) {
  if ((posted.flags & FI_MULTI_RECV) == 0) {
    matcher.remove(posted);
    return &posted;
  }
  const size_t room = posted.buffer.size() - posted.used;
  // The next buffer may hold what this one would truncate.
  if (size > room && posted.used != 0) {
    retire(matcher, posted);
    return nullptr;
  }
  PostedReceive& part = pool_.take();
  part.context = posted.context;
  part.flags = (posted.flags & ~FI_MULTI_RECV) | PostedReceive::kCarved;
  part.desc = posted.desc;
  part.buffer.assign(static_cast<std::byte*>(posted.buffer.base()) + posted.used,
                     std::min(size, room));
  part.whole = &posted;
  posted.used += part.buffer.size();
  ++posted.open_parts;
  if (room - part.buffer.size() < std::max<size_t>(min_multi_receive_, 1)) retire(matcher, posted);
  return &part;
}

void PostedReceives::retire(Matcher& matcher, PostedReceive& whole) {
  matcher.remove(whole);
  whole.retired = true;
  if (whole.open_parts == 0) release(whole);
}

// Hands a multi-receive buffer back in an entry of its own.
void PostedReceives::release(PostedReceive& whole) {
  if (CompletionQueue* queue = reporter_.receive_queue()) {
    if (whole.cancelled) {
      queue->push_error(
          {.entry = {whole.context, FI_MSG | FI_RECV | FI_MULTI_RECV, 0, nullptr, 0, 0},
           .error = -FI_ECANCELED});
    } else {
      queue->push({whole.context, FI_MULTI_RECV, 0, nullptr, 0, 0});
    }
  }
  pool_.give_back(whole);
}

void PostedReceives::cancel(Matcher& matcher, PostedReceive& posted, uint64_t kind) {
  if ((posted.flags & FI_MULTI_RECV) != 0) {
    posted.cancelled = true;
    return retire(matcher, posted);
  }
  matcher.remove(posted);
  reporter_.receive_failed(
      {.entry = {posted.context, kind | FI_RECV, 0, posted.given_base(), 0, posted.pattern.tag},
       .error = -FI_ECANCELED});
  pool_.give_back(posted);
}

void PostedReceives::finish(PostedReceive& receive, const Arrival& arrival, int error) {
  const size_t size = error == 0 ? std::min(arrival.size, receive.buffer.size()) : 0;
  CqEntry entry{receive.context,
                arrival.envelope.flags | FI_RECV | reporter_.receive_completion(receive.flags),
                size,
                receive.given_base(),
                arrival.envelope.data,
                arrival.envelope.tag};

  PostedReceive* whole = (receive.flags & PostedReceive::kCarved) != 0 ? receive.whole : nullptr;
  const bool ends_whole = whole != nullptr && --whole->open_parts == 0 && whole->retired;
  if (ends_whole && !whole->cancelled) entry.flags |= FI_MULTI_RECV | FI_COMPLETION;

  const Peer& source = *arrival.source;
  if (error != 0) {
    reporter_.receive_failed({.entry = entry, .error = error, .source = source.index()});
  } else if (size < arrival.size) {
    reporter_.receive_failed({.entry = entry,
                              .error = -FI_ETRUNC,
                              .overflow = arrival.size - size,
                              .source = source.index()});
  } else if (report_unknown_sources_ && source.index() == FI_ADDR_NOTAVAIL) {
    reporter_.receive_failed(
        {.entry = entry, .error = -FI_EADDRNOTAVAIL, .unknown_source = source.address});
  } else {
    reporter_.received(entry, source.index());
  }

  pool_.give_back(receive);
  if (ends_whole) whole->cancelled ? release(*whole) : pool_.give_back(*whole);
}

}  // namespace lazyverbs
