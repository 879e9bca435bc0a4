// How much the tests do. By default a seeded share; with LAZYVERBS_FAULTS=full, everything.
// LAZYVERBS_SEED picks another share.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/check.hpp"

namespace faults {

using namespace support;

#ifdef __SANITIZE_ADDRESS__
constexpr bool kHasAddressSanitizer = true;
#else
constexpr bool kHasAddressSanitizer = false;
#endif

bool is_full_run();
uint64_t seed();
uint64_t number_from(const char* variable, uint64_t otherwise);

// All from 1 to `count` in a full run, and else one from each of `share` equal stretches.
std::vector<uint64_t> choose(uint64_t count, uint64_t share);

// Prints a figure. scripts/faults adds up those of the same name.
void report_count(const std::string& name, uint64_t count);

}  // namespace faults
