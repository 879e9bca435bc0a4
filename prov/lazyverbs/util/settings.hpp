// The FI_LAZYVERBS_* variables.
#pragma once

#include <string>
#include <vector>

#include "util/setting_values.hpp"

namespace lazyverbs {

// How RDM endpoints find each other's queue pairs.
enum class Wireup : uint8_t { Rdmacm, Tcp };

inline const char* name_of(Wireup wireup) { return wireup == Wireup::Tcp ? "tcp" : "rdmacm"; }

inline constexpr size_t kMaxRails = 8;

struct Settings {
  // About a second, so that a silent peer is given up after about eight.
  static constexpr uint8_t kDefaultAckTimeout = 18;
  std::string_view devices{};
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
  bool shared_copy = true;
  bool relaxed_ordering = true;
  std::optional<uint8_t> traffic_class{};
  std::optional<uint8_t> dscp{};
  // Nothing leaves the choice to each port.
  std::optional<Wireup> wireup{};
  std::string_view interface{};
  std::optional<uint8_t> service_level{};
  std::optional<uint8_t> ack_timeout{};
  // Not 7, which Soft-RoCE takes to mean for ever.
  uint8_t retry_count = 6;
  uint8_t rnr_retry_count = 7;
  std::optional<PortRange> port_range{};
  std::string_view auth_key{};
  // A list of names, a number or "auto". Empty for no further rail.
  std::string_view rails{};
  bool resume = false;
  // Whether to offer FI_HMEM. Nothing leaves that to what the kernel has.
  std::optional<bool> hmem{};
  bool private_context = false;
  bool stats = false;
  bool layering = false;

  double connect_seconds() const { return std::chrono::duration<double>(connect_timeout).count(); }
  bool resumes_sessions() const { return resume || !rails.empty(); }
  // Whether to offer a node-local domain in place of the devices.
  bool selects_no_device() const;
  bool selects(std::string_view device, std::string_view domain) const;
};

// Tells libfabric the names and help texts, for `fi_info -e`.
void define_settings();
// Reads the environment at the first call. A bad value is logged, and the default stands.
const Settings& settings();

// Needs define_settings(). Gives a line for each bad value, and each misspelt name.
std::vector<std::string> read_settings(Settings& into);

}  // namespace lazyverbs
