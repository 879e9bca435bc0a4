#include "rdm/unexpected_msgs.hpp"

namespace lazyverbs {
namespace {

size_t footprint_of(const UnexpectedMsg& message) {
  const bool is_apart = message.bytes != message.small.data();
  return sizeof message + Matcher::kTableBytesPerEntry + (is_apart ? message.arrival.size : 0);
}

}  // namespace

UnexpectedMsg& UnexpectedMsgs::create(const Arrival& arrival, bool is_rts) {
  if (!pool_.reserve()) throw std::bad_alloc();
  const bool fits = is_rts || arrival.size <= sizeof(UnexpectedMsg::small);
  std::byte* large = fits ? nullptr : new std::byte[arrival.size];

  UnexpectedMsg& message = pool_.take();
  message.source = arrival.source->source;
  message.tag = arrival.envelope.tag;
  message.arrival = arrival;
  message.session = arrival.source->session;
  message.is_rts = is_rts;
  message.whole = false;
  message.bytes = fits ? message.small.data() : large;
  bytes_ += footprint_of(message);
  message.arrival.source->unexpected_bytes += footprint_of(message);
  return message;
}

void UnexpectedMsgs::destroy(UnexpectedMsg& message) noexcept {
  bytes_ -= footprint_of(message);
  message.arrival.source->unexpected_bytes -= footprint_of(message);
  if (message.bytes != message.small.data()) delete[] message.bytes;
  pool_.give_back(message);
}

}  // namespace lazyverbs
