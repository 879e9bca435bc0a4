#include "api/info/unmet_hints.hpp"

#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "util/log.hpp"

namespace lazyverbs {
namespace {

// A name after a ^ is one to leave out.
bool names_us(const char* names) {
  const char* ours = names != nullptr ? strcasestr(names, provider().name) : nullptr;
  return ours != nullptr && std::memchr(names, '^', static_cast<size_t>(ours - names)) == nullptr;
}

}  // namespace

void UnmetHints::add(const char* format, ...) {
  std::array<char, 1024> text{};
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);
  reasons_.emplace_back(text.data());
}

void UnmetHints::warn() const {
  for (const std::string& reason : reasons_) LV_WARN(CORE, "%s", reason.c_str());
}

void UnmetHints::log(const fi_info* hints, bool has_entries) const {
  const bool is_named = (hints != nullptr && hints->fabric_attr != nullptr &&
                         names_us(hints->fabric_attr->prov_name)) ||
                        names_us(std::getenv("FI_PROVIDER"));
  const fi_log_level level = is_named && !has_entries ? FI_LOG_WARN : FI_LOG_INFO;
  for (const std::string& reason : reasons_) LV_LOG(level, CORE, "%s", reason.c_str());
}

}  // namespace lazyverbs
