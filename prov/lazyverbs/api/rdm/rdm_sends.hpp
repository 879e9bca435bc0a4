// An RDM endpoint's sends. Each call tries a short path inline, and leaves all else to a
// function of its own, so that the common case saves few registers.
#pragma once

#include <rdma/fi_tagged.h>

#include "api/rdm/rdm_endpoint.hpp"

namespace lazyverbs {

class RdmSends : protected RdmCalls {
 protected:
  static constexpr uint64_t kSendFlags = FI_COMPLETION | FI_INJECT | FI_MORE | FI_REMOTE_CQ_DATA |
                                         FI_FENCE | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE |
                                         FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;

  static Traffic& traffic_of(RdmEndpoint& self) { return self.worker().outbox().traffic(); }

  static ssize_t send_parts(RdmEndpoint& self, Parts parts, fi_addr_t destination,
                            const Envelope& envelope, void* context, uint64_t flags,
                            MrDesc desc = nullptr) noexcept {
    IoVec payload;
    if (!payload.assign(parts)) return self.refused(refuse_parts(parts.size(), IoVec::kMaxParts));
    if ((flags & FI_INJECT) != 0 && payload.size() > kMaxPacketPayload) {
      return self.refused(refuse_size("inject_size", payload.size(), kMaxPacketPayload));
    }
    if (payload.size() > SSIZE_MAX)
      return self.refused(refuse_size("max_msg_size", payload.size(), SSIZE_MAX));
    return guarded(
        [&] { return self.worker().send(destination, {payload, envelope, context, flags, desc}); });
  }

  // Either short path, for any flags. Nothing if the message needs the general path.
  [[gnu::always_inline]] static std::optional<ssize_t> try_short(RdmEndpoint& self, Peer& peer,
                                                                 ShortMessage message,
                                                                 void* context, uint64_t flags) {
    const uint64_t entry = FI_SEND | (message.envelope.flags & ~FI_REMOTE_CQ_DATA);
    if ((flags & kDeliberateSend) == 0) {
      if (message.fits_fifos(peer)) {
        message.publish(peer);
        if ((flags & FI_COMPLETION) != 0)
          self.reporter().transmit_queue()->push_sent(context, entry);
        return 0;
      }
      if (!message.fits_qp<true>(peer)) return std::nullopt;
      return (flags & FI_COMPLETION) == 0 && context == nullptr
                 ? message.post<false>(peer, {nullptr, entry})
                 : message.post<true>(peer, {context, entry | completion_marks(flags)});
    }

    // MPICH asks for this level on every send. It completes with the peer's Ack, so goes
    // unsignalled.
    Outbox& outbox = self.worker().outbox();
    if ((flags & (kDeliberateSend | FI_COMPLETION)) != (FI_DELIVERY_COMPLETE | FI_COMPLETION) ||
        !outbox.may_await(peer)) {
      return std::nullopt;
    }
    message.more_flags = Header::kWantsAck;
    if (message.fits_fifos(peer)) {
      message.publish(peer);
    } else if (!message.fits_qp<false>(peer)) {
      return std::nullopt;
    } else if (const ssize_t result = message.post<false>(peer, {})) {
      return result;
    }
    outbox.await(peer, {context, entry | FI_COMPLETION});
    return 0;
  }

  template <uint64_t Kind>
  [[gnu::noinline]] static ssize_t inject_slowly(RdmEndpoint& self, const void* buffer, size_t size,
                                                 uint64_t data, fi_addr_t destination,
                                                 uint64_t tag) noexcept {
    const iovec part{const_cast<void*>(buffer), size};
    return send_parts(self, {&part, 1}, destination, {tag, data, Kind}, nullptr, kInjectOnly);
  }

  template <uint64_t Kind>
  [[gnu::noinline]] static ssize_t inject_locally(RdmEndpoint& self, const void* buffer,
                                                  size_t size, uint64_t data, fi_addr_t destination,
                                                  uint64_t tag) noexcept {
    const Peer* peer = self.worker().peers().known(destination);
    const ShortMessage message{traffic_of(self), buffer, size, {tag, data, Kind}};
    if (peer == nullptr || !message.fits_fifos(*peer)) [[unlikely]] {
      return inject_slowly<Kind>(self, buffer, size, data, destination, tag);
    }
    message.publish(*peer);
    return 0;
  }

