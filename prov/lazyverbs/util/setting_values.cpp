#include "util/setting_values.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <vector>

namespace lazyverbs {
namespace {

struct Unit {
  std::string_view name;
  uint64_t factor;
};

// A decimal number and a unit. Parsed by hand, because strtod follows the application's locale.
std::optional<uint64_t> parse_quantity(std::string_view text, std::initializer_list<Unit> units) {
  text = trimmed(text);
  const std::string_view number = text.substr(0, text.find_first_not_of("0123456789."));
  const std::string_view unit_name = trimmed(text.substr(number.size()));
  const auto* unit =
      std::ranges::find_if(units, [&](const Unit& u) { return same_word(unit_name, u.name); });
  const auto points = static_cast<size_t>(std::ranges::count(number, '.'));
  if (unit == units.end() || points > 1 || number.size() == points || number.size() > 18) {
    return std::nullopt;
  }
  uint64_t digits = 0;
  uint64_t divisor = 0;
  for (const char c : number) {
    divisor = c == '.' ? 1 : divisor * 10;
    if (c != '.') digits = digits * 10 + static_cast<uint64_t>(c - '0');
  }
  if (__builtin_mul_overflow(digits, unit->factor, &digits)) return std::nullopt;
  return digits / std::max<uint64_t>(divisor, 1);
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kPadding = " \t\r\n\"'";
  text.remove_prefix(std::min(text.find_first_not_of(kPadding), text.size()));
  return text.substr(0, text.find_last_not_of(kPadding) + 1);
}

bool same_word(std::string_view text, std::string_view lower_case) {
  return std::ranges::equal(text, lower_case, [](char a, char b) {
    return std::tolower(static_cast<unsigned char>(a)) == b;
  });
}

std::vector<std::string_view> list_items(std::string_view text) {
  std::vector<std::string_view> items;
  while (!text.empty()) {
    const std::string_view item = text.substr(0, text.find_first_of(",; "));
    if (!trimmed(item).empty()) items.push_back(trimmed(item));
    text.remove_prefix(std::min(item.size() + 1, text.size()));
  }
  return items;
}

size_t spelling_distance(std::string_view a, std::string_view b) {
  const auto same = [&](size_t i, size_t j) {
    return std::tolower(static_cast<unsigned char>(a[i - 1])) ==
           std::tolower(static_cast<unsigned char>(b[j - 1]));
  };
  // Between the first i letters of one and the first j of the other.
  std::vector<size_t> table((a.size() + 1) * (b.size() + 1));
  const auto at = [&](size_t i, size_t j) -> size_t& { return table[i * (b.size() + 1) + j]; };
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      at(i, j) = i + j;
      if (i == 0 || j == 0) continue;
      at(i, j) =
          std::min({at(i - 1, j) + 1, at(i, j - 1) + 1, at(i - 1, j - 1) + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) {
        at(i, j) = std::min(at(i, j), at(i - 2, j - 2) + 1);
      }
    }
  }
  return table.back();
}

std::optional<unsigned> parse_number(std::string_view text) {
  text = trimmed(text);
  const bool is_hex = same_word(text.substr(0, 2), "0x");
  if (is_hex) text.remove_prefix(2);
  unsigned value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value, is_hex ? 16 : 10);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

std::optional<PortRange> parse_port_range(std::string_view text) {
  constexpr std::string_view kSeparators = "-:.";
  const size_t separator = text.find_first_of(kSeparators);
  const size_t after = text.substr(std::min(separator, text.size())).starts_with("..") ? 2 : 1;
  const auto first = parse_number(text.substr(0, separator));
  const auto last = separator == text.npos ? first : parse_number(text.substr(separator + after));
  if (!first || !last || *first == 0 || *first > *last || *last > UINT16_MAX) return std::nullopt;
  return PortRange{static_cast<uint16_t>(*first), static_cast<uint16_t>(*last)};
}

std::optional<size_t> parse_size(std::string_view text) {
  return parse_quantity(text, {{"", 1},
                               {"b", 1},
                               {"k", kKiB},
                               {"kb", kKiB},
                               {"kib", kKiB},
                               {"m", kMiB},
                               {"mb", kMiB},
                               {"mib", kMiB},
                               {"g", kGiB},
                               {"gb", kGiB},
                               {"gib", kGiB}});
}

std::optional<std::chrono::milliseconds> parse_duration(std::string_view text) {
  const auto count = parse_quantity(text, {{"", 1000},
                                           {"s", 1000},
                                           {"sec", 1000},
                                           {"ms", 1},
                                           {"m", 60000},
                                           {"min", 60000},
                                           {"h", 3600000}});
  if (!count || *count > INT32_MAX) return std::nullopt;
  return std::chrono::milliseconds(*count);
}

std::optional<bool> parse_switch(std::string_view text) {
  const auto is_one_of = [word = trimmed(text)](std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(words, [&](std::string_view one) { return same_word(word, one); });
  };
  if (is_one_of({"1", "on", "yes", "y", "true"})) return true;
  if (is_one_of({"0", "off", "no", "n", "false"})) return false;
  return std::nullopt;
}

}  // namespace lazyverbs
