// A connector's half of a connection, as the state machine sees it.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>

#include "util/address.hpp"
#include "util/bytes.hpp"
#include "util/log.hpp"

namespace lazyverbs {

class QueuePair;
struct Port;

// What InfiniBand and RoCE carry with a request; an acceptance and a rejection carry more. A
// receiver sees the full length whatever was sent, zero-padded.
inline constexpr size_t kMaxRequestData = 56;

class PrivateData {
 public:
  PrivateData() = default;
  explicit PrivateData(Bytes bytes) : size_(std::min(bytes.size(), bytes_.size())) {
    std::copy_n(bytes.begin(), size_, bytes_.begin());
  }
  Bytes bytes() const { return {bytes_.data(), size_}; }

 private:
  std::array<std::byte, 255> bytes_{};
  size_t size_ = 0;
};

struct CmEvent {
  enum class Kind : uint8_t {
    AddressResolved,
    RouteResolved,
    // Of either resolution.
    ResolutionFailed,
    // The peer accepted our request, and waits for confirm().
    Response,
    Established,
    // Rejected or unreachable.
    Failed,
    Disconnected,
    DeviceRemoved,
  };

  Kind kind;
  int error = 0;
  Bytes data{};
  // For a rejection: it is not the kernel's, for lack of a listener.
  bool is_from_listener = false;
};

inline void log_wrong_adapter(const Address& local) {
  LV_WARN(EP_CTRL,
          "a connection of %s goes through another adapter than its own; where adapters share a "
          "subnet, set the sysctls arp_ignore=1 and arp_announce=2, and give each its own routes",
          local.host_text().c_str());
}

class CmId {
 public:
  CmId() = default;
  CmId(const CmId&) = delete;
  CmId& operator=(const CmId&) = delete;
  // Releases the port. A connection that is still up is disconnected, and a request rejected.
  virtual ~CmId() = default;

  virtual int bind(const Address& local) = 0;
  virtual void set_traffic_class(uint8_t /*value*/) {}
  // Where our own endpoint listens, for a connector whose peer must call it to disconnect.
  virtual void set_listening_port(uint16_t /*port*/) {}
  virtual int listen(int backlog) = 0;
  virtual int resolve_address(const Address& local, const Address& remote,
                              std::chrono::milliseconds timeout) = 0;
  virtual int resolve_route(std::chrono::milliseconds timeout) = 0;
  virtual int connect(const QueuePair& qp, Bytes data) = 0;
  // If not, destroying the id or its QP blocks from connect() until the kernel has an outcome.
  virtual bool can_withdraw_request() const { return true; }
  // Both bring the QP to RTS. After a timeout, they can be called again.
  virtual int confirm(const QueuePair& qp) = 0;
  virtual int accept(const QueuePair& qp, Bytes data) = 0;
  // Data has come in, but the peer's confirmation has not.
  virtual void notify_established() = 0;
  virtual void reject(Bytes data) = 0;
  virtual void disconnect() = 0;

  virtual Address local_address() const = 0;
  virtual Address remote_address() const = 0;
  virtual bool is_on(const Port& port) const = 0;
};

}  // namespace lazyverbs
