#pragma once

#include <span>

#include "transport/shm/conn_msg.hpp"
#include "util/unshared_fd.hpp"

namespace lazyverbs::shm {

// A Unix socket between two endpoints of one user. Its name is abstract, so it leaves nothing in
// the file system, and reaches just the processes that share our IP addresses. No call blocks.
class Socket {
 public:
  // -FI_EADDRINUSE if the name is taken.
  static Result<Socket> listen(const Address& name);
  // -FI_ECONNREFUSED if nobody of this user's listens, and -FI_EAGAIN if it has too many callers.
  static Result<Socket> connect(const Address& name, const char* prefix = "");
  // Such a peer can only refuse us, but then both sides can say why.
  static Result<Socket> connect_to_version_2(const Address& name);
  // -FI_EAGAIN if nobody calls, and -FI_EACCES if it was another user.
  Result<Socket> accept() const;

  Socket() = default;
  Socket(Socket&&) noexcept = default;
  Socket& operator=(Socket&& other) noexcept {
    const Socket old(std::move(*this));
    descriptor_ = std::move(other.descriptor_);
    peer_process_ = other.peer_process_;
    return *this;
  }
  // Closing alone tells the peer nothing while a child on its way to exec has a copy.
  ~Socket() {
    if (descriptor_) shutdown(descriptor(), SHUT_RDWR);
  }

  explicit operator bool() const { return static_cast<bool>(descriptor_); }
  int descriptor() const { return descriptor_.get(); }
  // Zero if the peer is in a PID namespace that we cannot see.
  pid_t peer_process() const { return peer_process_; }
  bool has_hung_up() const;

  // `files` that are -1 are left out.
  int send(const ConnMsg& msg, std::span<const int> files = {}) const;
  // -FI_EAGAIN if there is none yet, -FI_ECONNRESET at the end, and -FI_EIO for any other bytes.
  Result<ReceivedMsg> receive() const;

 private:
  static Result<Socket> create();
  bool identify_peer();

  UnsharedFd descriptor_;
  pid_t peer_process_ = 0;
};

}  // namespace lazyverbs::shm
