#pragma once

#include "tools/doctor/report.hpp"

namespace lazyverbs::doctor {

// Fills in the adapters, in the provider's order, and who holds contexts on them.
void survey_adapters(const Settings& chosen, Report& report);

}  // namespace lazyverbs::doctor
