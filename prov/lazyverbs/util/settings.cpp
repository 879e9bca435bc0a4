#include "util/settings.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>

#include "util/log.hpp"

namespace lazyverbs {
namespace {

constexpr std::string_view kPrefix = "FI_LAZYVERBS_";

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

template <std::string_view Settings::* Field>
bool read_text(std::string_view text, Settings& into) {
  into.*Field = text;
  return true;
}

template <auto Field, unsigned Least, unsigned Most>
bool read_byte(std::string_view text, Settings& into) {
  const std::optional<unsigned> number = parse_number(text);
  if (!number || *number < Least || *number > Most) return false;
  into.*Field = static_cast<uint8_t>(*number);
  return true;
}

bool read_port_range(std::string_view text, Settings& into) {
  into.port_range = parse_port_range(text);
  return into.port_range || same_word(text, "any");
}

bool read_wireup(std::string_view text, Settings& into) {
  if (same_word(text, "tcp")) into.wireup = Wireup::Tcp;
  for (const char* spelling : {"rdmacm", "rdma_cm", "rdma-cm", "librdmacm"}) {
    if (same_word(text, spelling)) into.wireup = Wireup::Rdmacm;
  }
  return into.wireup || same_word(text, "auto");
}

// Names are checked against the node's devices when a domain opens.
bool read_rails(std::string_view text, Settings& into) {
  const std::optional<unsigned> count = parse_number(text);
  if (count == 0U || same_word(text, "none") || parse_switch(text) == false) return true;
  if (count ? *count > kMaxRails : list_items(text).size() > kMaxRails) return false;
  into.rails = !count && (same_word(text, "auto") || parse_switch(text)) ? "auto" : text;
  return true;
}

bool read_hmem(std::string_view text, Settings& into) {
  into.hmem = parse_switch(text);
  return into.hmem.has_value() || same_word(text, "auto");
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
               "device or domain names, separated by commas; or none or local, for one domain that "
               "reaches "
               "only this node",
               "all", read_text<&Settings::devices>},
    Definition{"connect_timeout",
               "How long a peer may stay unreachable before its operations end in error, and how "
               "long closing an endpoint waits for its last messages",
               "0.1 to 86400 seconds", "20", read_connect_timeout},
    Definition{"resume", "Let RDM traffic go on after its connection has failed, as rails also do",
               "0 or 1", "0", read_switch<&Settings::resume>},
    Definition{"rails", "Adapters that an RDM domain uses for striping and fail-over",
               "up to 8 device names, separated by commas; a number up to 8; or auto, for all that "
               "are as near as the domain's own",
               "none", read_rails},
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
    Definition{"shared_copy", "Let a sender that polls write half of such a message itself",
               "0 or 1", "1", read_switch<&Settings::shared_copy>},
    Definition{"relaxed_ordering",
               "Let the adapter reorder its PCIe accesses to the buffers of transfers", "0 or 1",
               "1", read_switch<&Settings::relaxed_ordering>},
    Definition{
        "hmem", "Offer FI_HMEM, for buffers in a GPU",
        "0, 1, or auto to withhold it where the node has a GPU that the program could not register",
        "auto", read_hmem},
    Definition{"wireup", "How RDM endpoints connect",
               "rdmacm, tcp, or auto for TCP only where a port has no IP address or the node no "
               "rdma_cm",
               "auto", read_wireup},
    Definition{"interface", "Where RDM endpoints that connect by TCP listen",
               "interfaces or subnets, as in eno1,eth*,10.1.0.0/16, of which the first that the "
               "node has is taken",
               "the port's own, or else the node's first", read_text<&Settings::interface>},
    Definition{"service_level", "InfiniBand service level of connections made by TCP", "0 to 15",
               "0", read_byte<&Settings::service_level, 0, 15>},
    Definition{"traffic_class",
               "Traffic class of endpoints that ask for none: DSCP times 4, plus the ECN bits",
               "0 to 255", "the system's", read_byte<&Settings::traffic_class, 0, 255>},
    Definition{"dscp", "The upper six bits of that traffic class", "0 to 63", "the system's",
               read_byte<&Settings::dscp, 0, 63>},
    Definition{"ack_timeout", "Wait for an acknowledgement, as N in 4.096 microseconds times 2^N",
               "1 to 31", "18", read_byte<&Settings::ack_timeout, 1, 31>},
    Definition{"retry_count", "Times that an unacknowledged packet is sent again", "0 to 7", "6",
               read_byte<&Settings::retry_count, 0, 7>},
    Definition{"rnr_retry_count",
               "Times that a packet is sent again to a peer without a free buffer",
               "0 to 6, or 7 for no limit", "7", read_byte<&Settings::rnr_retry_count, 0, 7>},
    Definition{"port_range", "Ports on which an endpoint that asks for none may listen",
               "two ports from 1 to 65535, as in 20000-20999", "any", read_port_range},
    Definition{"auth_key",
               "Key of RDM endpoints that bring none; only those with the same can connect",
               "any text", "none", read_text<&Settings::auth_key>},
    Definition{"private_context",
               "Open a second context on each device in use, instead of sharing librdmacm's with "
               "other libraries",
               "0 or 1", "0", read_switch<&Settings::private_context>},
    Definition{"stats", "Log a summary when a domain is closed", "0 or 1", "0",
               read_switch<&Settings::stats>},
    Definition{"layering", "Let utility providers such as ofi_rxm run over the MSG endpoint",
               "0 or 1", "0", read_switch<&Settings::layering>},
};

std::string variable_name(const Definition& definition) {
  std::string name = std::string(kPrefix) + definition.name;
  for (char& c : name) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  return name;
}

const char* value_of(const Definition& definition) {
  // fi_param_get logs what it reads.
  if (definition.name == std::string_view("auth_key")) {
    return std::getenv(variable_name(definition).c_str());
  }
  char* value = nullptr;
  const int error = fi_param_get(&provider(), definition.name, static_cast<void*>(&value));
  return error == 0 ? value : nullptr;
}

// Empty unless the name is nearly that of a setting, or has nearly their prefix.
std::string complaint_about_name(std::string_view name) {
  // The longest name is far shorter, and comparing takes the square of the length.
  constexpr size_t kLongestName = 64;
  constexpr size_t kSlipsInPrefix = 2;
  if (name.size() > kLongestName ||
      spelling_distance(name.substr(0, kPrefix.size()), kPrefix) > kSlipsInPrefix) {
    return {};
  }
  const std::string nearest =
      variable_name(*std::ranges::min_element(kDefinitions, {}, [&](const Definition& each) {
        return spelling_distance(name, variable_name(each));
      }));
  if (name == nearest) return {};
  return std::string(name) + " is not a setting, and is ignored; the nearest is " + nearest;
}

Settings load_settings() {
  Settings result;
  for (const std::string& complaint : read_settings(result)) {
    LV_NOTICE(CORE, "%s", complaint.c_str());
  }
  return result;
}

}  // namespace