  // `Kind` is the envelope's flags.
  template <uint64_t Kind>
  [[gnu::always_inline]] static ssize_t inject_inside(fid_ep* ep, const void* buffer, size_t size,
                                                      uint64_t data, fi_addr_t destination,
                                                      uint64_t tag) {
    RdmEndpoint& self = of(ep);
    const Peer* peer = self.worker().peers().known(destination);
    const ShortMessage message{traffic_of(self), buffer, size, {tag, data, Kind}};
    if (peer == nullptr || !message.fits_qp<false>(*peer)) [[unlikely]] {
      return inject_locally<Kind>(self, buffer, size, data, destination, tag);
    }
    return message.post<false>(*peer, {nullptr, FI_SEND | (Kind & ~FI_REMOTE_CQ_DATA)});
  }

  template <uint64_t Kind>
  [[gnu::always_inline]] static ssize_t inject(fid_ep* ep, const void* buffer, size_t size,
                                               uint64_t data, fi_addr_t destination,
                                               uint64_t tag) noexcept {
    return BiasedLock::run_locked<lock_of, inject_inside<Kind>>(ep, buffer, size, data, destination,
                                                                tag);
  }

  template <uint64_t Kind>
  [[gnu::noinline]] static ssize_t send_slowly(RdmEndpoint& self, const void* buffer, size_t size,
                                               uint64_t data, fi_addr_t destination, uint64_t tag,
                                               void* context) noexcept {
    const Envelope envelope{tag, data, Kind};
    if (Peer* peer = self.worker().peers().known(destination)) {
      const auto result = try_short(self, *peer, {traffic_of(self), buffer, size, envelope},
                                    context, self.transmit_flags());
      if (result) return *result;
    }
    const iovec part{const_cast<void*>(buffer), size};
    return send_parts(self, {&part, 1}, destination, envelope, context, self.transmit_flags());
  }

  template <uint64_t Kind>
  [[gnu::noinline]] static ssize_t send_locally(RdmEndpoint& self, const void* buffer, size_t size,
                                                uint64_t data, fi_addr_t destination, uint64_t tag,
                                                void* context) noexcept {
    const Peer* peer = self.worker().peers().known(destination);
    const ShortMessage message{traffic_of(self), buffer, size, {tag, data, Kind}};
    if ((self.short_flags_ & FI_COMPLETION) == 0 || peer == nullptr || !message.fits_fifos(*peer))
        [[unlikely]] {
      return send_slowly<Kind>(self, buffer, size, data, destination, tag, context);
    }
    message.publish(*peer);
    self.reporter().transmit_queue()->push_sent(context, FI_SEND | (Kind & ~FI_REMOTE_CQ_DATA));
    return 0;
  }

  template <uint64_t Kind>
  [[gnu::always_inline]] static ssize_t send_inside(fid_ep* ep, const void* buffer, size_t size,
                                                    uint64_t data, fi_addr_t destination,
                                                    uint64_t tag, void* context) {
    RdmEndpoint& self = of(ep);
    const Peer* peer = self.worker().peers().known(destination);
    const ShortMessage message{traffic_of(self), buffer, size, {tag, data, Kind}};
    if (self.short_flags_ == 0 || peer == nullptr || !message.fits_qp<true>(*peer)) [[unlikely]] {
      return send_locally<Kind>(self, buffer, size, data, destination, tag, context);
    }
    return message.post<true>(*peer, {context, self.short_flags_ | (Kind & ~FI_REMOTE_CQ_DATA)});
  }

  template <uint64_t Kind>
  [[gnu::noinline]] static ssize_t send_registered(fid_ep* ep, const void* buffer, size_t size,
                                                   MrDesc desc, uint64_t data,
                                                   fi_addr_t destination, uint64_t tag,
                                                   void* context) noexcept {
    const iovec part{const_cast<void*>(buffer), size};
    const BiasedLock::FastGuard guard(lock_of(ep));
    return send_parts(of(ep), {&part, 1}, destination, {tag, data, Kind}, context,
                      of(ep).transmit_flags(), desc);
  }

