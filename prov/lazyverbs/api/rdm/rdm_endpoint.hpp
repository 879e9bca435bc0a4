#pragma once

#include <rdma/fi_tagged.h>
#include <optional>

#include "api/device_region.hpp"
#include "api/endpoint.hpp"
#include "api/info/offer.hpp"
#include "api/one_sided_calls.hpp"
#include "api/rdm/rdm_listener.hpp"
#include "api/rdm/socket_av.hpp"
#include "rdm/worker.hpp"

namespace lazyverbs {

class RdmSharedReceiveContext;

// FI_EP_RDM. The files rdm_sends.cpp, rdm_receives.cpp and rdm_one_sided.cpp have its data calls.
class RdmEndpoint final : public Endpoint {
 public:
  static int open(Domain& domain, const fi_info& info, fid_ep** result, void* context);
  ~RdmEndpoint() override;

  // For one that is opened from `info`, scalable or not. A failure is logged.
  static Result<Address> local_address_for(Domain& domain, const fi_info& info);

  // The most elements in one atomic, or zero if there is no such operation.
  static size_t atomic_limit(const Domain& domain, AtomicKind kind, fi_datatype datatype, fi_op op);
  static size_t element_size(fi_datatype datatype);

 private:
  friend class ContextPair;
  friend class RdmCalls;
  friend class RdmReceives;
  friend class RdmWrites;
  template <uint64_t, class>
  friend class RdmSends;
  friend class OneSidedCalls<RdmEndpoint>;

  // `index` is its place in a scalable endpoint, whose listener it then shares.
  RdmEndpoint(Domain& domain, const fi_info& info, std::shared_ptr<RdmListener> listener,
              std::optional<uint8_t> index, void* context);

  void direct_receives(uint64_t caps);
  // Ends the operations of one direction that are under way. It takes the lock.
  void abandon(uint64_t direction, bool was_flushed);
  void warn_of_untaken_messages();

  int on_enable() override;
  void on_flags_changed() override;
  int bind_other(Object& other) override;
  int cancel(void* context) override;
  size_t* option(int name) override;
  int permit_shared_memory(bool is_permitted) override {
    return listener_->permit_shared_memory(is_permitted);
  }
  void install_message_calls();
  template <class Table>
  Table* message_calls() const;
  // Gives `error` back. fi_msg(3) has a refused call send what FI_MORE has held back.
  int refused(int error) noexcept;
  int get_name(void* buffer, size_t* room) { return listener_->get_name(buffer, room); }
  int set_name(void* name, size_t size) { return listener_->set_name(name, size); }

  // Each fills in its part of a table. They are in rdm_sends.cpp and rdm_receives.cpp.
  static void add_sends(fi_ops_tagged& table, bool resumes, bool hmem);
  static void add_sends(fi_ops_msg& table, bool resumes, bool hmem);
  template <class Queues>
  static void add_sends_through(fi_ops_tagged& table, bool hmem);
  template <class Queues>
  static void add_sends_through(fi_ops_msg& table, bool hmem);
  static void add_receives(fi_ops_tagged& table);
  static void add_receives(fi_ops_msg& table);
  void install_one_sided_calls();
  void install_short_writes();
  template <class Queues, bool ProviderKeys>
  static fi_ops_rma with_short_writes(fi_ops_rma table, bool hmem);
  ssize_t post_rma(const fi_msg_rma& message, uint64_t flags);
  ssize_t post_rma_locked(const fi_msg_rma& message, uint64_t flags);
  ssize_t post_atomic(AtomicKind kind, const fi_msg_atomic& message, AtomicArrays compare,
                      AtomicArrays result, uint64_t flags);
  int check_atomic(AtomicKind kind, fi_datatype datatype, fi_op op, size_t* count);

  // Or-ed into a receive's source: all ones, which is FI_ADDR_UNSPEC, unless it may be directed.
  fi_addr_t source_mask(bool is_tagged) const {
    return is_tagged ? tagged_source_mask_ : untagged_source_mask_;
  }

  // Only for an enabled endpoint.
  Worker& worker() { return *worker_; }  // NOLINT(bugprone-unchecked-optional-access)

  // With the default flags, a send wants an entry, and nothing else.
  bool has_plain_sends_ = false;

  fi_addr_t untagged_source_mask_ = 0;
  fi_addr_t tagged_source_mask_ = 0;
  const bool orders_rma_with_atomics_;
  const bool sends_follow_writes_;

