#include "loops.h"

#include <stdint.h>
#include <unistd.h>

#include "../common/support.h"
#include "link.h"

static inline bool is_pending(enum Lane lane) {
  return link_pending[lane].sends || link_pending[lane].receives;
}

static inline void finish_resting(enum Lane lane, unsigned microseconds) {
  while (is_pending(lane)) {
    link_progress();
    if (microseconds && is_pending(lane)) usleep(microseconds);
  }
}

static inline void finish(enum Lane lane) { finish_resting(lane, 0); }

static void send_signal(uint64_t word) {
  link_send(SignalLane, &word, sizeof word);
  finish(SignalLane);
}

static inline uint64_t await_signal_resting(unsigned microseconds) {
  uint64_t word = 0;
  link_receive(SignalLane, &word, sizeof word);
  finish_resting(SignalLane, microseconds);
  return word;
}

static uint64_t await_signal(void) { return await_signal_resting(0); }

// Each end posts its next receive right after it sends, while the message is in flight.
struct Timing loop_ping_pong(const struct Run* run) {
  if (run->leads) {
    await_signal();
  } else {
    link_receive(DataLane, run->in, run->size);
    send_signal(0);
    finish(DataLane);
  }
  const double start = seconds_now();
  for (size_t left = run->repeats; left > 0; left--) {
    link_send(DataLane, run->out, run->size);
    if (run->leads || left > 1) link_receive(DataLane, run->in, run->size);
    finish(DataLane);
  }
  return (struct Timing){.seconds = seconds_now() - start};
}

// Loads a word of each cache line, and perhaps stores it again.
static void touch(void* bytes, size_t size, bool writes) {
  volatile uint64_t* words = bytes;
  for (size_t i = 0; i < size / sizeof *words; i += 64 / sizeof *words) {
    const uint64_t word = words[i];
    if (writes) words[i] = word;
  }
}

struct Timing loop_fresh_ping_pong(const struct Run* run) {
  double writing = 0;
  run->leads ? (void)await_signal() : send_signal(0);
  const double start = seconds_now();
  for (size_t turn = !run->leads; turn < 2 * run->repeats + !run->leads; turn++) {
    const bool sends = turn % 2 == 0;
    if (sends) {
      writing -= seconds_now();
      touch(run->out, run->size, true);
      writing += seconds_now();
      link_send(DataLane, run->out, run->size);
    } else {
      link_receive(DataLane, run->in, run->size);
    }
    finish(DataLane);
    if (!sends && run->reads) touch(run->in, run->size, false);
  }
  const double seconds = seconds_now() - start;
  return (struct Timing){.seconds = seconds,
                         .round_trip = (seconds - 2 * writing) / (double)run->repeats};
}

// Slower than any copy between two processes.
static const double busy_seconds_per_byte = 0.5e-9;

struct Timing loop_from_busy_sender(const struct Run* run) {
  struct Timing timing = {.seconds = -seconds_now()};
  for (size_t repeat = 0; repeat < run->repeats; repeat++) {
    if (run->leads) {
      await_signal();
      link_receive(DataLane, run->in, run->size);
      const double start = seconds_now();
      send_signal(0);
      finish(DataLane);
      timing.round_trip += (seconds_now() - start) / (double)run->repeats;
    } else {
      send_signal(0);
      await_signal();
      link_send(DataLane, run->out, run->size);
      const double end = seconds_now() + busy_seconds_per_byte * (double)run->size;
      while (seconds_now() < end) continue;
      finish(DataLane);
    }
  }
  timing.seconds += seconds_now();
  return timing;
}

static void receive_stream(const struct Run* run) {
  for (size_t repeat = 0; repeat < run->repeats; repeat++) {
    for (size_t i = 0; i < run->window; i++) link_receive(DataLane, run->in, run->size);
    send_signal(0);
    finish_resting(DataLane, run->rest_microseconds);
  }
  send_signal(0);
}

struct Timing loop_stream(const struct Run* run) {
  if (!run->leads) {
    receive_stream(run);
    return (struct Timing){0};
  }
  await_signal();
  const double start = seconds_now();
  for (size_t repeat = 0; repeat < run->repeats; repeat++) {
    for (size_t i = 0; i < run->window; i++) link_send(DataLane, run->out, run->size);
    finish_resting(DataLane, run->rest_microseconds);
    // Injected messages are complete at once, and are still under way here.
    await_signal_resting(run->rest_microseconds);
  }
  return (struct Timing){.seconds = seconds_now() - start};
}

// Each answer says whether the bulk message is still on its way.
static void answer_beside_bulk(const struct Run* run) {
  for (size_t repeat = 0; repeat < run->repeats; repeat++) {
    link_receive(DataLane, run->in, run->size);
    send_signal(0);
    for (bool is_under_way = true; is_under_way;) {
      await_signal();
      is_under_way = link_pending[DataLane].receives > 0;
      send_signal(is_under_way);
    }
  }
}

struct Timing loop_beside_bulk(const struct Run* run) {
  struct Timing timing = {0};
  if (!run->leads) {
    answer_beside_bulk(run);
    return timing;
  }
  double trips = 0;
  const double start = seconds_now();
  for (size_t repeat = 0; repeat < run->repeats; repeat++) {
    double worst = 0;
    await_signal();
    link_send(DataLane, run->out, run->size);
    for (bool is_under_way = true; is_under_way; trips++) {
      const double sent = seconds_now();
      send_signal(0);
      is_under_way = await_signal();
      const double trip = seconds_now() - sent;
      timing.round_trip += trip;
      if (trip > worst) worst = trip;
    }
    timing.worst_round_trip += worst / (double)run->repeats;
    finish(DataLane);
  }
  timing.round_trip /= trips;
  timing.seconds = seconds_now() - start;
  return timing;
}