  template <uint64_t Kind>
  [[gnu::always_inline]] static ssize_t send(fid_ep* ep, const void* buffer, size_t size,
                                             MrDesc desc, uint64_t data, fi_addr_t destination,
                                             uint64_t tag, void* context) noexcept {
    if (needs_descriptor(desc, size)) [[unlikely]] {
      return send_registered<Kind>(ep, buffer, size, desc, data, destination, tag, context);
    }
    return BiasedLock::run_locked<lock_of, send_inside<Kind>>(ep, buffer, size, data, destination,
                                                              tag, context);
  }

  template <uint64_t Kind>
  [[gnu::always_inline]] static ShortMessage short_message(RdmEndpoint& self,
                                                           const fi_msg_tagged& m) {
    return {traffic_of(self), m.msg_iov->iov_base, m.msg_iov->iov_len, {m.tag, m.data, Kind}};
  }

  template <uint64_t Kind>
  [[gnu::noinline]] static ssize_t send_described_slowly(RdmEndpoint& self, const fi_msg_tagged& m,
                                                         uint64_t flags) noexcept {
    return send_parts(self, {m.msg_iov, m.iov_count}, m.addr, {m.tag, m.data, Kind}, m.context,
                      flags, first_of(m.desc, m.iov_count));
  }

  // The short path within a batch.
  template <uint64_t Kind>
  [[gnu::noinline]] static ssize_t send_batched(RdmEndpoint& self, const fi_msg_tagged& m,
                                                uint64_t flags) noexcept {
    constexpr uint64_t kEntry = FI_SEND | (Kind & ~FI_REMOTE_CQ_DATA);
    Worker& worker = self.worker();
    const Peer* peer = worker.peers().used(m.addr);
    if (peer == nullptr || m.iov_count != 1 || (flags & kDeliberateSend) != 0 ||
        !short_message<Kind>(self, m).template fits_qp<true>(*peer)) {
      return send_described_slowly<Kind>(self, m, flags);
    }
    const ShortMessage message = short_message<Kind>(self, m);
    if ((flags & FI_COMPLETION) == 0 && m.context == nullptr) {
      message.add_to_batch<false>(*peer, {nullptr, kEntry});
    } else {
      message.add_to_batch<true>(*peer, {m.context, kEntry | completion_marks(flags)});
    }
    if ((flags & FI_MORE) == 0) worker.end_batch();
    return 0;
  }

  template <uint64_t Kind>
  [[gnu::noinline]] static ssize_t send_alone(RdmEndpoint& self, const fi_msg_tagged& m,
                                              uint64_t flags) noexcept {
    Peer* peer = self.worker().peers().known(m.addr);
    // The general path begins a batch.
    if (peer != nullptr && m.iov_count == 1 && ((flags & FI_MORE) == 0 || peer->qp == nullptr)) {
      if (const auto result =
              try_short(self, *peer, short_message<Kind>(self, m), m.context, flags)) {
        return *result;
      }
    }
    return send_described_slowly<Kind>(self, m, flags);
  }

  template <uint64_t Kind>
  [[gnu::always_inline]] static ssize_t send_described_inside(fid_ep* ep, const fi_msg_tagged* m,
                                                              uint64_t flags) {
    return of(ep).worker().is_batching() ? send_batched<Kind>(of(ep), *m, flags)
                                         : send_alone<Kind>(of(ep), *m, flags);
  }

  // For the calls that take an iovec. An untagged message has the tag 0.
  template <uint64_t Kind>
  [[gnu::always_inline]] static ssize_t send_described(fid_ep* ep, const fi_msg_tagged& m,
                                                       uint64_t flags) noexcept {
    if ((flags & ~(kSendFlags | kIgnoredFlags)) != 0)
      return of(ep).refused_outside_lock(refuse_flags(flags & ~kSendFlags));
    return (flags & FI_REMOTE_CQ_DATA) != 0
               ? BiasedLock::run_locked<lock_of, send_described_inside<Kind | FI_REMOTE_CQ_DATA>>(
                     ep, &m, flags)
               : BiasedLock::run_locked<lock_of, send_described_inside<Kind>>(ep, &m, flags);
  }
};

}  // namespace lazyverbs
