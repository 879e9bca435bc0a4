#include "support/log_capture.hpp"

#include <rdma/fabric.h>
#include <rdma/fi_ext.h>

#include <cstring>
#include <mutex>
#include <utility>

#include "support/check.hpp"
#include "support/info.hpp"

namespace support {
namespace {

struct Log {
  std::mutex mutex;
  std::string text;
  fi_log_level level = FI_LOG_INFO;
};

// Never destroyed: libfabric still logs while the process exits.
Log& the_log() {
  static Log* log = new Log;
  return *log;
}

int is_enabled(const fi_provider* provider, fi_log_level level, fi_log_subsys /*subsystem*/,
               uint64_t /*flags*/) {
  return static_cast<int>(level <= the_log().level &&
                          std::strcmp(provider->name, provider_name()) == 0);
}

int is_ready(const fi_provider* provider, fi_log_level level, fi_log_subsys subsystem,
             uint64_t flags, uint64_t* /*show_time*/) {
  return is_enabled(provider, level, subsystem, flags);
}

void keep(const fi_provider* provider, fi_log_level level, fi_log_subsys subsystem,
          const char* /*function*/, int /*line*/, const char* message) {
  if (is_enabled(provider, level, subsystem, 0) == 0) return;
  const std::scoped_lock lock(the_log().mutex);
  the_log().text += message;
}

}  // namespace

void capture_log(fi_log_level level) {
  the_log().level = level;
  static fi_ops_log operations{sizeof operations, is_enabled, is_ready, keep};
  static fid_logging logging{{}, &operations};
  CHECK_EQ(fi_import_log(kApiVersion, 0, &logging), 0);
}

std::string take_log() {
  const std::scoped_lock lock(the_log().mutex);
  return std::exchange(the_log().text, "");
}

}  // namespace support
