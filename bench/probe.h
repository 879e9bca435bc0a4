// A probe moves 8-byte messages along one path, with both ends in this process, while callgrind
// counts. probe.c runs the phases; each path's file defines the functions declared here.
#pragma once

#include <stdint.h>
#include <unistd.h>

enum {
  WINDOW = 32,                   // Messages in a round.
  ROUNDS = 16,                   // Counted rounds in a phase.
  OPERATIONS = WINDOW * ROUNDS,  // Messages, or empty polls, in a phase.
  POLL_BATCH = 16,               // Completions asked for at once.
};

enum send_kind { INJECT, SEND_WITH_COMPLETION };

struct window {
  uint64_t out[WINDOW], in[WINDOW];
};

// Connects the two ends, and returns the name of the path that it found.
const char* path_open(struct window* window);
// Posts the receives, sends `out` to `in`, and takes both ends' completions.
void path_move_window(struct window* window, enum send_kind kind);
// Polls the sender's empty completion queue OPERATIONS times.
void path_poll_empty(void);
void path_close(void);

__attribute__((noreturn)) void probe_fail(const char* what, const char* why);

// Sleeping until the traffic has landed keeps waiting out of the count.
static inline void let_traffic_settle(void) { usleep(150 * 1000); }
