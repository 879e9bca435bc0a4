// Values as people type them.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace lazyverbs {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = kKiB * kKiB;
inline constexpr size_t kGiB = kKiB * kMiB;

struct PortRange {
  uint16_t first = 0;
  uint16_t last = 0;

  unsigned size() const { return last - first + 1U; }
  // It wraps around.
  uint16_t at(uint64_t index) const { return static_cast<uint16_t>(first + index % size()); }
};

// Without spaces and quotes around it.
std::string_view trimmed(std::string_view text);
bool same_word(std::string_view text, std::string_view lower_case);
// "a,b", "a, b", "a;b", "a b".
std::vector<std::string_view> list_items(std::string_view text);
// The letters to add, drop, change or swap to get from one to the other, whatever their case.
size_t spelling_distance(std::string_view a, std::string_view b);

// "4096", "64k", "64 KiB", "1M".
std::optional<size_t> parse_size(std::string_view text);
// "46", "0x2e".
std::optional<unsigned> parse_number(std::string_view text);
// "1", "ON", "no".
std::optional<bool> parse_switch(std::string_view text);
// "20", "0.5", "500ms", "2 min": seconds unless a unit says otherwise.
std::optional<std::chrono::milliseconds> parse_duration(std::string_view text);
// "20000-20999", "20000:20999", "20000 .. 20999", "7471".
std::optional<PortRange> parse_port_range(std::string_view text);

}  // namespace lazyverbs