bool Settings::selects_no_device() const {
  return same_word(devices, "none") || same_word(devices, "local");
}

bool Settings::selects(std::string_view device, std::string_view domain) const {
  if (devices.empty() || same_word(devices, "all")) return true;
  const std::vector<std::string_view> names = list_items(devices);
  return std::ranges::count(names, device) != 0 || std::ranges::count(names, domain) != 0;
}

void define_settings() {
  // All are strings to libfabric, whose own parsers take "64k" for 64.
  for (const Definition& definition : kDefinitions) {
    fi_param_define(&provider(), definition.name, FI_PARAM_STRING, "%s: %s (default: %s)",
                    definition.purpose, definition.allowed, definition.fallback);
  }
}

std::vector<std::string> read_settings(Settings& into) {
  std::vector<std::string> complaints;
  for (const Definition& definition : kDefinitions) {
    const char* value = value_of(definition);
    if (value == nullptr || trimmed(value).empty() || definition.read(trimmed(value), into))
      continue;
    complaints.push_back(variable_name(definition) + "=" + value +
                         " is not allowed, so the default (" + definition.fallback +
                         ") is used; give " + definition.allowed);
  }
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    std::string complaint = complaint_about_name(text.substr(0, text.find('=')));
    if (!complaint.empty()) complaints.push_back(std::move(complaint));
  }
  return complaints;
}

const Settings& settings() {
  static const Settings kInstance = load_settings();
  return kInstance;
}

}  // namespace lazyverbs
