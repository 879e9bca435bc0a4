#include "faults/support/sweep.hpp"

#include <cinttypes>
#include <cstdio>
#include <cstdlib>

#include "faults/support/audit.hpp"

namespace faults {
namespace {

void run_once(const Sweep& sweep, wrapper::Fault& fault, uint64_t nth, const Audit& audit) {
  const Note name(sweep.name);
  const Note point("point", nth);
  fault.points = sweep.points;
  fault.action = sweep.action;
  fault.nth = nth;
  fault.seen = 0;
  fault.has_struck = false;
  fault.where[0] = '\0';
  sweep.scenario(fault);
  wrapper::arm(nullptr);
  audit.expect_nothing_held();
}

// Takes the points after args.number. It counts those that were reached in the tally.
void sweep_the_rest(SharedState& shared) {
  const auto& sweep = *static_cast<const Sweep*>(shared.args.job);
  const Audit audit;
  run_once(sweep, shared.fault, 0, audit);
  const uint64_t count = shared.fault.seen;
  CHECK(count != 0);
  const uint64_t only = number_from("LAZYVERBS_POINT", 0);
  for (const uint64_t nth : only != 0 ? std::vector{only} : choose(count, sweep.share)) {
    if (nth <= shared.args.number) continue;
    if (is_full_run() && nth % 20 == 1) {
      std::fprintf(stderr, "%s: point %" PRIu64 " of %" PRIu64 "\n", sweep.name, nth, count);
    }
    run_once(sweep, shared.fault, nth, audit);
    shared.tally += shared.fault.has_struck ? 1 : 0;
  }
  // Timing changes the number of points, so a small share may all lie past the end of their runs.
  if (shared.tally == 0 && only == 0 && shared.args.number == 0) {
    run_once(sweep, shared.fault, 1, audit);
    shared.tally += shared.fault.has_struck ? 1 : 0;
  }
  // What a fault has spoiled for the whole process shows here.
  run_once(sweep, shared.fault, 0, audit);
  if (is_full_run()) audit.expect_no_trace();
}

const char* unit_of(const Sweep& sweep) {
  if (sweep.action == wrapper::Action::Stall) return "moments of closing";
  return sweep.points == wrapper::Points::Calls ? "failed calls" : "failed allocations";
}

// Gives a line for each point that went wrong.
std::string run_sweep(ForkServer& fork_server, const Sweep& sweep) {
  std::string failures;
  uint64_t reached = 0;
  for (uint64_t done = 0;;) {
    Child worker(fork_server, sweep_the_rest, {.job = &sweep, .number = done});
    const int status = worker.wait();
    const wrapper::Fault& fault = worker.shared().fault;
    reached += worker.shared().tally;
    if (status == 0) break;
    const std::string line = std::string(sweep.name) + ", " + unit_of(sweep) + ", point " +
                             std::to_string(fault.nth) + ": " + fault.where + ", wait status " +
                             std::to_string(status);
    // At once too, since a full sweep takes minutes.
    std::fprintf(stderr, "%s\n", line.c_str());
    failures += "\n  " + line;
    if (fault.nth == 0) break;
    done = fault.nth;
  }
  report_count(unit_of(sweep), reached);
  if (reached == 0) failures += std::string("\n  ") + sweep.name + ": no point was passed";
  return failures;
}

}  // namespace

void run_sweeps(std::span<const Sweep> sweeps) {
  ForkServer fork_server;
  std::string failures;
  const char* only = std::getenv("LAZYVERBS_SWEEP");
  bool has_run = false;
  for (const Sweep& sweep : sweeps) {
    if (only != nullptr && std::string_view(only) != sweep.name) continue;
    failures += run_sweep(fork_server, sweep);
    has_run = true;
  }
  if (!has_run) skip("LAZYVERBS_SWEEP names none of this test's sweeps");
  if (!failures.empty()) fail("these went wrong; addr2line finds them in the plugin:" + failures);
}

}  // namespace faults
