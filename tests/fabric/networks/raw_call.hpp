// The TCP connector's messages on plain sockets, from docs/wire-protocol.md.
#pragma once

#include <optional>
#include <string>

#include "support/address.hpp"

namespace networks {

enum class Kind : uint8_t { Request = 1, Reply, Reject, Busy, NoPath, Translated, Disconnect };

struct Msg {
  char magic[4] = {'L', 'Z', 'V', 'T'};
  uint8_t version = 1;
  Kind kind = Kind::Request;
  uint8_t data_size = 48;
  uint8_t reserved = 0;
  uint64_t key = 2;
  uint8_t ip[16] = {};
  uint16_t port = 1;
  uint8_t more_reserved[6] = {};

  uint8_t gid[16] = {};
  uint32_t qp_number = 0xfffff0;
  uint32_t psn = 0;
  uint16_t lid = 0;
  uint16_t partition_key = 0xffff;
  uint8_t gid_type = 2;
  uint8_t mtu = 3;
  uint8_t reads[2] = {1, 1};
  uint8_t needs_grh = 0;
  uint8_t service_level = 0;
  uint8_t rest_of_qp[6] = {};

  // The endpoints' handshake.
  char handshake_magic[4] = {'L', 'Z', 'V', 'R'};
  uint8_t wire_version = 5;
  uint8_t refusal = 0;
  uint16_t listening_port = 1;
  uint64_t incarnation = 1;
  uint64_t attempt = 1;
  uint8_t rest_of_data[32] = {};

  [[nodiscard]] std::string bytes() const {
    return {reinterpret_cast<const char*>(this), sizeof *this};
  }
};
static_assert(sizeof(Msg) == 136);

// One that a RawSocket may send by the rules, for a queue pair that does not exist.
Msg good_request();

// Its end is on test_port(1). Waiting on it polls this thread's nodes.
class RawSocket {
 public:
  // A listener.
  RawSocket();
  explicit RawSocket(const support::Address& to);
  explicit RawSocket(int descriptor) : descriptor_(descriptor) {}
  RawSocket(const RawSocket&) = delete;
  RawSocket& operator=(const RawSocket&) = delete;
  ~RawSocket();

  [[nodiscard]] support::Address name() const;
  [[nodiscard]] RawSocket accept() const;
  void send(const std::string& bytes) const;
  [[nodiscard]] bool is_cut_off() const;
  // Nothing if the other side hangs up first.
  [[nodiscard]] std::optional<Msg> receive() const;

 private:
  int descriptor_;
};

// The answer to these bytes, if there is any.
std::optional<Msg> call(const support::Address& to, const std::string& bytes);

// Those of this process, listeners too.
size_t count_tcp_sockets();

}  // namespace networks
