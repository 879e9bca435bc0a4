#pragma once

#include "api/endpoint.hpp"
#include "api/info/offer.hpp"
#include "msg/qp.hpp"

namespace lazyverbs {

// The message calls of everything whose operations go straight to the device: MSG and DGRAM
// endpoints, and shared receive contexts.
class DirectEndpoint : public Endpoint {
 protected:
  DirectEndpoint(Domain& domain, const fi_info& info, void* context, size_t fclass = FI_CLASS_EP);

  // Puts in the message calls, and refuses all others.
  void install_message_calls();
  // Logs, and fails unless the domain's keys and descriptors are the device's own.
  static int check_domain(const Domain& domain, bool for_datagrams);
  uint64_t unkept_flags() const override { return Endpoint::unkept_flags() | FI_MATCH_COMPLETE; }

  size_t send_depth() const { return send_depth_; }
  size_t receive_depth() const { return receive_depth_; }

  // The general paths, under the lock. A request comes with its opcode and its data.
  virtual int send(ibv_send_wr& request, const msg::Buffer& buffer, fi_addr_t dest,
                   Completion comp) = 0;
  virtual int receive(const msg::Buffer& buffer, void* context, uint64_t flags) = 0;

  // It has room for an inject's bytes from device memory.
  struct TransmitBuffer : msg::Buffer {
    std::array<std::byte, kDirectInjectSize> copy;
  };

  // Checks a transmit call's buffer and flags. Gives a libfabric result.
  int prepare(TransmitBuffer& buffer, std::span<const iovec> parts, void** descs, uint64_t flags);
  static Completion completion_for(void* context, uint64_t flags);
  // Posts a receive on the QP, or if that is broken, ends it as the device ends the others.
  int receive_on(msg::Qp& qp, const msg::Buffer& buffer, void* context, uint64_t flags);

  // That path does not look at what a descriptor is for.
  void open_fast_receives(msg::Receives& receives) {
    if (domain().device_copier() == nullptr || !receives.is_filled_by_cpu()) receiving_ = &receives;
  }

  // Where the fast paths go, or null while they are closed.
  msg::Qp* sending_ = nullptr;
  msg::Receives* receiving_ = nullptr;

 private:
  static DirectEndpoint& of(fid_ep* ep) { return static_cast<DirectEndpoint&>(*ep); }
  static BiasedLock::Gate& gate_of(fid_ep* ep) { return of(ep).gate(); }
  static ssize_t receive_inside(fid_ep* ep, void* buffer, size_t size, void* desc, fi_addr_t source,
                                void* context);
  static ssize_t send_inside(fid_ep* ep, const void* buffer, size_t size, void* desc,
                             fi_addr_t dest, void* context);
  static ssize_t inject_inside(fid_ep* ep, const void* buffer, size_t size, fi_addr_t dest);
  static fi_ops_msg message_calls();
  int take_parts(msg::Buffer& buffer, std::span<const iovec> parts, void** descs);

  void on_flags_changed() override;
  ssize_t send_general(const fi_msg& message, uint64_t flags) noexcept;
  ssize_t receive_general(const fi_msg& message, uint64_t flags) noexcept;
  ssize_t send_one(const void* buffer, size_t size, void* desc, fi_addr_t dest, void* context,
                   uint64_t flags) noexcept;
  ssize_t receive_one(void* buffer, size_t size, void* desc, void* context) noexcept;

  // The completion's flags for a send with the default flags, or zero if those rule out the fast
  // path.
  uint64_t short_flags_ = 0;
  const size_t send_depth_;
  const size_t receive_depth_;
};

}  // namespace lazyverbs
