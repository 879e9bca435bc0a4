#include "fabric/networks/raw_call.hpp"

#include <arpa/inet.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

#include "support/files.hpp"
#include "support/ports.hpp"
#include "support/progress.hpp"

namespace networks {
namespace {

using namespace support;

int bound_socket() {
  sockaddr_in local{};
  local.sin_family = AF_INET;
  CHECK_EQ(inet_pton(AF_INET, test_port(1).ipv4.c_str(), &local.sin_addr), 1);
  const int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  CHECK_EQ(bind(descriptor, reinterpret_cast<const sockaddr*>(&local), sizeof local), 0);
  return descriptor;
}

bool is_ready(int descriptor, short events) {
  pollfd state{descriptor, events, 0};
  return poll(&state, 1, 0) > 0;
}

}  // namespace

Msg good_request() {
  Msg request;
  CHECK_EQ(inet_pton(AF_INET6, ("::ffff:" + test_port(1).ipv4).c_str(), request.ip), 1);
  std::memcpy(request.gid, request.ip, sizeof request.gid);
  return request;
}

RawSocket::RawSocket() : descriptor_(bound_socket()) { CHECK_EQ(listen(descriptor_, 16), 0); }

RawSocket::RawSocket(const Address& to) : descriptor_(bound_socket()) {
  CHECK_EQ(connect(descriptor_, &to.any, static_cast<socklen_t>(to.length())), 0);
}

RawSocket::~RawSocket() { close(descriptor_); }

Address RawSocket::name() const {
  Address name;
  socklen_t size = sizeof name;
  CHECK_EQ(getsockname(descriptor_, &name.any, &size), 0);
  return name;
}

RawSocket RawSocket::accept() const {
  wait_until("a call", [&] { return is_ready(descriptor_, POLLIN); });
  return RawSocket(accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC));
}

void RawSocket::send(const std::string& bytes) const {
  CHECK(::send(descriptor_, bytes.data(), bytes.size(), MSG_NOSIGNAL) > 0);
}

bool RawSocket::is_cut_off() const { return is_ready(descriptor_, POLLRDHUP); }

std::optional<Msg> RawSocket::receive() const {
  Msg msg;
  wait_until("a message", [&] { return is_ready(descriptor_, POLLIN); });
  if (recv(descriptor_, &msg, sizeof msg, MSG_WAITALL) != sizeof msg) return std::nullopt;
  return msg;
}

std::optional<Msg> call(const Address& to, const std::string& bytes) {
  const RawSocket caller(to);
  caller.send(bytes);
  return caller.receive();
}

size_t count_tcp_sockets() {
  size_t count = 0;
  for (const std::string& path : find_paths("/proc/self/fd/*")) {
    int protocol = 0;
    socklen_t size = sizeof protocol;
    getsockopt(std::stoi(last_component(path)), SOL_SOCKET, SO_PROTOCOL, &protocol, &size);
    count += protocol == IPPROTO_TCP ? 1 : 0;
  }
  return count;
}

}  // namespace networks
