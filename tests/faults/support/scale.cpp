#include "faults/support/scale.hpp"

#include <cinttypes>
#include <cstdio>
#include <cstdlib>

#include "support/random.hpp"

namespace faults {

bool is_full_run() {
  const char* mode = std::getenv("LAZYVERBS_FAULTS");
  if (mode != nullptr) CHECK_EQ(mode, "full");
  return mode != nullptr;
}

uint64_t number_from(const char* variable, uint64_t otherwise) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return otherwise;
  char* end = nullptr;
  const uint64_t number = std::strtoull(text, &end, 10);
  if (end == text || *end != '\0') fail(std::string(variable) + " must be a whole number");
  return number;
}

uint64_t seed() { return number_from("LAZYVERBS_SEED", 1); }

std::vector<uint64_t> choose(uint64_t count, uint64_t share) {
  if (is_full_run() || share > count) share = count;
  Random random(seed() + count);
  std::vector<uint64_t> chosen;
  for (uint64_t i = 0; i < share; ++i) {
    const uint64_t start = i * count / share;
    chosen.push_back(1 + start + random.below(((i + 1) * count / share) - start));
  }
  return chosen;
}

void report_count(const std::string& name, uint64_t count) {
  std::fprintf(stderr, "count: %" PRIu64 " %s\n", count, name.c_str());
}

}  // namespace faults
