// The FI_LAZYVERBS_* variables.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace lazyverbs {

struct Settings {
  std::string_view devices;
  std::chrono::milliseconds connect_timeout = std::chrono::seconds(20);
  size_t eager_limit = size_t{64} << 10;
  size_t rndv_chunk = size_t{1} << 20;
  size_t max_receive_buffers = 1024;
  size_t unexpected_limit = size_t{32} << 20;
  size_t mr_cache = size_t{1} << 30;
  // Zero for no limit.
  size_t max_connections = 0;
  bool shared_memory = true;
  bool cross_process_copy = true;
  bool layering = false;

  // Whether to offer a node-local domain in place of the devices.
  bool selects_no_device() const;
  bool selects(std::string_view device, std::string_view domain) const;
};

// Tells libfabric the names and help texts, for `fi_info -e`.
void define_settings();
// Reads the environment at the first call. A bad value is logged, and the default stands.
const Settings& settings();

// "4096", "64k", "64 KiB", "1M".
std::optional<size_t> parse_size(std::string_view text);
// "1", "ON", "no".
std::optional<bool> parse_switch(std::string_view text);
// "20", "0.5", "500ms", "2 min": seconds unless a unit says otherwise.
std::optional<std::chrono::milliseconds> parse_duration(std::string_view text);

}  // namespace lazyverbs
