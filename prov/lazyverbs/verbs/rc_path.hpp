// Connecting a reliable queue pair by hand, without the kernel's connection manager.
#pragma once

#include <array>
#include <chrono>
#include <optional>

#include "verbs/queue_pair.hpp"

namespace lazyverbs {

// What each end must know of the other. It is part of the wire format.
struct QpAddress {
  // Whether a peer's can be handed to a device.
  bool is_valid() const;

  std::array<uint8_t, 16> gid{};
  uint32_t qp_number = 0;
  // Its first packet sequence number.
  uint32_t psn = 0;
  uint16_t lid = 0;
  uint16_t partition_key = 0;
  // An ibv_gid_type and an ibv_mtu.
  uint8_t gid_type = 0;
  uint8_t mtu = 0;
  // Concurrent RDMA reads that it can serve, and make.
  uint8_t reads_in = 0;
  uint8_t reads_out = 0;
  // Not zero if even a packet within the subnet needs a global route header, as with SR-IOV.
  uint8_t needs_grh = 0;
  uint8_t service_level = 0;
  uint8_t traffic_class = 0;
  std::array<uint8_t, 5> reserved{};
};
static_assert(sizeof(QpAddress) == 40);

struct LocalQp {
  QpAddress address;
  uint16_t pkey_index = 0;
  uint8_t gid_index = 0;
};

// Finds the GID, LID, MTU and P_Key. `local` picks the GID on RoCE and the P_Key on InfiniBand, if
// it is an address of the port. An acceptor passes the `peer`, whose choices it then follows. It
// gives -FI_EADDRNOTAVAIL if the port has nothing that fits. A failure is logged.
Result<LocalQp> describe_qp(const QueuePair& qp, const Address& local,
                            std::optional<uint8_t> traffic_class, const QpAddress* peer = nullptr);

// The attributes of both transitions, apart from the state.
ibv_qp_attr path_between(const LocalQp& own, const QpAddress& peer, uint8_t port);

// Brings it from INIT to RTS. After -FI_ETIMEDOUT it can be called again.
[[nodiscard]] int connect_qp(const QueuePair& qp, const LocalQp& own, const QpAddress& peer);

// Where a dead link costs only a move to another rail, it is worth finding out sooner.
uint8_t default_ack_timeout(const PdRef& pd);
// The least time for which the adapter tries before it gives up on a silent peer.
std::chrono::nanoseconds least_time_to_give_up(const PdRef& pd);
// The longest acknowledgement timeout, up to the default, with which an adapter gives up on a
// silent peer within half of `patience`.
uint8_t ack_timeout_within(std::chrono::milliseconds patience, unsigned retries);

}  // namespace lazyverbs
