// The system calls of the shared-memory transport and the TCP connector. They are points only in a
// run that is about either.
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

#include "faults/wrapper/interpose.hpp"
#include "faults/wrapper/overload.hpp"

#define PASS_ON(name, ...) \
  (::wrapper::system_call_fails(#name, CALLER) ? -1 : REAL(name, nullptr)(__VA_ARGS__))

namespace wrapper {
namespace {

bool is_set_to(const char* name, std::string_view wanted) {
  const char* value = std::getenv(name);
  return value != nullptr && value == wanted;
}

bool system_call_fails(const char* name, const void* caller) {
  if (!is_plugin(caller)) return false;
  return (is_set_to("FI_LAZYVERBS_DEVICES", "none") || is_set_to("FI_LAZYVERBS_WIREUP", "tcp")) &&
         call_fails(name, caller);
}

}  // namespace
}  // namespace wrapper

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

EXPORTED int socket(int family, int type, int protocol) noexcept {
  return PASS_ON(socket, family, type, protocol);
}
EXPORTED int bind(int descriptor, const sockaddr* name, socklen_t size) noexcept {
  return PASS_ON(bind, descriptor, name, size);
}
EXPORTED int listen(int descriptor, int backlog) noexcept {
  return PASS_ON(listen, descriptor,
                 wrapper::is_plugin(CALLER) ? wrapper::backlog_for(backlog) : backlog);
}
EXPORTED int connect(int descriptor, const sockaddr* name, socklen_t size) {
  return PASS_ON(connect, descriptor, name, size);
}
EXPORTED int accept4(int descriptor, sockaddr* name, socklen_t* size, int flags) {
  return PASS_ON(accept4, descriptor, name, size, flags);
}
EXPORTED int getsockopt(int descriptor, int level, int name, void* value,
                        socklen_t* size) noexcept {
  return PASS_ON(getsockopt, descriptor, level, name, value, size);
}
EXPORTED ssize_t send(int descriptor, const void* bytes, size_t size, int flags) {
  return PASS_ON(send, descriptor, bytes, size, flags);
}

EXPORTED ssize_t recv(int descriptor, void* bytes, size_t size, int flags) {
  return PASS_ON(recv, descriptor, bytes, size, flags);
}

EXPORTED ssize_t sendmsg(int descriptor, const msghdr* message, int flags) {
  return PASS_ON(sendmsg, descriptor, message, flags);
}
EXPORTED ssize_t recvmsg(int descriptor, msghdr* message, int flags) {
  return PASS_ON(recvmsg, descriptor, message, flags);
}
EXPORTED int memfd_create(const char* name, unsigned flags) noexcept {
  return PASS_ON(memfd_create, name, flags);
}
EXPORTED int ftruncate(int descriptor, off_t size) noexcept {
  return PASS_ON(ftruncate, descriptor, size);
}
EXPORTED int fstatfs(int descriptor, struct statfs* answer) noexcept {
  return PASS_ON(fstatfs, descriptor, answer);
}
EXPORTED int eventfd(unsigned count, int flags) noexcept { return PASS_ON(eventfd, count, flags); }
EXPORTED int epoll_ctl(int set, int change, int descriptor, epoll_event* event) noexcept {
  // Only adding takes memory in the kernel, and counts against a limit.
  if (change != EPOLL_CTL_ADD) return REAL(epoll_ctl, nullptr)(set, change, descriptor, event);
  return PASS_ON(epoll_ctl, set, change, descriptor, event);
}
EXPORTED ssize_t process_vm_readv(pid_t process, const iovec* local, unsigned long local_count,
                                  const iovec* remote, unsigned long remote_count,
                                  unsigned long flags) noexcept {
  return PASS_ON(process_vm_readv, process, local, local_count, remote, remote_count, flags);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