  std::optional<Worker> worker_;
  SocketAv* av_ = nullptr;
  RdmSharedReceiveContext* shared_context_ = nullptr;
  const std::shared_ptr<RdmListener> listener_;
  const std::optional<uint8_t> index_;
  std::optional<RegionCounters::Target> counted_target_;
  AuthKey key_;
  size_t min_multi_receive_ = 64;
};

// What its sends and its receives share.
class RdmCalls {
 public:
  using Parts = std::span<const iovec>;
  static constexpr uint64_t kTransmitFlags =
      FI_COMPLETION | FI_INJECT | FI_MORE | FI_REMOTE_CQ_DATA | FI_FENCE | FI_INJECT_COMPLETE |
      FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;
  // Callers often repeat what the call itself says.
  static constexpr uint64_t kIgnoredFlags = FI_MSG | FI_TAGGED | FI_SEND | FI_RECV;

  // Of host memory, only the first part's descriptor is used.
  static MrDesc first_of(void** descriptors, size_t count) {
    return count != 0 ? descriptor_at(descriptors, 0) : nullptr;
  }
  // Only device memory, and a transfer that may be registered, have any use for a descriptor.
  [[gnu::always_inline]] static bool needs_descriptor(MrDesc desc, size_t size) {
    return desc != nullptr && (size > kMaxPacketPayload || is_device_address(desc));
  }

  // Those that a receive of this kind acts on, beside FI_COMPLETION.
  static constexpr uint64_t kPeekFlags = FI_PEEK | FI_CLAIM | FI_DISCARD;
  static constexpr uint64_t special_flags(uint64_t kind) {
    return kind == FI_TAGGED ? kPeekFlags : FI_MULTI_RECV;
  }

  [[gnu::always_inline]] static bool suit_receive(uint64_t flags, uint64_t kind) {
    // MPI libraries pass FI_REMOTE_CQ_DATA to say that they expect some.
    constexpr uint64_t kAllowed =
        FI_COMPLETION | FI_MORE | FI_REMOTE_CQ_DATA | kReceiveLevels | kIgnoredFlags;
    return (flags & ~(kAllowed | special_flags(kind))) == 0 && (flags & kPeekFlags) != FI_DISCARD &&
           (flags & kPeekFlags) != kPeekFlags;
  }

  // Multi-receive buffers are for untagged messages only.
  static uint64_t default_receive_flags(uint64_t defaults, uint64_t kind) {
    return kind | (defaults & (FI_COMPLETION | (kind == FI_MSG ? FI_MULTI_RECV : 0)));
  }

  // Gives a libfabric result, and adds FI_HMEM to the flags for device memory.
  static int take_receive_parts(Domain& domain, IoVec& buffer, Parts parts, void** descs,
                                uint64_t& flags) {
    // A peek or a discard has no use for a buffer, and callers leave it unset.
    if ((flags & (FI_PEEK | FI_DISCARD)) != 0) parts = {};
    const size_t limit = (flags & FI_MULTI_RECV) != 0 ? 1 : IoVec::kMaxParts;
    if (parts.size() > limit || !buffer.assign(parts)) return refuse_parts(parts.size(), limit);
    auto hmem = take_device_parts(domain, buffer, parts, descs);
    if (hmem) flags |= *hmem;
    return hmem.error();
  }

  // For a send or an RMA call in a domain with FI_HMEM. It passes `start` the buffer and the flags
  // that the worker is to have, or else gives a libfabric error.
  template <class Start>
  [[gnu::noinline]] static int with_device_parts(RdmEndpoint& self, IoVec buffer, Parts parts,
                                                 void** descs, uint64_t flags, Start start) {
    auto hmem = take_device_parts(self.domain(), buffer, parts, descs);
    if (!hmem) return self.refused(hmem.error());
    if ((flags & FI_INJECT) == 0) return start(buffer, flags | *hmem);

    std::array<std::byte, kMaxPacketPayload> copy;
    const int error = copy_to_host(self.domain(), "FI_INJECT", buffer, copy);
    return error != 0 ? self.refused(error) : start(buffer, flags);
  }

  static void* context_of(void* context = nullptr) { return context; }
  static RdmEndpoint& of(fid_ep* ep) { return static_cast<RdmEndpoint&>(*ep); }
  static uint64_t default_transmit_flags(fid_ep* ep) { return of(ep).transmit_flags(); }
  static uint64_t for_transmit(fid_ep* ep, uint64_t flags) { return of(ep).for_transmit(flags); }
  static BiasedLock::Gate& gate_of(fid_ep* ep) { return of(ep).gate(); }
};

}  // namespace lazyverbs
