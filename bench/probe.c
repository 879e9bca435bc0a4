// Runs the phases of a probe. Each ends in a callgrind dump labelled "PHASE COUNT".
#include "probe.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <valgrind/callgrind.h>

enum { WarmUpRounds = 4, DeadlineSeconds = 900 };

const char* probe_variant = "";
static struct Window window;

void probe_fail(const char* what, const char* why) {
  fprintf(stderr, "%s: %s\n", what, why);
  exit(EXIT_FAILURE);
}

static void run_round(enum SendKind kind, bool counted) {
  static uint64_t serial;
  for (int i = 0; i < WindowSize; i++) window.out[i] = ++serial;
  if (counted) CALLGRIND_TOGGLE_COLLECT;
  path_move_window(&window, kind);
  if (counted) CALLGRIND_TOGGLE_COLLECT;
  if (memcmp(window.in, window.out, sizeof window.in) != 0) {
    probe_fail("the messages", "they arrived changed");
  }
}

static void end_phase(const char* name) {
  char label[64];
  snprintf(label, sizeof label, "%s %d", name, Operations);
  CALLGRIND_DUMP_STATS_AT(label);
}

int main(int argc, char** argv) {
  if (argc > 1) probe_variant = argv[1];
  // Ends a probe that lost a message, at no cost to the loops being counted.
  alarm(DeadlineSeconds);
  puts(path_open(&window));
  for (int i = 0; i < WarmUpRounds; i++) run_round(i % 2 ? Inject : SendWithCompletion, false);

  for (int i = 0; i < Rounds; i++) run_round(Inject, true);
  end_phase("inject");

  for (int i = 0; i < Rounds; i++) run_round(SendWithCompletion, true);
  end_phase("send");

  CALLGRIND_TOGGLE_COLLECT;
  path_poll_empty();
  CALLGRIND_TOGGLE_COLLECT;
  end_phase("empty_poll");

  path_close();
  return EXIT_SUCCESS;
}
