#pragma once

#include <cstdint>
#include <string>

namespace site {

struct Packet {
  int ip_version = 0;
  uint8_t traffic_class = 0;
};

// Watches a Soft-RoCE device's interface for one message of the test's own. The kernel filters by
// the message's last bytes, so other tests' packets neither show up nor crowd it out.
class PacketCapture {
 public:
  // The message must fit in one packet, and need no padding.
  PacketCapture(const std::string& device, const std::string& message);
  PacketCapture(const PacketCapture&) = delete;
  PacketCapture& operator=(const PacketCapture&) = delete;
  ~PacketCapture();

  // Waits for it, and fails unless it is RoCEv2.
  [[nodiscard]] Packet await() const;

 private:
  std::string message_;
  int socket_;
};

}  // namespace site
