// Runs the phases of a probe. Each ends in a callgrind dump labelled "PHASE OPERATIONS".
#include "probe.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <valgrind/callgrind.h>

enum { WARM_UP_ROUNDS = 4, DEADLINE_SECONDS = 900 };

static struct window window;

void probe_fail(const char* what, const char* why) {
  fprintf(stderr, "%s: %s\n", what, why);
  exit(EXIT_FAILURE);
}

static void run_round(enum send_kind kind, bool counted) {
  static uint64_t serial;
  for (int i = 0; i < WINDOW; i++) window.out[i] = ++serial;
  if (counted) CALLGRIND_TOGGLE_COLLECT;
  path_move_window(&window, kind);
  if (counted) CALLGRIND_TOGGLE_COLLECT;
  if (memcmp(window.in, window.out, sizeof window.in) != 0) {
    probe_fail("the messages", "they arrived changed");
  }
}

static void end_phase(const char* name) {
  char label[64];
  snprintf(label, sizeof label, "%s %d", name, OPERATIONS);
  CALLGRIND_DUMP_STATS_AT(label);
}

int main(void) {
  // Ends a probe that lost a message, at no cost to the loops being counted.
  alarm(DEADLINE_SECONDS);
  puts(path_open(&window));
  for (int i = 0; i < WARM_UP_ROUNDS; i++) run_round(i % 2 ? INJECT : SEND_WITH_COMPLETION, false);

  for (int i = 0; i < ROUNDS; i++) run_round(INJECT, true);
  end_phase("inject");

  for (int i = 0; i < ROUNDS; i++) run_round(SEND_WITH_COMPLETION, true);
  end_phase("send");

  CALLGRIND_TOGGLE_COLLECT;
  path_poll_empty();
  CALLGRIND_TOGGLE_COLLECT;
  end_phase("empty_poll");

  path_close();
  return EXIT_SUCCESS;
}
