// A peer written on librdmacm alone, from docs/wire-protocol.md, which can break any of its rules.
#pragma once

#include <rdma/rdma_cma.h>

#include <deque>
#include <memory>

#include "faults/support/fault_node.hpp"
#include "support/packet.hpp"

namespace faults {

enum class Refusal : uint8_t { None, Version, Crossed, Stale, WrongAddress };

struct Handshake {
  char magic[4] = {'L', 'Z', 'V', 'R'};
  uint8_t version = 5;
  Refusal refusal = Refusal::None;
  uint16_t port = 0;
  uint64_t incarnation = 1;
  uint64_t attempt = 1;
  uint64_t session = 0;
  uint64_t proof = 0;
  uint8_t context = 0;
  uint8_t peer_context = 0;
  uint8_t flags = 0;
  uint8_t rails = 0;
  uint8_t name_end[4] = {};
};

template <class T, auto Release>
struct Releaser {
  void operator()(T* object) const { Release(object); }
};

template <class T, auto Release>
using Raw = std::unique_ptr<T, Releaser<T, Release>>;

// One id with an event channel of its own.
class RawId {
 public:
  // Bound to the second test port.
  RawId();
  // Takes over a request.
  explicit RawId(rdma_cm_id* request);

  [[nodiscard]] rdma_cm_id* get() const { return id_.get(); }
  [[nodiscard]] Address name() const;

  struct CmEvent {
    rdma_cm_event_type type;
    rdma_cm_id* id;
    std::string data;
  };
  std::optional<CmEvent> take_event() const;
  [[nodiscard]] CmEvent await_event() const;

 private:
  Raw<rdma_event_channel, rdma_destroy_event_channel> channel_;
  Raw<rdma_cm_id, rdma_destroy_id> id_;
};

class RawConnection {
 public:
  // Asks with this private data. See is_accepted() and reply().
  RawConnection(const Address& to, const std::string& request);
  // Accepts the listener's next request with this private data.
  RawConnection(const RawId& listener, const std::string& answer);

  [[nodiscard]] bool is_accepted() const { return is_accepted_; }
  [[nodiscard]] const std::string& reply() const { return reply_; }

  // These wait for the device's verdict.
  ibv_wc_status send(const std::string& packet);
  ibv_wc_status read(const wire::RndvFrag& from, std::string& bytes);
  ibv_wc_status write(const wire::RndvFrag& to);

  // The next packet that is not empty.
  std::string receive();
  bool is_disconnected();

 private:
  void create_queues();
  void post_receive(uint64_t slot);
  ibv_wc_status transfer(ibv_wr_opcode opcode, const wire::RndvFrag& remote);
  void poll_queue();

  std::string memory_;
  RawId id_;
  Raw<ibv_pd, ibv_dealloc_pd> pd_;
  Raw<ibv_mr, ibv_dereg_mr> region_;
  Raw<ibv_cq, ibv_destroy_cq> cq_;
  Raw<rdma_cm_id, rdma_destroy_qp> qp_;
  bool is_accepted_ = false;
  bool is_disconnected_ = false;
  std::string reply_;
  std::optional<ibv_wc_status> verdict_;
  std::deque<std::string> packets_;
};

// A listener that gives the peer its name.
class RawPeer : public RawId {
 public:
  RawPeer();

  [[nodiscard]] Handshake handshake(uint64_t attempt = 1) const {
    return {.port = name().port(), .attempt = attempt};
  }
  // By the rules, up to and including the empty packet.
  [[nodiscard]] std::unique_ptr<RawConnection> connect(const FaultNode& node,
                                                       uint64_t attempt = 1) const;
};

}  // namespace faults
