#include "fabric/site/packet_capture.hpp"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <net/if.h>
#include <netpacket/packet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstring>

#include "support/files.hpp"
#include "support/progress.hpp"

namespace site {
namespace {

constexpr uint32_t kWord = 4;
constexpr uint32_t kChecksumSize = 4;
constexpr uint32_t kLongestPacket = 4096;
constexpr int kRocePort = 4791;

}  // namespace

PacketCapture::PacketCapture(const std::string& device, const std::string& message)
    : message_(message), socket_(socket(AF_PACKET, SOCK_DGRAM | SOCK_CLOEXEC, 0)) {
  CHECK(socket_ >= 0);
  CHECK(!message.empty() && message.size() % kWord == 0);
  uint32_t last_word = 0;
  std::memcpy(&last_word, &message[message.size() - kWord], kWord);
  sock_filter steps[] = {
      {BPF_LD | BPF_W | BPF_LEN, 0, 0, 0},
      {BPF_ALU | BPF_SUB | BPF_K, 0, 0, kWord + kChecksumSize},
      {BPF_MISC | BPF_TAX, 0, 0, 0},
      {BPF_LD | BPF_W | BPF_IND, 0, 0, 0},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, ntohl(last_word)},
      {BPF_RET | BPF_K, 0, 0, kLongestPacket},
      {BPF_RET | BPF_K, 0, 0, 0},
  };
  const sock_fprog filter{std::size(steps), steps};
  CHECK_EQ(setsockopt(socket_, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter), 0);

  const std::string interface = support::read_file("/sys/class/infiniband/" + device + "/parent");
  sockaddr_ll place{};
  place.sll_family = AF_PACKET;
  place.sll_protocol = htons(ETH_P_ALL);
  place.sll_ifindex = static_cast<int>(if_nametoindex(interface.c_str()));
  CHECK(place.sll_ifindex != 0);
  CHECK_EQ(bind(socket_, reinterpret_cast<const sockaddr*>(&place), sizeof place), 0);
}

PacketCapture::~PacketCapture() { close(socket_); }

Packet PacketCapture::await() const {
  uint8_t bytes[kLongestPacket] = {};
  support::wait_until("the message's packet", [&] {
    const ssize_t size = recv(socket_, bytes, sizeof bytes, MSG_DONTWAIT);
    return size > 0 &&
           memmem(bytes, static_cast<size_t>(size), message_.data(), message_.size()) != nullptr;
  });
  const int version = bytes[0] >> 4;
  const bool is_ipv6 = version == 6;
  const uint8_t* udp = bytes + (is_ipv6 ? 40 : 20);
  CHECK_EQ(bytes[is_ipv6 ? 6 : 9], IPPROTO_UDP);
  CHECK_EQ((udp[2] << 8) | udp[3], kRocePort);
  return {version, is_ipv6 ? static_cast<uint8_t>((bytes[0] << 4) | (bytes[1] >> 4)) : bytes[1]};
}

}  // namespace site
