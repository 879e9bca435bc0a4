// The timed loops. Both ends run the same one, and the leader's timing counts.
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct Run {
  bool leads;
  void* out;
  void* in;
  size_t size, window, repeats;
  // The sleep between polls while a window is under way.
  unsigned rest_microseconds;
  // In a fresh ping-pong, whether each end reads the message that it got.
  bool reads;
};

struct Timing {
  double seconds;
  // The mean, where that is not the time of a repeat. In loop_beside_bulk, also the mean of each
  // transfer's worst.
  double round_trip, worst_round_trip;
};

// A repeat is a round trip.
struct Timing loop_ping_pong(const struct Run* run);
// The same, but each end first writes its message anew, and that time is left out of `round_trip`.
struct Timing loop_fresh_ping_pong(const struct Run* run);
// A repeat is one message to the leader, whose sender makes no call until it must have arrived.
struct Timing loop_from_busy_sender(const struct Run* run);
// A repeat is a window from the leader into posted receives, and a word back.
struct Timing loop_stream(const struct Run* run);
// A repeat is one message from the leader, with 8-byte round trips for as long as it is under way.
struct Timing loop_beside_bulk(const struct Run* run);
