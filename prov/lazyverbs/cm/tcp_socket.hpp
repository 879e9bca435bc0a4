#pragma once

#include "cm/tcp_msg.hpp"
#include "util/unshared_fd.hpp"

namespace lazyverbs {

// A TCP socket that carries one TcpMsg each way. No call blocks, and none logs.
class TcpSocket {
 public:
  static Result<TcpSocket> listen(const Address& local);
  // An unconnected one, on any free port of that address.
  static Result<TcpSocket> create(const Address& local);

  explicit operator bool() const { return static_cast<bool>(descriptor_); }
  int descriptor() const { return descriptor_.get(); }
  Address local_address() const;
  Address remote_address() const;

  Result<TcpSocket> accept() const;
  // It becomes writable once connect_error() has the outcome.
  [[nodiscard]] int connect(const Address& remote) const;
  int connect_error() const;
  bool has_hung_up() const;

  int send(const TcpMsg& msg) const;
  // As parse_tcp_msg(), or -FI_ECONNABORTED if the peer is gone first.
  Result<TcpMsg> receive();

 private:
  static Result<TcpSocket> open(int family);
  void set_option(int level, int name, int value) const;
  int bind(const Address& local) const;

  UnsharedFd descriptor_;
  std::array<std::byte, sizeof(TcpMsg)> received_{};
  size_t received_size_ = 0;
};

}  // namespace lazyverbs
