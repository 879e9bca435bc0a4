// One end of the timed benchmark: reads the tests to run, sizes each run, and reports.
#include <getopt.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "channel.h"
#include "distance.h"
#include "link.h"
#include "loops.h"
#include "payload.h"
#include "steps.h"

enum { MaxSize = 1 << 30, MaxTests = 256 };

static const char usage[] =
    "[--listen] [--one-machine] [--host HOST] [--port PORT] [--milliseconds N] [--window-bytes N] "
    "[--rest-microseconds N] "
    "{latency|rate|bandwidth|loaded|fresh|used|busy}=SIZE[,SIZE...]...\n"
    "Give both ends the same tests. bench/timed/run-timed starts them, and its --help explains.";

enum Kind { Latency, Rate, Bandwidth, Loaded, Fresh, Used, Busy, Kinds };
static const char* const kind_names[Kinds] = {"latency", "rate", "bandwidth", "loaded",
                                              "fresh",   "used", "busy"};

static struct Test {
  enum Kind kind;
  size_t size;
} tests[MaxTests];
static size_t test_count, largest_size, window_bytes = 64 << 20;
static const char *host = "127.0.0.1", *port = "18600";
static bool leads = true, is_one_machine;
static unsigned rest_microseconds;
static double seconds_per_test = 0.1;
static uint8_t *out, *in;

static void add_tests(char* argument) {
  const char* name = strsep(&argument, "=");
  enum Kind kind = Latency;
  while (kind < Kinds && strcmp(name, kind_names[kind]) != 0) kind++;
  if (kind == Kinds || !argument) fail("usage", usage);
  while (argument) {
    if (test_count == MaxTests) fail(name, "too many tests");
    const size_t size = parse_count(strsep(&argument, ","), 1, MaxSize);
    tests[test_count++] = (struct Test){kind, size};
    if (size > largest_size) largest_size = size;
  }
}

static void parse_arguments(int argc, char** argv) {
  static const struct option options[] = {{"listen", no_argument, NULL, 'l'},
                                          {"one-machine", no_argument, NULL, 'o'},
                                          {"host", required_argument, NULL, 'h'},
                                          {"port", required_argument, NULL, 'p'},
                                          {"milliseconds", required_argument, NULL, 'm'},
                                          {"window-bytes", required_argument, NULL, 'w'},
                                          {"rest-microseconds", required_argument, NULL, 'r'},
                                          {0}};
  for (int option = 0; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
    switch (option) {
      case 'l':
        leads = false;
        break;
      case 'o':
        is_one_machine = true;
        break;
      case 'h':
        host = optarg;
        break;
      case 'p':
        port = optarg;
        break;
      case 'm':
        seconds_per_test = 1e-3 * (double)parse_count(optarg, 1, 600000);
        break;
      case 'w':
        window_bytes = parse_count(optarg, 1, MaxSize);
        break;
      case 'r':
        rest_microseconds = (unsigned)parse_count(optarg, 0, 999999);
        break;
      default:
        fail("usage", usage);
    }
  }
  for (int i = optind; i < argc; i++) add_tests(argv[i]);
  if (test_count == 0) fail("usage", usage);
}

// A barrier that hands both ends the leader's number. The peer may need our progress to get here.
static size_t agree(size_t ours) {
  size_t theirs = 0;
  channel_trade(&ours, &theirs, sizeof ours, link_progress);
  return leads ? ours : theirs;
}

static struct Timing run_loop(enum Kind kind, const struct Run* run) {
  if (kind == Latency) return loop_ping_pong(run);
  if (kind == Fresh || kind == Used) return loop_fresh_ping_pong(run);
  if (kind == Busy) return loop_from_busy_sender(run);
  return kind == Loaded ? loop_beside_bulk(run) : loop_stream(run);
}

// Warms up with ever longer runs, and returns the repeats that fill the time of a test.
static size_t calibrate(enum Kind kind, struct Run run) {
  run.repeats = 1;
  run_loop(kind, &run);  // Pays for connecting and registering.
  for (;; run.repeats *= 2) {
    const double seconds = run_loop(kind, &run).seconds;
    const bool is_enough = seconds >= seconds_per_test / 8;
    const size_t repeats =
        agree(is_enough ? 1 + (size_t)((double)run.repeats * seconds_per_test / seconds) : 0);
    if (repeats) return repeats;
  }
}

static void report_timing(enum Kind kind, const struct Run* run, struct Timing timing) {
  const double per_second = (double)(run->repeats * run->window) / timing.seconds;
  if (kind == Latency)
    report("latency_us", run->size, 0.5e6 * timing.seconds / (double)run->repeats);
  if (kind == Rate) report("messages_per_s", run->size, per_second);
  if (kind == Bandwidth) report("bandwidth_MBps", run->size, 1e-6 * per_second * (double)run->size);
  if (kind == Fresh) report("fresh_latency_us", run->size, 0.5e6 * timing.round_trip);
  if (kind == Used) report("used_latency_us", run->size, 0.5e6 * timing.round_trip);
  if (kind == Busy) report("busy_latency_us", run->size, 1e6 * timing.round_trip);
  if (kind != Loaded) return;
  report("loaded_latency_us", run->size, 0.5e6 * timing.round_trip);
  report("loaded_worst_latency_us", run->size, 0.5e6 * timing.worst_round_trip);
}

static void run_test(struct Test test, unsigned seed) {
  struct Run run = {
      .leads = leads, .out = out, .in = in, .size = test.size, .reads = test.kind == Used};
  if (test.kind == Bandwidth) run.rest_microseconds = rest_microseconds;
  run.window = window_bytes / test.size;
  if (run.window < 2) run.window = 2;
  if (run.window > MaxWindow) run.window = MaxWindow;
  run.repeats = calibrate(test.kind, run);

  // New contents, so that only the timed run can pass the check.
  payload_fill(out, test.size, seed + leads);
  struct Timing timing;
  const bool counts_steps = leads && test.kind == Latency && !is_one_machine;
  const struct Steps before = counts_steps ? steps_now() : (struct Steps){0};
  do {
    agree(0);
    distance_begin_run();
    timing = run_loop(test.kind, &run);
    agree(0);
  } while (!distance_end_run(test.size));
  if (counts_steps) steps_report(before, test.size, run.repeats);
  const bool goes_both_ways = test.kind == Latency || test.kind == Fresh || test.kind == Used;
  if (goes_both_ways || leads == (test.kind == Busy)) payload_check(in, test.size, seed + !leads);
  agree(0);
  if (leads) report_timing(test.kind, &run, timing);
}

static void yield(void) { sched_yield(); }

int main(int argc, char** argv) {
  static char name[LinkNameSize], peer[LinkNameSize];
  parse_arguments(argc, argv);
  out = allocate(largest_size);
  in = allocate(largest_size);

  // The channel comes first, so that an end which cannot open its link takes the other with it.
  (leads ? channel_connect : channel_listen)(host, port);
  link_open(name);
  channel_trade(name, peer, LinkNameSize, yield);
  link_connect(peer);
  agree(0);
  if (is_one_machine) distance_open(leads, agree);
  if (leads) link_report_version();
  for (unsigned i = 0; i < test_count; i++) run_test(tests[i], 2 * i + 1);
  // An end that still polled might take the closing of the other for a failure.
  channel_trade(name, peer, 1, yield);
  link_close();
  return EXIT_SUCCESS;
}
