#include "base/settings.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <string>

#include "base/log.hpp"

namespace lazyverbs {
namespace {

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = kKiB * kKiB;
constexpr size_t kGiB = kKiB * kMiB;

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

template <size_t Settings::* Field, size_t Least, size_t Most>
bool read_size(std::string_view text, Settings& into) {
  const std::optional<size_t> size = parse_size(text);
  if (!size || *size < Least || *size > Most) return false;
  into.*Field = *size;
  return true;
}

template <bool Settings::* Field>
bool read_switch(std::string_view text, Settings& into) {
  const std::optional<bool> value = parse_switch(text);
  if (value) into.*Field = *value;
  return value.has_value();
}

bool read_devices(std::string_view text, Settings& into) {
  into.devices = text;
  return true;
}

bool read_connect_timeout(std::string_view text, Settings& into) {
  using namespace std::chrono_literals;
  const auto duration = parse_duration(text);
  if (!duration || *duration < 100ms || *duration > 24h) return false;
  into.connect_timeout = *duration;
  return true;
}

struct Definition {
  const char* name;
  const char* purpose;
  const char* allowed;
  const char* fallback;
  bool (*read)(std::string_view, Settings&);
};

constexpr std::array kDefinitions = {
    Definition{"devices", "Devices to offer",
               "device or domain names, separated by commas; or none, for one domain that reaches "
               "only this node",
               "all", read_devices},
    Definition{"connect_timeout",
               "How long a peer may stay unreachable before its operations end in error, and how "
               "long closing an endpoint waits for its last messages",
               "0.1 to 86400 seconds", "20", read_connect_timeout},
    Definition{"eager_limit", "Largest message that is sent before its receive is posted",
               "8k to 1M bytes", "64k", read_size<&Settings::eager_limit, 8 * kKiB, kMiB>},
    Definition{"rndv_chunk", "Size of the pieces in which a large transfer is registered and moved",
               "4k to 1G bytes", "1M", read_size<&Settings::rndv_chunk, 4 * kKiB, kGiB>},
    Definition{"max_receive_buffers",
               "Number of 8 KiB buffers to which an endpoint's receive queue may grow",
               "256 to 16384", "1024", read_size<&Settings::max_receive_buffers, 256, 16384>},
    Definition{"unexpected_limit",
               "Data that an endpoint holds for receives not yet posted, before it asks senders to "
               "keep theirs",
               "64k to 1024G bytes", "32M",
               read_size<&Settings::unexpected_limit, 64 * kKiB, 1024 * kGiB>},
    Definition{"mr_cache", "Memory whose registrations a domain keeps for reuse",
               "0 to 1024G bytes", "1G", read_size<&Settings::mr_cache, 0, 1024 * kGiB>},
    Definition{"max_connections",
               "Number of queue pairs that an endpoint holds, before it closes the least recently "
               "used",
               "0, for as many as the device gives, to 16777216", "0",
               read_size<&Settings::max_connections, 0, 16 * kMiB>},
    Definition{"shm", "Use shared memory between endpoints on one node", "0 or 1", "1",
               read_switch<&Settings::shared_memory>},
    Definition{"cma", "Copy large messages within a node straight from the sender's memory",
               "0 or 1", "1", read_switch<&Settings::cross_process_copy>},
    Definition{"layering", "Let utility providers such as ofi_rxm run over the MSG endpoint",
               "0 or 1", "0", read_switch<&Settings::layering>},
};

std::string variable_name(const Definition& definition) {
  std::string name = std::string("FI_LAZYVERBS_") + definition.name;
  for (char& c : name) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return name;
}

Settings read_settings() {
  Settings result;
  for (const Definition& definition : kDefinitions) {
    char* value = nullptr;
    if (fi_param_get(&provider(), definition.name, static_cast<void*>(&value)) != 0) continue;
    const std::string_view text = trimmed(value);
    if (!text.empty() && !definition.read(text, result)) {
      LV_WARN(CORE, "%s=%s is not allowed, so %s is used; give %s",
              variable_name(definition).c_str(), value, definition.fallback, definition.allowed);
    }
  }
  return result;
}

}  // namespace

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

bool Settings::selects_no_device() const { return same_word(devices, "none"); }

bool Settings::selects(std::string_view device, std::string_view domain) const {
  if (devices.empty() || same_word(devices, "all")) return true;
  for (std::string_view rest = devices; !rest.empty();) {
    const std::string_view item = rest.substr(0, rest.find_first_of(",; "));
    if (trimmed(item) == device || trimmed(item) == domain) return true;
    rest.remove_prefix(std::min(item.size() + 1, rest.size()));
  }
  return false;
}

void define_settings() {
  // All are strings to libfabric, whose own parsers take "64k" for 64.
  for (const Definition& definition : kDefinitions) {
    fi_param_define(&provider(), definition.name, FI_PARAM_STRING, "%s: %s (default: %s)",
                    definition.purpose, definition.allowed, definition.fallback);
  }
}

const Settings& settings() {
  static const Settings kInstance = read_settings();
  return kInstance;
}

}  // namespace lazyverbs
