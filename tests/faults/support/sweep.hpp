#pragma once

#include <span>

#include "faults/support/fork_server.hpp"

namespace faults {

// Opens objects, uses them and closes them. It arms the fault where its own part begins.
using Scenario = void (*)(wrapper::Fault& fault);

struct Sweep {
  const char* name;
  Scenario scenario;
  wrapper::Points points;
  uint64_t share;  // Of a quick run.
  wrapper::Action action = wrapper::Action::Fail;
};

// Runs each scenario with the fault at one point after another, and checks that nothing is left
// behind. A child does the work, so a point that crashes is reported and the rest are still tried.
// LAZYVERBS_SWEEP=NAME and LAZYVERBS_POINT=N choose just one. The sweeps must be static.
void run_sweeps(std::span<const Sweep> sweeps);

}  // namespace faults
