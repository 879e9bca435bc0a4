#include "fabric/local/raw_socket.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "support/progress.hpp"

namespace local {

using namespace support;

namespace {

constexpr int kSocketFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;
constexpr size_t kMostFiles = 8;

// Calls bind or connect.
int call_with_name(decltype(::connect)* call, int descriptor, const Address& name) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const size_t length = socket_name(name).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return call(descriptor, reinterpret_cast<const sockaddr*>(&address),
              static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length));
}

struct MsgHeader {
  MsgHeader(void* bytes, size_t size) : part{bytes, size} {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control;
    header.msg_controllen = sizeof control;
  }

  iovec part;
  alignas(cmsghdr) char control[CMSG_SPACE(kMostFiles * sizeof(int))] = {};
  msghdr header{};
};

}  // namespace

File::File(int descriptor) : descriptor_(descriptor) { CHECK(descriptor >= 0); }

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

File File::shared(size_t size, int seals) {
  File file(memfd_create("raw peer", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  CHECK_EQ(ftruncate(file.get(), static_cast<off_t>(size)), 0);
  CHECK_EQ(fcntl(file.get(), F_ADD_SEALS, seals), 0);
  return file;
}

Files liveness_and_doorbell() {
  Files files;
  for (int i = 0; i < 2; ++i) files.push_back(File::shared(static_cast<size_t>(getpagesize())));
  return files;
}

std::string socket_name(const Address& name) {
  return "lazyverbs/" + name.host() + ":" + std::to_string(name.port());
}

RawSocket::RawSocket() : file_(socket(AF_UNIX, SOCK_SEQPACKET | kSocketFlags, 0)) {}

Address RawSocket::bind() {
  Address name;
  name.v4.sin_family = AF_INET;
  name.v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  // Below the ports that endpoints pick.
  for (auto port = static_cast<uint16_t>(1024 + (getpid() % 30000));; ++port) {
    name.v4.sin_port = htons(port);
    if (call_with_name(::bind, file_.get(), name) == 0) return name;
    CHECK_EQ(errno, EADDRINUSE);
  }
}

void RawSocket::listen() const { CHECK_EQ(::listen(file_.get(), 8), 0); }

RawSocket RawSocket::accept() const {
  int caller = -1;
  wait_until("a caller", [&] {
    caller = accept4(file_.get(), nullptr, nullptr, kSocketFlags);
    return caller >= 0 || errno != EAGAIN;
  });
  return RawSocket(File(caller));
}

void RawSocket::connect(const Address& name) const {
  CHECK_EQ(call_with_name(::connect, file_.get(), name), 0);
}

bool RawSocket::try_send(const std::string& bytes, const Files& files) const {
  CHECK_LE(files.size(), kMostFiles);
  MsgHeader header(const_cast<char*>(bytes.data()), bytes.size());
  cmsghdr* rights = CMSG_FIRSTHDR(&header.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(files.size() * sizeof(int));
  for (size_t i = 0; i < files.size(); ++i) {
    const int descriptor = files[i].get();
    std::memcpy(CMSG_DATA(rights) + (i * sizeof(int)), &descriptor, sizeof(int));
  }
  header.header.msg_controllen = files.empty() ? 0 : CMSG_SPACE(files.size() * sizeof(int));
  ssize_t sent = 0;
  // Other tests of this user's may have many descriptors in flight.
  wait_until("room for descriptors", [&] {
    sent = sendmsg(file_.get(), &header.header, MSG_NOSIGNAL);
    return sent >= 0 || errno != ETOOMANYREFS;
  });
  if (sent >= 0) return true;
  CHECK(errno == EPIPE || errno == ECONNRESET);
  return false;
}

void RawSocket::send(const std::string& bytes, const Files& files) const {
  CHECK(try_send(bytes, files));
}

std::optional<ReceivedMsg> RawSocket::receive() const {
  ReceivedMsg received;
  MsgHeader header(&received.msg, sizeof received.msg);
  ssize_t size = 0;
  wait_until("a message or the end of a socket", [&] {
    size = recvmsg(file_.get(), &header.header, MSG_CMSG_CLOEXEC);
    return size >= 0 || errno != EAGAIN;
  });
  if (size <= 0) return {};
  CHECK_EQ(size, sizeof received.msg);
  CHECK_EQ(received.msg.magic, ConnMsg().magic);
  const cmsghdr* rights = CMSG_FIRSTHDR(&header.header);
  for (size_t at = 0; rights != nullptr && CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(rights) + at, sizeof descriptor);
    received.files.emplace_back(descriptor);
  }
  return received;
}

void RawSocket::expect_end() const {
  while (const std::optional<ReceivedMsg> received = receive()) {
    const MsgKind kind = received->msg.kind;
    CHECK(kind == MsgKind::Refused || kind == MsgKind::WrongKey || kind == MsgKind::Wakeup);
    CHECK_EQ(received->files.size(), 0);
  }
}

}  // namespace local
