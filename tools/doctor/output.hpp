#pragma once

#include <ostream>

#include "tools/doctor/report.hpp"

namespace lazyverbs::doctor {

void print_text(std::ostream& out, const Report& report, bool is_healthy);
void print_json(std::ostream& out, const Report& report, bool is_healthy);

inline std::string with_prefix_length(const PortAddress& address) {
  return address.address.host_text().c_str() + ("/" + std::to_string(address.prefix_bits));
}

}  // namespace lazyverbs::doctor
