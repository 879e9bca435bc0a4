// A peer written on librdmacm alone, from docs/wire-protocol.md, which can break any of its rules.
#pragma once

#include <rdma/rdma_cma.h>

#include <deque>
#include <memory>

#include "faults/support/site.hpp"

namespace faults {

template <class... Fields>
std::string pack(const Fields&... fields) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&fields), sizeof fields), ...);
  return bytes;
}

template <class T>
T unpack(const std::string& bytes, size_t offset = 0) {
  CHECK_LE(offset + sizeof(T), bytes.size());
  T value{};
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value, offset);
  return value;
}

namespace wire {

enum class Refusal : uint8_t { None, Version, Crossed, Stale, WrongAddress };

struct Handshake {
  char magic[4] = {'L', 'Z', 'V', 'R'};
  uint8_t version = 2;
  Refusal refusal = Refusal::None;
  uint16_t port = 0;
  uint64_t incarnation = 1;
  uint64_t attempt = 1;
  uint64_t session = 0;
  uint64_t proof = 0;
};

enum class Type : uint8_t {
  Message = 1,
  Start,
  More,
  Offer,
  Pull,
  Grant,
  Data,
  Release,
  Done,
  Ack,
  Throttle,
  Written,
  Atomic,
  Result
};

constexpr uint8_t kTagged = 1;
constexpr uint8_t kHasData = 2;

struct Header {
  Type type{};
  uint8_t flags = 0;
  uint16_t zero = 0;
  uint32_t id = 0;
  uint64_t value = 0;
};

struct Grant {
  uint64_t address = 0;
  uint32_t key = 0;
  uint32_t size = 0;
};

}  // namespace wire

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

  struct News {
    rdma_cm_event_type type;
    rdma_cm_id* id;
    std::string data;
  };
  std::optional<News> news() const;
  [[nodiscard]] News await_news() const;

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
  ibv_wc_status read(const wire::Grant& from, std::string& bytes);
  ibv_wc_status write(const wire::Grant& to);

  // The next packet that is not empty.
  std::string receive();
  bool is_disconnected();

 private:
  void create_queues();
  void post_receive(uint64_t slot);
  ibv_wc_status transfer(ibv_wr_opcode opcode, const wire::Grant& remote);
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

  [[nodiscard]] wire::Handshake handshake(uint64_t attempt = 1) const {
    return {.port = name().port(), .attempt = attempt};
  }
  // By the rules, up to and including the empty packet.
  [[nodiscard]] std::unique_ptr<RawConnection> connect(const Site& site,
                                                       uint64_t attempt = 1) const;
};

}  // namespace faults
