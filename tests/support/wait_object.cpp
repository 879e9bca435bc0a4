#include "support/wait_object.hpp"

#include <poll.h>

namespace support {

int descriptor_of(fid_t object) {
  int descriptor = -1;
  CHECK_EQ(fi_control(object, FI_GETWAIT, &descriptor), 0);
  CHECK(descriptor >= 0);
  return descriptor;
}

bool becomes_readable(fid_t object, int milliseconds) {
  pollfd watched{descriptor_of(object), POLLIN, 0};
  const int count = poll(&watched, 1, milliseconds);
  CHECK(count >= 0 && (watched.revents & ~POLLIN) == 0);
  return count == 1;
}

}  // namespace support
