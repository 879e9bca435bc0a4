#include "support/peer_process.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "support/info.hpp"
#include "support/ports.hpp"
#include "support/progress.hpp"

namespace support {

Channel::~Channel() { close(socket_); }

void Channel::exchange_bytes(const void* ours, void* theirs, size_t size, Where where) const {
  const Note note(where);
  ssize_t received = 0;
  const auto has_answer = [&] {
    received = recv(socket_, theirs, size, MSG_DONTWAIT);
    return received >= 0 || errno != EAGAIN;
  };
  if (send(socket_, ours, size, MSG_NOSIGNAL) > 0) wait_until("the other process", has_answer);
  if (received <= 0) fail("the other process has ended");
  CHECK_EQ(received, size);
}

Address Channel::exchange(const Address& ours, Where where) { return trade(ours, where); }

void Channel::meet(Where where) {
  char token = 0;
  exchange_bytes(&token, &token, sizeof token, where);
}

PeerProcess::PeerProcess(Callback<void(Channel&)> body) {
  // The child cannot skip the test.
  require_link();
  check_libfabric_is_untouched();
  int sockets[2];
  CHECK_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets), 0);
  std::fflush(nullptr);
  const pid_t parent = getpid();
  pid_ = fork();
  CHECK(pid_ >= 0);
  if (pid_ > 0) {
    close(sockets[1]);
    adopt(sockets[0]);
    return;
  }

  become_child_of(parent);
  close(sockets[0]);
  Channel to_parent(sockets[1]);
  body(to_parent);
  std::exit(EXIT_SUCCESS);
}

PeerProcess::~PeerProcess() {
  if (!status_) join();
}

void PeerProcess::join(Where where) {
  const Note note(where);
  wait_until("the peer to exit", [this] { return has_ended(); });
  CHECK_EQ(wait(), 0);
}

}  // namespace support
