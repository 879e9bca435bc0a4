#include "fabric/connected/helpers.hpp"

#include <rdma/fi_errno.h>
#include <unistd.h>

#include <cctype>
#include <utility>

#include "support/ports.hpp"

namespace connected {

uint16_t private_port(unsigned index) {
  return static_cast<uint16_t>(10000 + (static_cast<unsigned>(getpid()) % 10000 * 2) + index);
}

void expect_refusal(ssize_t status, Where where) {
  if (status >= 0 || status == -FI_EAGAIN) fail("not refused: " + std::to_string(status), where);
}

}  // namespace connected
