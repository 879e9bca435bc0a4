#include "protocol/held_messages.hpp"

#include <new>

namespace lazyverbs {
namespace {

size_t footprint_of(const HeldMessage& message) {
  const bool is_apart = message.bytes != message.small.data();
  return sizeof message + Matcher::kTableBytesPerEntry + (is_apart ? message.arrival.size : 0);
}

}  // namespace

HeldMessage& HeldMessages::create(const Arrival& arrival, bool offered) {
  if (!pool_.reserve()) throw std::bad_alloc();
  const bool fits = offered || arrival.size <= sizeof(HeldMessage::small);
  std::byte* large = fits ? nullptr : new std::byte[arrival.size];

  HeldMessage& message = pool_.take();
  message.source = arrival.source;
  message.tag = arrival.label.tag;
  message.arrival = arrival;
  message.session = arrival.source->session;
  message.offered = offered;
  message.whole = false;
  message.bytes = fits ? message.small.data() : large;
  bytes_ += footprint_of(message);
  message.source->held_bytes += footprint_of(message);
  return message;
}

void HeldMessages::destroy(HeldMessage& message) noexcept {
  bytes_ -= footprint_of(message);
  message.source->held_bytes -= footprint_of(message);
  if (message.bytes != message.small.data()) delete[] message.bytes;
  pool_.give_back(message);
}

}  // namespace lazyverbs
