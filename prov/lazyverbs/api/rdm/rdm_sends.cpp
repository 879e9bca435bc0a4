// An RDM endpoint's sends. Each call tries the short path inline, and leaves all else to a function
// of its own, so that the common case saves few registers.
#include "api/rdm/rdm_endpoint.hpp"
#include "rdm/short_send.hpp"

namespace lazyverbs {

// `Kind` is the envelope's flags: FI_MSG or FI_TAGGED, and perhaps FI_REMOTE_CQ_DATA. `Queues` is
// one of the lists in transport/all.hpp.
template <uint64_t Kind, class Queues>
class RdmSends : RdmCalls {
 public:
  // fi_send, fi_tsend, and both with data.
  [[gnu::always_inline]] static ssize_t send(fid_ep* ep, const void* buf, size_t size, void* desc,
                                             uint64_t data, fi_addr_t dest, uint64_t tag,
                                             void* context) noexcept {
    if (needs_descriptor(desc, size)) [[unlikely]]
      return send_registered(ep, buf, size, desc, data, dest, tag, context);
    return BiasedLock::run_locked<gate_of, send_locked>(ep, buf, size, data, dest, tag, context);
  }

  [[gnu::always_inline]] static ssize_t inject(fid_ep* ep, const void* buf, size_t size,
                                               uint64_t data, fi_addr_t dest,
                                               uint64_t tag) noexcept {
    return BiasedLock::run_locked<gate_of, try_small<>>(ep, buf, size, data, dest, tag);
  }

  // The calls that take an iovec. An untagged message has the tag 0.
  // Only a domain with `Hmem` looks at a short one's descriptor.
  template <bool Hmem>
  [[gnu::always_inline]] static ssize_t send_msg(fid_ep* ep, const fi_msg_tagged& m,
                                                 uint64_t flags) noexcept {
    using WithData = RdmSends<Kind | FI_REMOTE_CQ_DATA, Queues>;
    if (Hmem && m.iov_count == 1 && is_device_address(descriptor_at(m.desc, 0))) [[unlikely]]
      return (flags & FI_REMOTE_CQ_DATA) != 0 ? WithData::send_device_msg(ep, m, flags)
                                              : send_device_msg(ep, m, flags);
    return (flags & FI_REMOTE_CQ_DATA) != 0
               ? BiasedLock::run_locked<gate_of, WithData::send_msg_locked>(ep, &m, flags)
               : BiasedLock::run_locked<gate_of, send_msg_locked>(ep, &m, flags);
  }

  [[gnu::always_inline]] static ssize_t send_msg_locked(fid_ep* ep, const fi_msg_tagged* m,
                                                        uint64_t flags) {
    if (const uint64_t unknown = flags & ~(kTransmitFlags | kIgnoredFlags))
      return of(ep).refused(refuse_flags(unknown));
    return of(ep).worker().is_batching() ? send_with_flags<true>(of(ep), *m, flags)
                                         : send_with_flags<false>(of(ep), *m, flags);
  }

  [[gnu::noinline]] static ssize_t send_device_msg(fid_ep* ep, const fi_msg_tagged& m,
                                                   uint64_t flags) noexcept {
    const BiasedLock::FastGuard guard(gate_of(ep));
    if (const uint64_t unknown = flags & ~(kTransmitFlags | kIgnoredFlags))
      return of(ep).refused(refuse_flags(unknown));
    return send_general(of(ep), m, flags);
  }

 private:
  [[gnu::always_inline]] static ssize_t send_locked(fid_ep* ep, const void* buf, size_t size,
                                                    uint64_t data, fi_addr_t dest, uint64_t tag,
                                                    void* context) {
    if (!of(ep).has_plain_sends_) [[unlikely]]
      return send_with_defaults(ep, buf, size, data, dest, tag, context);
    return try_small(ep, buf, size, data, dest, tag, context);
  }

