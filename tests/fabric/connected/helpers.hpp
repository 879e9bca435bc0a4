#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <cstdlib>
#include <string_view>

#include "support/node.hpp"

namespace connected {

using namespace support;

// One of two IP ports below the range that the kernel hands out, which no other test uses now.
uint16_t private_port(unsigned index);

// For a mistake to which the manual gives no one code.
void expect_refusal(ssize_t status, Where where = Where::current());

// Whether the run is under the strict profile of a device without shared receive queues.
inline bool is_under_irdma_profile() {
  const char* profile = std::getenv("LAZYVERBS_STRICT");
  return profile != nullptr && std::string_view(profile) == "irdma";
}

}  // namespace connected
