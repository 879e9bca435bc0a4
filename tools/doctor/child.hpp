// Probes run in a child, so that each has its own environment, and may crash or hang.
#pragma once

#include <functional>
#include <string>

namespace lazyverbs::doctor {

struct Outcome {
  bool succeeded = false;
  // What the probe returned, or else why it failed.
  std::string text;
};

// The probe fails by throwing.
Outcome run_in_child(const std::function<std::string()>& probe);

}  // namespace lazyverbs::doctor
