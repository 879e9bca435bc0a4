// Runs the phases of a probe. Each ends in a callgrind dump labelled "PHASE COUNT".
//
// usage: PROBE [WORD...]   local and delivery set the path up; other words add phases, as in main
#include "probe.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <valgrind/callgrind.h>

enum { WarmUpRounds = 4, PingPongRounds = 4, DeadlineSeconds = 1800 };

// Enough for a window under emulation.
useconds_t settle_microseconds = 60 * 1000;
bool is_local, awaits_delivery;

static struct Window window;
static char** words;
static bool is_counting;

void let_message_settle(void) {
  if (is_counting) CALLGRIND_TOGGLE_COLLECT;
  usleep(settle_microseconds / 6);
  if (is_counting) CALLGRIND_TOGGLE_COLLECT;
}

static bool has_word(const char* wanted) {
  for (char** word = words; *word; word++) {
    if (strcmp(*word, wanted) == 0) return true;
  }
  return false;
}

static bool wants(const char* word, bool is_possible) {
  if (has_word(word) && !is_possible) fail(word, "this path has no such phase");
  return has_word(word);
}

static void inject_window(struct Window* moved) { path.move_window(moved, Inject); }
static void send_window(struct Window* moved) { path.move_window(moved, SendWithCompletion); }

static void run_round(void (*move)(struct Window*), bool counted) {
  static uint64_t serial;
  for (int i = 0; i < WindowSize; i++) window.out[i] = ++serial;
  is_counting = counted;
  if (counted) CALLGRIND_TOGGLE_COLLECT;
  move(&window);
  if (counted) CALLGRIND_TOGGLE_COLLECT;
  if (memcmp(window.in, window.out, sizeof window.in) != 0) {
    fail("the messages", "they arrived changed");
  }
}

static void end_phase(const char* name, int operations) {
  char label[64];
  snprintf(label, sizeof label, "%s %d", name, operations);
  CALLGRIND_DUMP_STATS_AT(label);
}

static void count_rounds(const char* name, void (*move)(struct Window*), int rounds) {
  run_round(move, false);
  for (int i = 0; i < rounds; i++) run_round(move, true);
  end_phase(name, rounds * WindowSize);
}

static void count_empty_polls(const char* name) {
  CALLGRIND_TOGGLE_COLLECT;
  path.poll_empty();
  CALLGRIND_TOGGLE_COLLECT;
  end_phase(name, Operations);
}

static const char* open_warm(struct Setup setup) {
  setup.delivery_complete = awaits_delivery;
  const char* name = path.open(&window, setup);
  for (int i = 0; i < WarmUpRounds; i++) run_round(i % 2 ? inject_window : send_window, false);
  return name;
}

static void count_writes(const char* name, enum KeyKind key) {
  open_warm((struct Setup){.rma = true, .key = key});
  if (key == ProviderKey && path.register_window) path.register_window(&window);
  count_rounds(name, path.write_window, Rounds);
  path.close();
}

// lazyverbs leaves an endpoint to a thread that has made 1,024 calls on it in a row.
static void* keep_ends_to_this_thread(void* unused) {
  const useconds_t usual = settle_microseconds;
  settle_microseconds /= 8;
  for (int calls = 0; calls <= 1024; calls += WindowSize) run_round(inject_window, false);
  settle_microseconds = usual;
  return unused;
}

static void count_basics(const char* prefix) {
  char name[32];
  snprintf(name, sizeof name, "%s_inject", prefix);
  count_rounds(name, inject_window, Rounds);
  snprintf(name, sizeof name, "%s_send", prefix);
  count_rounds(name, send_window, Rounds);
  snprintf(name, sizeof name, "%s_poll", prefix);
  count_empty_polls(name);
  path.close();
}

static void count_thread_safe(void) {
  open_warm((struct Setup){.threading = ThreadSafe});
  keep_ends_to_this_thread(NULL);
  count_basics("safe");
}

static void count_threading_models(void) {
  open_warm((struct Setup){.threading = PerCompletion});
  count_basics("completion");
  open_warm((struct Setup){.threading = PerEndpoint});
  count_basics("endpoint");
  open_warm((struct Setup){.scalable = true});
  count_basics("context");

  pthread_t other;
  open_warm((struct Setup){.threading = ThreadSafe});
  if (pthread_create(&other, NULL, keep_ends_to_this_thread, NULL) || pthread_join(other, NULL))
    fail("a thread", "it does not start");
  count_basics("shared");
}

// On fresh endpoints, so that each kind of clutter is counted alone.
static void count_past(const char* name, void (*add_clutter)(void)) {
  open_warm((struct Setup){0});
  add_clutter();
  count_rounds(name, inject_window, Rounds);
  path.close();
}

// Each kind of clutter stays for the next.
static void count_beside_crowd(void) {
  open_warm((struct Setup){0});
  path.send_to_crowd();
  count_rounds("many_peers", inject_window, Rounds);
  path.post_for_crowd();
  count_rounds("directed", inject_window, Rounds);
  if (is_local) {
    path.stop_and_fill_crowd();
    count_rounds("full_peers", inject_window, Rounds);
  }
  path.close();
}

int main(int argc, char** argv) {
  words = argv + (argc > 0);
  if (wants("serve_crowd", path.serve_crowd)) path.serve_crowd();
  is_local = has_word("local");
  awaits_delivery = has_word("delivery");
  if (is_local) settle_microseconds = 1000;
  // Ends a probe that lost a message, at no cost to the loops being counted.
  alarm(DeadlineSeconds);

  puts(open_warm((struct Setup){0}));
  count_rounds("inject", inject_window, Rounds);
  count_rounds("send", send_window, Rounds);
  count_empty_polls("empty_poll");
  if (wants("ping_pong", path.ping_pong)) count_rounds("ping_pong", path.ping_pong, PingPongRounds);
  if (wants("more", path.move_batch)) count_rounds("more", path.move_batch, Rounds);
  path.close();

  if (wants("write", path.write_window)) count_writes("write", ProviderKey);
  if (wants("keys", path.register_window)) {
    count_writes("early_key", EarlyProviderKey);
    count_writes("own_key", OwnKey);
  }
  if (has_word("thread_safe")) count_thread_safe();
  if (wants("models", path.serve_crowd)) count_threading_models();
  if (wants("matching", path.post_other_receives)) {
    count_past("posted", path.post_other_receives);
    count_past("unexpected", path.send_other_messages);
  }
  if (wants("crowd", path.serve_crowd)) count_beside_crowd();
  return EXIT_SUCCESS;
}
