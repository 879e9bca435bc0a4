// A probe moves 8-byte messages along one path, with both ends in this process, while callgrind
// counts. probe.c runs the phases; each path's file defines the functions declared here.
#pragma once

#include <stdint.h>
#include <unistd.h>

enum {
  WindowSize = 32,                   // Messages in a round.
  Rounds = 16,                       // Counted rounds in a phase.
  Operations = WindowSize * Rounds,  // Messages, or empty polls, in a phase.
  PollBatch = 16,                    // Completions asked for at once.
};

enum SendKind { Inject, SendWithCompletion };

// The program's argument, for a path that has variants.
extern const char* probe_variant;

struct Window {
  uint64_t out[WindowSize], in[WindowSize];
};

// Connects the two ends, and returns the name of the path that it found.
const char* path_open(struct Window* window);
// Posts the receives, sends `out` to `in`, and takes both ends' completions.
void path_move_window(struct Window* window, enum SendKind kind);
// Polls the sender's empty completion queue Operations times.
void path_poll_empty(void);
void path_close(void);

__attribute__((noreturn)) void probe_fail(const char* what, const char* why);

// Sleeping until the traffic has landed keeps waiting out of the count.
static inline void let_traffic_settle(void) { usleep(150 * 1000); }