  // An inject has no `context`.
  template <class... Context>
  [[gnu::always_inline]] static ssize_t try_small(fid_ep* ep, const void* buf, size_t size,
                                                  uint64_t data, fi_addr_t dest, uint64_t tag,
                                                  Context... context) {
    constexpr bool kIsInject = sizeof...(context) == 0;
    const ssize_t result = try_any<false, true>(of(ep), of(ep).worker().peers().known(dest), buf,
                                                size, {tag, data, Kind}, context_of(context...),
                                                kIsInject ? kInjectOnly : FI_COMPLETION);
    if (result != kNotShort) [[likely]]
      return result;
    return send_with_defaults(ep, buf, size, data, dest, tag, context...);
  }

  template <class... Context>
  [[gnu::noinline]] static ssize_t send_with_defaults(fid_ep* ep, const void* buf, size_t size,
                                                      uint64_t data, fi_addr_t dest, uint64_t tag,
                                                      Context... context) noexcept {
    RdmEndpoint& self = of(ep);
    const uint64_t flags = sizeof...(context) == 0 ? kInjectOnly : self.transmit_flags();
    const ssize_t result =
        try_any<false>(self, self.worker().peers().known(dest), buf, size, {tag, data, Kind},
                       context_of(context...), flags & ~FI_MORE);
    if (result != kNotShort) return result;
    const iovec part{const_cast<void*>(buf), size};
    return send_general(self, {&part, nullptr, 1, dest, tag, 0, context_of(context...), data},
                        flags);
  }

  template <bool InBatch>
  [[gnu::noinline]] static ssize_t send_with_flags(RdmEndpoint& self, const fi_msg_tagged& m,
                                                   uint64_t flags) noexcept {
    if (m.iov_count != 1) return send_general(self, m, flags);
    const ssize_t result =
        try_any<InBatch>(self, self.worker().peers().used(m.addr), m.msg_iov->iov_base,
                         m.msg_iov->iov_len, {m.tag, m.data, Kind}, m.context, flags);
    if (result == kNotShort) return send_general(self, m, flags);
    if (InBatch && (flags & FI_MORE) == 0) self.worker().end_batch();
    return result;
  }

  template <bool InBatch, bool OnlySmall = false>
  [[gnu::always_inline]] static ssize_t try_any(RdmEndpoint& self, Peer* peer, const void* buf,
                                                size_t size, const Envelope envelope, void* context,
                                                uint64_t flags) {
    if (peer == nullptr) return kNotShort;
    return try_short_queues<Queues>([&]<class Queue>() __attribute__((always_inline)) {
      return try_send_short<Queue, InBatch, OnlySmall>(self.worker().sender(), *peer, buf, size,
                                                       envelope, context, flags);
    });
  }

  [[gnu::noinline]] static ssize_t send_registered(fid_ep* ep, const void* buf, size_t size,
                                                   void* desc, uint64_t data, fi_addr_t dest,
                                                   uint64_t tag, void* context) noexcept {
    const iovec part{const_cast<void*>(buf), size};
    const BiasedLock::FastGuard guard(gate_of(ep));
    return send_general(of(ep), {&part, &desc, 1, dest, tag, 0, context, data},
                        of(ep).transmit_flags());
  }

