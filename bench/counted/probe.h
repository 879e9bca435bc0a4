// A probe moves 8-byte messages along one path, with both ends in this process, while callgrind
// counts. probe.c runs the phases; each path's file defines `path`.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

#include "../common/support.h"

enum {
  WindowSize = 32,                   // Messages in a round.
  Rounds = 16,                       // Counted rounds in a phase.
  Operations = WindowSize * Rounds,  // Messages, or empty polls, in a phase.
  PollBatch = 16,                    // Completions asked for at once.
  OtherMessages = 10000,             // In the way of matching, with tags from WindowSize up.
};

// A call of the probe's own would be counted against the path.
#define ALWAYS_INLINE static inline __attribute__((always_inline))

enum SendKind { Inject, SendWithCompletion };

struct Window {
  uint64_t out[WindowSize], in[WindowSize];
};

// The region of a write. The last two are registered before the ends are connected.
enum KeyKind { ProviderKey, EarlyProviderKey, OwnKey };

enum Threading { PerDomain, PerCompletion, PerEndpoint, ThreadSafe };

struct Setup {
  // With `scalable`, the ends are contexts other than the first.
  bool delivery_complete, rma, scalable;
  enum Threading threading;
  enum KeyKind key;
};

// What a path lacks is NULL.
struct Path {
  // Connects the two ends, and returns the name of the path that it found.
  const char* (*open)(struct Window* window, struct Setup setup);
  void (*close)(void);
  // Posts the receives, sends `out` to `in`, and takes both ends' completions.
  void (*move_window)(struct Window* window, enum SendKind kind);
  // The same with FI_MORE on every send but the last.
  void (*move_batch)(struct Window* window);
  // Registers `in`, if open() has left that until the ends are connected.
  void (*register_window)(struct Window* window);
  // Writes `out` to `in` word by word, and takes the completions.
  void (*write_window)(struct Window* window);
  // Moves the words one at a time, in alternate directions: a receive, an inject, and a poll.
  void (*ping_pong)(struct Window* window);
  // Polls the sender's empty completion queue Operations times.
  void (*poll_empty)(void);
  void (*post_other_receives)(void);
  void (*send_other_messages)(void);
  // Many other peers, in another process; see crowd.h.
  void (*serve_crowd)(void);
  void (*send_to_crowd)(void);
  void (*post_for_crowd)(void);
  void (*stop_and_fill_crowd)(void);
};

extern const struct Path path;
extern useconds_t settle_microseconds;
extern bool is_local, awaits_delivery;

// Sleeping until the traffic has landed keeps waiting out of the count.
static inline void let_traffic_settle(void) { usleep(settle_microseconds); }
// For a single message, which the sleep's own instructions would weigh on: they are not counted.
void let_message_settle(void);
