// What the protocol asks of a path to one peer. A transport moves bytes, and knows nothing of tags.
// tests/transport/ holds every transport to this file and to iface.hpp.
#pragma once

#include <memory>

#include "cq/completion.hpp"
#include "mr/mem_handle.hpp"
#include "util/address.hpp"
#include "util/bytes.hpp"

namespace lazyverbs {

inline constexpr size_t kMinPacketHeader = 16;
inline constexpr size_t kMaxPacketHeader = 128;
inline constexpr size_t kMaxPacketPayload = 8192;
inline constexpr size_t kMaxPacket = kMaxPacketHeader + kMaxPacketPayload;

// Below this, a further rail gains less than it costs to use.
inline constexpr size_t kLeastStriped = size_t{256} << 10;

// A value of fi_lazyverbs_link, under which the statistics count a transport's traffic.
using TransportId = uint8_t;
inline constexpr size_t kMaxTransports = 4;

struct RemoteMemory {
  uint64_t address;
  uint64_t key;
};

// The base of what short sends go straight to. all.hpp says what such a type has.
struct ShortQueue {};

struct ShortPath {
  ShortQueue* queue = nullptr;

  size_t max_packet = 0;
};

// Cross-memory attach: the two sides of an Ep read each other's memory without registering it.
class Cma {
 public:
  // Whether the peer can read a message of this size from us, and that beats sending its bytes.
  virtual bool suits_cma(size_t size) const = 0;
  // Sends a packet that names `payload`. It is complete when the peer has dealt with the packet.
  [[nodiscard]] virtual bool send_cma(Bytes packet, Bytes payload, Completion comp) = 0;
  // Gives -FI_EPERM if the system forbids it. With any other error, the Ep has failed.
  [[nodiscard]] virtual int read_cma(uint64_t address, MutableBytes into) = 0;
  // After -FI_EPERM for the packet in hand: its bytes come through on_copied(), before any other.
  virtual void request_copy(uint64_t address, size_t size) = 0;

 protected:
  ~Cma() = default;
};

// A reliable, ordered path to one peer. No call on it calls back into its user.
class Ep : Immovable {
 public:
  enum class Status : uint8_t {
    // After connect(), on_ready or on_lost follows.
    Connecting,
    Ready,
    // on_lost follows soon.
    Failing,
  };

  virtual ~Ep() = default;
  TransportId transport() const { return transport_; }
  Status status() const { return status_; }

  // Posting needs the status Ready, and gives false if there is no room until after some progress.
  // Completions come in the order of posting.

  // Copies the packet, except perhaps a payload with a descriptor.
  [[nodiscard]] virtual bool send(Bytes header, IoSlice payload, Completion comp) = 0;
  // The same for a packet that the peer must handle even if its application makes no call. `comp`
  // is not tracked.
  [[nodiscard]] virtual bool send_solicited(Bytes header, IoSlice payload, Completion comp) {
    return send(header, payload, comp);
  }
  // Both reach a region of the peer's. With a handle the local bytes are contiguous; without, they
  // are copied, up to kMaxPacketPayload. A get's completion must be tracked.
  [[nodiscard]] virtual bool get(MutableBytes into, const MemHandle* memh, RemoteMemory from,
                                 Completion comp) = 0;
  [[nodiscard]] virtual bool put(IoSlice from, const MemHandle* memh, RemoteMemory to,
                                 Completion comp) = 0;
  // As get(), of bytes that the peer has exposed with reg() for RemoteReading. If the Ep
  // stripes(), so does this.
  [[nodiscard]] virtual bool get_exposed(MutableBytes into, const MemHandle* memh,
                                         RemoteMemory from, Completion comp) {
    return get(into, memh, from, comp);
  }
  // A get whose bytes nobody wants. It only finds out whether the access is allowed.
  [[nodiscard]] virtual bool probe(MutableBytes scratch, RemoteMemory at, Completion comp) {
    return get(scratch, nullptr, at, comp);
  }
  // Whether it has several rails. That holds until on_lost or on_restarted.
  virtual bool stripes() const { return false; }
  // A put or a get for such an Ep. These complete in order among themselves, but their bytes keep
  // no order at all, and flush() does not wait for them. The completion must be tracked.
  [[nodiscard]] virtual bool stripe(bool /*is_write*/, MutableBytes /*local*/,
                                    const MemHandle& /*memh*/, RemoteMemory /*remote*/,
                                    Completion /*comp*/) {
    return false;
  }
  // If it fails, the bytes can still be copied.
  virtual Result<MemHandle> reg(Bytes range, RegFor purpose, MrDesc desc) = 0;
  // Holds back what is posted until Iface::ring_doorbells(). False if that would gain nothing.
  virtual bool begin_batch() { return false; }
  // Asks for on_progress() at the Ep's next packet, completion or gain of room. False if room may
  // come without any, so that the caller must keep trying.
  virtual bool notify_on_progress() { return false; }

  // The most that one handle or transfer can cover.
  virtual size_t max_transfer() const = 0;
  // Whether a handle from reg() lets it move device memory. No other call may be given any.
  virtual bool reaches_device_memory() const { return false; }

  // Whether the peer's adapter serves puts and gets, and so needs its own keys. Otherwise its
  // processor does, in order with the packets, and they name a region by its handle. Only a
  // processor refuses a put of no bytes outside its region.
  virtual bool needs_rkeys() const { return false; }
  // Whether a get that has been posted may yet see what a later packet does to the peer's memory.
  virtual bool is_reading() const { return false; }
  // Both are optional, and valid until on_paused or on_lost.
  virtual ShortPath short_path() const { return {}; }
  virtual Cma* cma() const { return nullptr; }

  // The rest may be called with any status.

  // There is work for this Ep, so it connects if it is idle, and repeats a failed attempt.
  virtual void connect() {}
  // Finds out if a silent peer is still there; if not, the Ep fails.
  virtual void check() {}
  // True once the peer has all that was sent before the first call with this mark. Call it again
  // after each progress.
  virtual bool flush(FlushMark& mark) = 0;
  // Tells the peer that our endpoint closes. Flush first, and call it until it gives true.
  virtual bool close() { return true; }
  // Both sides have given up the connection by agreement.
  virtual bool is_idle() const { return false; }
  // It has long been without a connection, and can be dropped if nothing refers to its peer.
  virtual bool is_long_idle() const { return false; }
  // Fails the Ep, and drops whatever else the peer has sent.
  virtual void abort(int error) = 0;
  // Fails it too, but still delivers what has arrived. It may have to be repeated, if the
  // connection was ending by agreement.
  virtual void disconnect(int error) { abort(error); }

 protected:
  Ep(TransportId transport, Status status) : transport_(transport), status_(status) {}
  void set_status(Status status) { status_ = status; }

 private:
  const TransportId transport_;
  Status status_;
};

// A peer, as far as transports know it.
struct Route {
  Address address;
  std::unique_ptr<Ep> ep;
};

}  // namespace lazyverbs