  [[gnu::noinline]] static ssize_t send_general(RdmEndpoint& self, const fi_msg_tagged& m,
                                                uint64_t flags) noexcept {
    IoVec payload;
    if (!payload.assign({m.msg_iov, m.iov_count}))
      return self.refused(refuse_parts(m.iov_count, IoVec::kMaxParts));
    if ((flags & FI_INJECT) != 0 && payload.size() > kMaxPacketPayload) {
      return self.refused(refuse_size("inject_size", payload.size(), kMaxPacketPayload));
    }
    if (payload.size() > SSIZE_MAX)
      return self.refused(refuse_size("max_msg_size", payload.size(), SSIZE_MAX));
    const auto start = [&](const IoVec& buffer, uint64_t all_flags) {
      return guarded([&] {
        return self.worker().send(
            m.addr,
            {buffer, {m.tag, m.data, Kind}, m.context, all_flags, first_of(m.desc, m.iov_count)});
      });
    };
    if (m.desc == nullptr || self.domain().device_copier() == nullptr) return start(payload, flags);
    return with_device_parts(self, payload, {m.msg_iov, m.iov_count}, m.desc, flags, start);
  }
};

namespace {

template <class Queues, bool Hmem>
void add_vector_sends(fi_ops_tagged& t) {
  using Plain = RdmSends<FI_TAGGED, Queues>;
  t.sendv = [](fid_ep* ep, const iovec* parts, void** descs, size_t count, fi_addr_t dest,
               uint64_t tag, void* context) {
    return Plain::template send_msg<Hmem>(ep, {parts, descs, count, dest, tag, 0, context, 0},
                                          RdmCalls::default_transmit_flags(ep));
  };
  t.sendmsg = [](fid_ep* ep, const fi_msg_tagged* m, uint64_t flags) {
    return Plain::template send_msg<Hmem>(ep, *m, RdmCalls::for_transmit(ep, flags));
  };
}

template <class Queues, bool Hmem>
void add_vector_sends(fi_ops_msg& t) {
  using Plain = RdmSends<FI_MSG, Queues>;
  t.sendv = [](fid_ep* ep, const iovec* parts, void** descs, size_t count, fi_addr_t dest,
               void* context) {
    return Plain::template send_msg<Hmem>(ep, {parts, descs, count, dest, 0, 0, context, 0},
                                          RdmCalls::default_transmit_flags(ep));
  };
  t.sendmsg = [](fid_ep* ep, const fi_msg* m, uint64_t flags) {
    return Plain::template send_msg<Hmem>(
        ep, {m->msg_iov, m->desc, m->iov_count, m->addr, 0, 0, m->context, m->data},
        RdmCalls::for_transmit(ep, flags));
  };
}

}  // namespace

template <class Queues>
void RdmEndpoint::add_sends_through(fi_ops_tagged& t, bool hmem) {
  using Plain = RdmSends<FI_TAGGED, Queues>;
  using WithData = RdmSends<FI_TAGGED | FI_REMOTE_CQ_DATA, Queues>;
  t.send = [](fid_ep* ep, const void* buf, size_t size, void* desc, fi_addr_t dest, uint64_t tag,
              void* context) { return Plain::send(ep, buf, size, desc, 0, dest, tag, context); };
  hmem ? add_vector_sends<Queues, true>(t) : add_vector_sends<Queues, false>(t);
  t.inject = [](fid_ep* ep, const void* buf, size_t size, fi_addr_t dest, uint64_t tag) {
    return Plain::inject(ep, buf, size, 0, dest, tag);
  };
  t.senddata = WithData::send;
  t.injectdata = WithData::inject;
}

template <class Queues>
void RdmEndpoint::add_sends_through(fi_ops_msg& t, bool hmem) {
  using Plain = RdmSends<FI_MSG, Queues>;
  using WithData = RdmSends<FI_MSG | FI_REMOTE_CQ_DATA, Queues>;
  t.send = [](fid_ep* ep, const void* buf, size_t size, void* desc, fi_addr_t dest, void* context) {
    return Plain::send(ep, buf, size, desc, 0, dest, 0, context);
  };
  hmem ? add_vector_sends<Queues, true>(t) : add_vector_sends<Queues, false>(t);
  t.inject = [](fid_ep* ep, const void* buf, size_t size, fi_addr_t dest) {
    return Plain::inject(ep, buf, size, 0, dest, 0);
  };
  t.senddata = [](fid_ep* ep, const void* buf, size_t size, void* desc, uint64_t data,
                  fi_addr_t dest, void* context) {
    return WithData::send(ep, buf, size, desc, data, dest, 0, context);
  };
  t.injectdata = [](fid_ep* ep, const void* buf, size_t size, uint64_t data, fi_addr_t dest) {
    return WithData::inject(ep, buf, size, data, dest, 0);
  };
}

void RdmEndpoint::add_sends(fi_ops_tagged& table, bool resumes, bool hmem) {
  resumes ? add_sends_through<ResumingShortQueues>(table, hmem)
          : add_sends_through<ShortQueues>(table, hmem);
}

void RdmEndpoint::add_sends(fi_ops_msg& table, bool resumes, bool hmem) {
  resumes ? add_sends_through<ResumingShortQueues>(table, hmem)
          : add_sends_through<ShortQueues>(table, hmem);
}

}  // namespace lazyverbs
