// An RDM endpoint's receives, split like its sends.

#include <rdma/fi_tagged.h>

#include "api/rdm/rdm_endpoint.hpp"

namespace lazyverbs {

class RdmReceives : public RdmCalls {
 public:
  static ssize_t receive_parts(RdmEndpoint& self, Parts parts, void** descs, fi_addr_t source,
                               Pattern pattern, void* context, uint64_t flags) noexcept {
    IoVec buf;
    if (const int error = take_receive_parts(self.domain(), buf, parts, descs, flags)) return error;
    return guarded([&] {
      // A claim finds its message by the context alone.
      if ((source | self.source_mask((flags & FI_TAGGED) != 0)) != FI_ADDR_UNSPEC &&
          (flags & (FI_CLAIM | FI_PEEK)) != FI_CLAIM) {
        PeerTable& peers = self.worker().peers();
        pattern.source = peers.at(peers.without_context(source));
        if (pattern.source == nullptr) return -FI_EINVAL;
      }
      return self.worker().receive({buf, pattern, context, flags, first_of(descs, parts.size())});
    });
  }

  static uint64_t default_flags(const RdmEndpoint& self, uint64_t kind) {
    return default_receive_flags(self.receive_flags(), kind);
  }

  template <uint64_t Kind>
  [[gnu::noinline]] static ssize_t receive_slowly(RdmEndpoint& self, void* buf, size_t size,
                                                  fi_addr_t source, uint64_t tag, uint64_t ignore,
                                                  void* context) noexcept {
    const iovec part{buf, size};
    return receive_parts(self, {&part, 1}, nullptr, source, {tag, ignore, nullptr}, context,
                         default_flags(self, Kind));
  }

  [[gnu::always_inline]] static bool try_plain(RdmEndpoint& self, bool tagged, void* buf,
                                               size_t size, fi_addr_t source, uint64_t tag,
                                               uint64_t ignore, void* context) {
    Worker& worker = self.worker();
    // A copy for each kind of source, in which the matcher's questions about it fold away.
    const auto post = [&](const Peer* peer) __attribute__((always_inline)) {
      if (!worker.receiver().has_spare_record()) return false;
      const auto pairing =
          worker.receiver().post_plain(tagged, buf, size, {tag, ignore, peer}, context);
      if (pairing.message != nullptr) worker.deliver(pairing);
      return true;
    };
    source |= self.source_mask(tagged);
    const PeerTable& peers = worker.peers();
    if (const Peer* peer = peers.known_source(source)) return post(peer);
    if (source == FI_ADDR_UNSPEC) return post(nullptr);
    const Peer* peer = peers.known_source(peers.without_context(source));
    return peer != nullptr && post(peer);
  }

  template <uint64_t Kind>
  [[gnu::always_inline]] static ssize_t receive_inside(fid_ep* ep, void* buf, size_t size,
                                                       fi_addr_t source, uint64_t tag,
                                                       uint64_t ignore, void* context) {
    RdmEndpoint& self = of(ep);
    if (!self.worker().receiver().is_diverted() &&
        try_plain(self, Kind == FI_TAGGED, buf, size, source, tag, ignore, context)) [[likely]]
      return 0;
    return receive_slowly<Kind>(self, buf, size, source, tag, ignore, context);
  }

  template <uint64_t Kind>
  [[gnu::noinline]] static ssize_t receive_registered(fid_ep* ep, void* buf, size_t size,
                                                      void* desc, fi_addr_t source, uint64_t tag,
                                                      uint64_t ignore, void* context) noexcept {
    const iovec part{buf, size};
    return receive_general(ep, Kind, {&part, 1}, &desc, source, {tag, ignore, nullptr}, context,
                           default_flags(of(ep), Kind));
  }

  template <uint64_t Kind>
  [[gnu::always_inline]] static ssize_t receive(fid_ep* ep, void* buf, size_t size, void* desc,
                                                fi_addr_t source, uint64_t tag, uint64_t ignore,
                                                void* context) noexcept {
    if (needs_descriptor(desc, size)) [[unlikely]]
      return receive_registered<Kind>(ep, buf, size, desc, source, tag, ignore, context);
    return BiasedLock::run_locked<gate_of, receive_inside<Kind>>(ep, buf, size, source, tag, ignore,
                                                                 context);
  }

  static ssize_t receive_general(fid_ep* ep, uint64_t kind, Parts parts, void** descs,
                                 fi_addr_t source, Pattern pattern, void* context,
                                 uint64_t flags) noexcept {
    if (!suit_receive(flags, kind)) return refuse_flags(flags);
    const uint64_t special = special_flags(kind);
    flags = kind | (flags & (FI_COMPLETION | special));
    RdmEndpoint& self = of(ep);
    const BiasedLock::FastGuard guard(self.gate());
    if (parts.size() == 1 && (flags & special) == 0 &&
        !needs_descriptor(descriptor_at(descs, 0), parts[0].iov_len) &&
        !self.worker().receiver().is_diverted_whatever_the_flags() &&
        self.worker().receiver().receives().is_plain(flags) &&
        try_plain(self, kind == FI_TAGGED, parts[0].iov_base, parts[0].iov_len, source, pattern.tag,
                  pattern.ignore, context)) {
      return 0;
    }

    return receive_parts(self, parts, descs, source, pattern, context, flags);
  }
};

void RdmEndpoint::add_receives(fi_ops_tagged& t) {
  using Calls = RdmReceives;
  t.recv = Calls::receive<FI_TAGGED>;
  t.recvv = [](fid_ep* ep, const iovec* parts, void** descs, size_t count, fi_addr_t source,
               uint64_t tag, uint64_t ignore, void* context) {
    return Calls::receive_general(ep, FI_TAGGED, {parts, count}, descs, source,
                                  {tag, ignore, nullptr}, context,
                                  Calls::default_flags(Calls::of(ep), FI_TAGGED));
  };
  t.recvmsg = [](fid_ep* ep, const fi_msg_tagged* m, uint64_t flags) {
    return Calls::receive_general(ep, FI_TAGGED, {m->msg_iov, m->iov_count}, m->desc, m->addr,
                                  {m->tag, m->ignore, nullptr}, m->context,
                                  Calls::of(ep).for_receive(flags));
  };
}

void RdmEndpoint::add_receives(fi_ops_msg& t) {
  using Calls = RdmReceives;
  t.recv = [](fid_ep* ep, void* buf, size_t size, void* desc, fi_addr_t source, void* context) {
    return Calls::receive<FI_MSG>(ep, buf, size, desc, source, 0, 0, context);
  };
  t.recvv = [](fid_ep* ep, const iovec* parts, void** descs, size_t count, fi_addr_t source,
               void* context) {
    return Calls::receive_general(ep, FI_MSG, {parts, count}, descs, source, {}, context,
                                  Calls::default_flags(Calls::of(ep), FI_MSG));
  };
  t.recvmsg = [](fid_ep* ep, const fi_msg* m, uint64_t flags) {
    return Calls::receive_general(ep, FI_MSG, {m->msg_iov, m->iov_count}, m->desc, m->addr, {},
                                  m->context, Calls::of(ep).for_receive(flags));
  };
}

}  // namespace lazyverbs
