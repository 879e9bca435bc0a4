#include "channel.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "../common/support.h"

enum { PatienceSeconds = 60 };

static const int on = 1;
static int channel = -1;

static struct addrinfo* resolve(const char* host, const char* port) {
  const struct addrinfo hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  struct addrinfo* found = NULL;
  const int error = getaddrinfo(host, port, &hints, &found);
  if (error) fail(host, gai_strerror(error));
  return found;
}

// An accepted socket inherits these options.
static int open_socket(void) {
  const int opened = socket(AF_INET, SOCK_STREAM, 0);
  if (opened < 0) fail_call("socket");
  setsockopt(opened, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  setsockopt(opened, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return opened;
}

void channel_listen(const char* host, const char* port) {
  struct addrinfo* address = resolve(host, port);
  struct pollfd listener = {.fd = open_socket(), .events = POLLIN};
  if (bind(listener.fd, address->ai_addr, address->ai_addrlen)) fail_call("bind");
  if (listen(listener.fd, 1)) fail_call("listen");
  if (poll(&listener, 1, PatienceSeconds * 1000) != 1) fail("the other end", "it did not connect");
  channel = accept(listener.fd, NULL, NULL);
  if (channel < 0) fail_call("accept");
  close(listener.fd);
  freeaddrinfo(address);
}

void channel_connect(const char* host, const char* port) {
  struct addrinfo* address = resolve(host, port);
  const double deadline = seconds_now() + (double)PatienceSeconds;
  for (;; usleep(20 * 1000)) {
    channel = open_socket();
    if (connect(channel, address->ai_addr, address->ai_addrlen) == 0) break;
    if (errno != ECONNREFUSED || seconds_now() > deadline) fail_call("connect");
    close(channel);
  }
  freeaddrinfo(address);
}

void channel_trade(const void* ours, void* theirs, size_t size, void (*idle)(void)) {
  if (send(channel, ours, size, MSG_NOSIGNAL) != (ssize_t)size) fail_call("send");
  for (size_t received = 0; received < size;) {
    const ssize_t count = recv(channel, (char*)theirs + received, size - received, MSG_DONTWAIT);
    if (count == 0) fail("the other end", "it left");
    if (count < 0 && errno != EAGAIN && errno != EINTR) fail_call("recv");
    if (count > 0) received += (size_t)count;
    if (count < 0) idle();
  }
}
