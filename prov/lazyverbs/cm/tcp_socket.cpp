#include "cm/tcp_socket.hpp"

#include <netinet/tcp.h>
#include <poll.h>

namespace lazyverbs {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

Address address_from(decltype(&getsockname) query, int descriptor) {
  SocketAddress raw{};
  socklen_t size = sizeof raw;
  if (query(descriptor, &raw.any, &size) != 0) return {};
  return Address::parse(&raw, size).value_or(Address());
}

}  // namespace

Result<TcpSocket> TcpSocket::open(int family) {
  TcpSocket result;
  result.descriptor_ =
      UnsharedFd::from([family] { return socket(family, SOCK_STREAM | kSocketFlags, 0); });
  if (!result) return Failure{last_error()};
  return result;
}

// Each of ours only tunes the socket, which works without it.
void TcpSocket::set_option(int level, int name, int value) const {
  setsockopt(descriptor(), level, name, &value, sizeof value);
}

int TcpSocket::bind(const Address& local) const {
  const SocketAddress raw = local.socket_address();
  const auto size = static_cast<socklen_t>(local.socket_size());
  return ::bind(descriptor(), &raw.any, size) == 0 ? 0 : last_error();
}

Result<TcpSocket> TcpSocket::listen(const Address& local) {
  constexpr int kSecondsToStaySilent = 5;
  auto result = open(local.family());
  if (!result) return result;
  // The listener hangs up first, so its port is the one that TIME_WAIT holds.
  result->set_option(SOL_SOCKET, SO_REUSEADDR, 1);
  // The kernel keeps a caller until it has spoken, so a real peer's message is there at once.
  result->set_option(IPPROTO_TCP, TCP_DEFER_ACCEPT, kSecondsToStaySilent);
  if (const int error = result->bind(local)) return Failure{error};
  if (::listen(result->descriptor(), SOMAXCONN) != 0) return Failure{last_error()};
  return result;
}

Result<TcpSocket> TcpSocket::create(const Address& local) {
  auto result = open(local.family());
  if (!result) return result;
  // Calls to different peers can then share a port, so a full node does not run out.
  result->set_option(IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
  if (const int error = result->bind(local.with_port(0))) return Failure{error};
  return result;
}

Address TcpSocket::local_address() const { return address_from(getsockname, descriptor()); }
Address TcpSocket::remote_address() const { return address_from(getpeername, descriptor()); }

Result<TcpSocket> TcpSocket::accept() const {
  TcpSocket result;
  result.descriptor_ =
      UnsharedFd::from([this] { return accept4(descriptor(), nullptr, nullptr, kSocketFlags); });
  if (!result) return Failure{last_error()};
  return result;
}

int TcpSocket::connect(const Address& remote) const {
  const DeferCancellation defer;
  const SocketAddress raw = remote.socket_address();
  const auto size = static_cast<socklen_t>(remote.socket_size());
  return ::connect(descriptor(), &raw.any, size) == 0 || errno == EINPROGRESS ? 0 : last_error();
}

int TcpSocket::connect_error() const {
  int error = 0;
  socklen_t size = sizeof error;
  return getsockopt(descriptor(), SOL_SOCKET, SO_ERROR, &error, &size) == 0 ? -error : last_error();
}

bool TcpSocket::has_hung_up() const {
  const DeferCancellation defer;
  pollfd state{.fd = descriptor(), .events = POLLRDHUP, .revents = 0};
  return poll(&state, 1, 0) > 0;
}

// A socket that has sent nothing has room for it all.
int TcpSocket::send(const TcpMsg& msg) const {
  const DeferCancellation defer;
  return ::send(descriptor(), &msg, sizeof msg, MSG_NOSIGNAL) == sizeof msg ? 0 : -FI_ECONNABORTED;
}

Result<TcpMsg> TcpSocket::receive() {
  const MutableBytes room = MutableBytes(received_).subspan(received_size_);
  const ssize_t size = recv(descriptor(), room.data(), room.size(), 0);
  if (size <= 0) return Failure{size < 0 && errno == EAGAIN ? -FI_EAGAIN : -FI_ECONNABORTED};
  received_size_ += static_cast<size_t>(size);
  return parse_tcp_msg(Bytes(received_).first(received_size_));
}

}  // namespace lazyverbs
