// What the protocol asks of a transport. A transport moves bytes, and knows nothing of tags.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "cq/completion.hpp"
#include "mr/address_range.hpp"
#include "mr/mem_handle.hpp"
#include "util/address.hpp"
#include "util/bytes.hpp"

namespace lazyverbs {

inline constexpr size_t kMaxPacketHeader = 128;
inline constexpr size_t kMaxPacketPayload = 8192;
inline constexpr size_t kMaxPacket = kMaxPacketHeader + kMaxPacketPayload;

struct RemoteMemory {
  uint64_t address;
  uint64_t key;
};

// A reliable, ordered path to one peer.
//
// The calls that post need the status Ready, and return false if there is no room until after the
// next progress. No call on an Ep calls back into its user.
class Ep : Immovable {
 public:
  enum class Kind : uint8_t { Loopback, SharedMemory, Verbs };
  enum class Status : uint8_t {
    // If there is work for it, on_ready or on_lost follows.
    Connecting,
    Ready,
    // on_lost follows soon.
    Failing,
  };

  virtual ~Ep() = default;

  Kind kind() const { return kind_; }
  Status status() const { return status_; }

  // Copies the packet, whose header is never empty.
  [[nodiscard]] virtual bool send(Bytes header, IoSlice payload, Completion completion) = 0;

  // Makes `range` usable in read() or write(), or readable by the peer. If that fails, the bytes
  // can still move in pieces of kMaxPacketPayload.
  virtual Result<MemHandle> reg(Bytes range, RegFor purpose, MrDesc desc) = 0;
  // The most that one pin or transfer can cover.
  virtual size_t max_transfer() const = 0;
  // The completion must be tracked. Without a pin, the limit is kMaxPacketPayload.
  [[nodiscard]] virtual bool get(MutableBytes into, const MemHandle* memh, RemoteMemory from,
                                 Completion completion) = 0;
  // With a pin, the slice is contiguous. Without, it is copied, and has the same limit.
  [[nodiscard]] virtual bool put(IoSlice from, const MemHandle* memh, RemoteMemory to,
                                 Completion completion) = 0;

  // Whether a write of no bytes is refused outside its region. Adapters let it pass.
  virtual bool checks_empty_writes() const { return false; }

  // Asks for on_progress() at the Ep's next packet, completion or gain of room. False if room may
  // come without any, so that the caller must keep trying.
  virtual bool notify_on_progress() { return false; }

  // Whether the peer can copy our memory as it reads a packet, without a pin.
  virtual bool can_send_cma() const { return false; }
  // Sends a packet that names such memory. The completion comes when the peer has dealt with it.
  [[nodiscard]] virtual bool send_cma(Bytes /*packet*/, Bytes /*lent*/, Completion /*completion*/) {
    return false;
  }
  // The peer's side of that. On a transport that has no such thing, it is unsupported. -FI_EPERM
  // says that the bytes cannot be had at once. With any other error, the Ep fails.
  [[nodiscard]] virtual int read_cma(uint64_t /*address*/, MutableBytes /*into*/) {
    return -FI_EOPNOTSUPP;
  }

  // After -FI_EPERM for the packet in hand: its bytes come through on_copied(), before any other.
  virtual void request_copy(uint64_t /*address*/, size_t /*size*/) {}

  // Whether a read that has been posted may yet see what a later packet does to the peer's memory.
  virtual bool is_reading() const { return false; }

  // There is work for this Ep, so a failed attempt to connect is worth repeating.
  virtual void connect() {}
  // Finds out if a silent peer is still there; if not, the Ep fails.
  virtual void check() {}
  // True once the peer has all that was sent before the first call with this mark. Call it again
  // after each progress.
  virtual bool flush(FlushMark& mark) = 0;
  // For an endpoint that closes with all its Eps flushed. Call it until it gives true.
  virtual bool close() { return true; }
  // Takes a packet that is too short to be its user's. False if it is not the transport's either.
  virtual bool on_signal(Bytes /*signal*/) { return false; }
  // It has long been without a connection, and can be dropped if nothing refers to its peer.
  virtual bool is_long_idle() const { return false; }
  // Fails the Ep, and drops whatever else the peer has sent.
  virtual void abort(int error) = 0;

 protected:
  Ep(Kind kind, Status status) : kind_(kind), status_(status) {}
  void set_status(Status status) { status_ = status; }

 private:
  const Kind kind_;
  Status status_;
};

// A peer, as far as transports know it.
struct Route {
  Address address;
  std::unique_ptr<Ep> ep;
};

// A transport's user. Called under the domain's lock, from a poll or from the async thread.
class IfaceEvents {
 public:
  virtual Route& route_to(const Address& address) = 0;
  // From now on, that transport must be polled.
  virtual void on_iface_opened() noexcept = 0;
  virtual void on_ready(Route& route) noexcept = 0;
  // The Ep takes nothing new until on_ready, which needs connect(). Nothing is lost.
  virtual void on_paused(Route& route) noexcept = 0;
  // Comes before that on_ready, if the peer no longer knows what went before the pause.
  virtual void on_restarted(Route& route) noexcept = 0;
  virtual bool has_work_with(Route& route) const noexcept = 0;
  // Once for each notify_on_progress(), before the poll ends.
  virtual void on_progress(Route& route) noexcept = 0;
  virtual void on_packet(Route& route, Bytes packet) noexcept = 0;
  virtual void on_copied(Route& route, Bytes bytes) noexcept = 0;
  // Whether the peer has been told that it may read these bytes without a key.
  virtual bool has_exposed(Route& route, AddressRange range) const noexcept = 0;
  virtual void on_completion(Route& route, Completion completion, int error,
                             int device_status) noexcept = 0;
  // Comes after the Ep's last packet and completion. The route then has no Ep, or one that
  // is connecting afresh.
  virtual void on_lost(Route& route, int error) noexcept = 0;
  // In place of that: the peer is out of reach of shared memory, and nothing has been sent.
  virtual void on_unreachable(Route& route, int error) noexcept = 0;
  // Polls until all that has happened so far is handled. False if there was nothing.
  virtual bool drain() noexcept = 0;

 protected:
  ~IfaceEvents() = default;
};

}  // namespace lazyverbs
