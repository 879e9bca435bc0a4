#include "faults/wrapper/overload.hpp"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <random>
#include <set>

#include "faults/wrapper/control.hpp"
#include "faults/wrapper/interpose.hpp"

namespace wrapper {
namespace {

constinit std::atomic<unsigned> one_step_in = 0;
constinit std::atomic<bool> fails_first_rtr = false;
constinit std::atomic<uint64_t> timed_out = 0;
constinit std::atomic<int> longest_backlog = INT_MAX;

bool note_timeout(bool happens) {
  if (!happens) return false;
  ++timed_out;
  errno = ETIMEDOUT;
  return true;
}

}  // namespace

void time_out_one_step_in(unsigned count) { one_step_in = count; }
void time_out_each_first_rtr() { fails_first_rtr = true; }
uint64_t steps_timed_out() { return timed_out; }
void limit_backlogs(int most) { longest_backlog = most; }
int backlog_for(int wanted) { return std::min<int>(wanted, longest_backlog); }

bool step_times_out(const void* caller) {
  static constinit std::atomic<unsigned> steps = 0;
  if (one_step_in == 0 || !is_plugin(caller)) return false;
  // Irregular, so that it strikes every kind of step, and some twice running.
  std::minstd_rand scramble(++steps * 2654435761U);
  return note_timeout(scramble() / 7 % one_step_in == 0);
}

bool transition_times_out(const ibv_qp* qp, ibv_qp_state state, const void* caller) {
  static auto* failed = new std::set<std::pair<const void*, uint32_t>>;
  if (qp->qp_type != IBV_QPT_RC || (state != IBV_QPS_RTR && state != IBV_QPS_RTS)) return false;
  if (!fails_first_rtr) return step_times_out(caller);
  const auto held = lock(Part::Confirmations);
  return note_timeout(state == IBV_QPS_RTR && failed->emplace(qp->context, qp->qp_num).second);
}

}  // namespace wrapper
