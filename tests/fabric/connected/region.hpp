#pragma once

#include <vector>

#include "fabric/connected/helpers.hpp"
#include "support/buffer.hpp"

namespace connected {

constexpr uint64_t kLocalAccess = FI_SEND | FI_RECV | FI_READ | FI_WRITE;
constexpr uint64_t kAnyAccess = kLocalAccess | FI_REMOTE_READ | FI_REMOTE_WRITE;

// What a peer needs to reach a region. Plain bytes, so that it fits in connection data.
struct Remote {
  uint64_t address = 0;
  uint64_t key = 0;
};

// Guarded memory under one registration, unless the node needs none. Its own address serves as the
// context of the operation that uses it.
class Region : public Buffer {
 public:
  Region(Node& host, size_t size, uint64_t access = kLocalAccess,
         const std::vector<size_t>& cuts = {});

  [[nodiscard]] size_t size() const { return size_; }

  [[nodiscard]] Remote remote() const;

  // For the calls that take vectors.
  [[nodiscard]] const iovec* vector() const { return segments().data(); }
  [[nodiscard]] size_t count() const { return segments().size(); }

  fi_msg message(fi_addr_t peer = FI_ADDR_UNSPEC, uint64_t data = 0);

  // Writes new bytes all over it, and returns them.
  std::string fill();

  // Plain calls on all of it, which must be accepted.
  void post_receive(fid_ep* endpoint, Where where = Where::current());
  void post_send(fid_ep* endpoint, fi_addr_t destination = FI_ADDR_UNSPEC,
                 Where where = Where::current());

  // Waits for the receive, and checks its completion and the bytes.
  Completion expect_received(const std::string& bytes, uint64_t more_flags = 0,
                             Where where = Where::current());
  void expect_sent(Where where = Where::current());

 private:
  Node& host_;
  size_t size_;
};

}  // namespace connected
