// The timed loops. Both ends run the same one, and the leader's timing counts.
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct Run {
  bool leads;
  const void* out;
  void* in;
  size_t size, window, repeats;
  // The sleep between polls while a window is under way.
  unsigned rest_microseconds;
};

struct Timing {
  double seconds;
  // Of the small messages in loop_beside_bulk: the mean, and the mean of each transfer's worst.
  double round_trip, worst_round_trip;
};

// A repeat is a round trip.
struct Timing loop_ping_pong(const struct Run* run);
// A repeat is a window from the leader into posted receives, and a word back.
struct Timing loop_stream(const struct Run* run);
// A repeat is one message from the leader, with 8-byte round trips for as long as it is under way.
struct Timing loop_beside_bulk(const struct Run* run);
