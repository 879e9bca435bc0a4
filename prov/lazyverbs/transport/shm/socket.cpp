#include "transport/shm/socket.hpp"
#include "util/files.hpp"

#include <poll.h>
#include <sys/un.h>

#include <csignal>
#include <cstdio>

namespace lazyverbs::shm {
namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

class SocketName {
 public:
  // No user is in it, because one user has different ids in different user namespaces.
  explicit SocketName(const Address& name, const char* prefix = "") {
    // The leading zero byte makes it abstract.
    const int length = std::snprintf(address_.sun_path + 1, sizeof address_.sun_path - 1,
                                     "lazyverbs/%s%s", prefix, name.with_context(0).text().c_str());
    size_ = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path)) + 1 +
            static_cast<socklen_t>(length);
  }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  socklen_t size() const { return size_; }

 private:
  sockaddr_un address_{.sun_family = AF_UNIX, .sun_path = {}};
  socklen_t size_;
};

// A connection message and its files, as sendmsg and recvmsg take them.
struct MsgHeader : Immovable {
  explicit MsgHeader(ConnMsg& msg) : part{&msg, sizeof msg} {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  iovec part;
  alignas(
      cmsghdr) std::array<std::byte, CMSG_SPACE(ReceivedMsg::kMaxFiles * sizeof(int))> control{};
  msghdr header{};
};

}  // namespace

Result<Socket> Socket::create() {
  Socket result;
  result.descriptor_ =
      UnsharedFd::from([] { return socket(AF_UNIX, SOCK_SEQPACKET | kSocketFlags, 0); });
  if (!result) return Failure{last_error()};
  return result;
}

// Anyone can take or call an abstract name, so the kernel's word on the peer is what counts.
bool Socket::identify_peer() {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(descriptor(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return false;
  peer_process_ = peer.pid;
  // A user namespace shows this id for all users that it does not know. The right to signal the
  // peer tells them apart.
  constexpr uid_t kOverflowUser = 65534;
  return peer.uid == geteuid() &&
         (peer.uid != kOverflowUser || (peer.pid > 0 && kill(peer.pid, 0) == 0) ||
          without_exceptions([] { return has_all_user_ids() ? 0 : -FI_EACCES; }) == 0);
}

Result<Socket> Socket::listen(const Address& name) {
  const SocketName local(name);
  auto result = create();
  if (result && (bind(result->descriptor(), local.get(), local.size()) != 0 ||
                 ::listen(result->descriptor(), SOMAXCONN) != 0)) {
    return Failure{last_error()};
  }
  return result;
}

Result<Socket> Socket::connect_to_version_2(const Address& name) {
  std::array<char, 16> user{};
  std::snprintf(user.data(), user.size(), "%u/", geteuid());
  return connect(name, user.data());
}

Result<Socket> Socket::connect(const Address& name, const char* prefix) {
  const DeferCancellation defer;
  const SocketName remote(name, prefix);
  auto result = create();
  if (!result) return result;
  if (::connect(result->descriptor(), remote.get(), remote.size()) != 0) {
    return Failure{last_error()};
  }
  if (!result->identify_peer()) return Failure{-FI_ECONNREFUSED};
  return result;
}

Result<Socket> Socket::accept() const {
  Socket result;
  result.descriptor_ =
      UnsharedFd::from([this] { return accept4(descriptor(), nullptr, nullptr, kSocketFlags); });
  if (!result) return Failure{last_error()};
  if (!result.identify_peer()) return Failure{-FI_EACCES};
  return result;
}

bool Socket::has_hung_up() const {
  pollfd state{.fd = descriptor(), .events = POLLRDHUP, .revents = 0};
  return poll(&state, 1, 0) > 0;
}

int Socket::send(const ConnMsg& msg, std::span<const int> files) const {
  const DeferCancellation defer;
  ConnMsg copy = msg;
  MsgHeader header(copy);
  auto* rights = reinterpret_cast<cmsghdr*>(header.control.data());
  size_t size = 0;
  for (const int file : files) {
    if (file < 0) continue;
    std::memcpy(CMSG_DATA(rights) + size, &file, sizeof file);
    size += sizeof file;
  }
  rights->cmsg_len = CMSG_LEN(size);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  header.header.msg_controllen = size != 0 ? CMSG_SPACE(size) : 0;
  return sendmsg(descriptor(), &header.header, MSG_NOSIGNAL) < 0 ? last_error() : 0;
}

Result<ReceivedMsg> Socket::receive() const {
  constexpr ssize_t kStablePrefix = 6;
  ReceivedMsg received;
  MsgHeader header(received.msg);
  const ssize_t size = recvmsg(descriptor(), &header.header, MSG_CMSG_CLOEXEC);
  if (size < 0) return Failure{errno == EAGAIN ? -FI_EAGAIN : -FI_ECONNRESET};
  // Even an empty message can bring files, which are ours to close.
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&header.header);
      rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    for (size_t i = 0; CMSG_LEN(i * sizeof(int)) < rights->cmsg_len; ++i) {
      int file = -1;
      std::memcpy(&file, CMSG_DATA(rights) + i * sizeof file, sizeof file);
      received.files[i] = Fd(file);
    }
  }
  if (size == 0) return Failure{-FI_ECONNRESET};
  const ConnMsg& msg = received.msg;
  if (size < kStablePrefix || msg.magic != kConnMsgMagic) return Failure{-FI_EIO};
  if (msg.version != kWireVersion) return received;
  if ((header.header.msg_flags & MSG_CTRUNC) != 0) return Failure{-FI_EMFILE};
  if (size != sizeof msg || (header.header.msg_flags & MSG_TRUNC) != 0) return Failure{-FI_EIO};
  return received;
}

}  // namespace lazyverbs::shm
