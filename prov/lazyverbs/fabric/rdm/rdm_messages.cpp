// An RDM endpoint's FI_MSG and FI_TAGGED calls. Each tries the express path inline, and leaves all
// else to a function of its own, so that the common case saves few registers.
#include <rdma/fi_tagged.h>

#include "fabric/rdm/rdm_endpoint.hpp"

namespace lazyverbs {
namespace {

constexpr uint64_t kSendFlags = FI_COMPLETION | FI_INJECT | FI_MORE | FI_REMOTE_CQ_DATA | FI_FENCE |
                                FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE |
                                FI_MATCH_COMPLETE;
// Callers often repeat what the call itself says.
constexpr uint64_t kIgnoredFlags = FI_MSG | FI_TAGGED | FI_SEND | FI_RECV;
constexpr uint64_t kPeekFlags = FI_PEEK | FI_CLAIM | FI_DISCARD;

using Parts = std::span<const iovec>;

}  // namespace

class RdmMessages {
 public:
  static constexpr fi_ops_tagged tagged_table();
  static constexpr fi_ops_msg untagged_table();

 private:
  static RdmEndpoint& of(fid_ep* ep) { return static_cast<RdmEndpoint&>(*ep); }

  static Traffic& traffic_of(RdmEndpoint& self) { return self.engine().outbox().traffic(); }
  static Gate& gate_of(fid_ep* ep) { return of(ep).gate(); }

  static ssize_t send_parts(RdmEndpoint& self, Parts parts, fi_addr_t destination,
                            const Label& label, void* context, uint64_t flags) noexcept {
    IoList payload;
    if (!payload.assign(parts)) return refuse_parts(parts.size(), IoList::kMaxParts);
    if ((flags & FI_INJECT) != 0 && payload.size() > kMaxPacketPayload) {
      return refuse_size("inject_size", payload.size(), kMaxPacketPayload);
    }
    if (payload.size() > SSIZE_MAX) return refuse_size("max_msg_size", payload.size(), SSIZE_MAX);
    return guarded(
        [&] { return self.engine().send(destination, {payload, label, context, flags}); });
  }

  // Either express path, for any flags. Nothing if the message needs the general path.
  [[gnu::always_inline]] static std::optional<ssize_t> try_express(RdmEndpoint& self, Peer& peer,
                                                                   Express message, void* context,
                                                                   uint64_t flags) {
    const uint64_t entry = FI_SEND | (message.label.flags & ~FI_REMOTE_CQ_DATA);
    if ((flags & kDeliberateSend) == 0) {
      if (message.fits_conduit(peer)) {
        message.publish(peer);
        if ((flags & FI_COMPLETION) != 0)
          self.reporter().transmit_queue()->push_sent(context, entry);
        return 0;
      }
      if (!message.fits_wire<true>(peer)) return std::nullopt;
      return (flags & FI_COMPLETION) == 0 && context == nullptr
                 ? message.post<false>(peer, {nullptr, entry})
                 : message.post<true>(peer, {context, entry | express_marks(flags)});
    }

    // MPICH asks for this level on every send. It completes with the peer's Ack, so goes
    // unsignalled.
    Outbox& outbox = self.engine().outbox();
    if ((flags & (kDeliberateSend | FI_COMPLETION)) != (FI_DELIVERY_COMPLETE | FI_COMPLETION) ||
        !outbox.may_await(peer)) {
      return std::nullopt;
    }
    message.more_flags = Header::kWantsAck;
    if (message.fits_conduit(peer)) {
      message.publish(peer);
    } else if (!message.fits_wire<false>(peer)) {
      return std::nullopt;
    } else if (const ssize_t result = message.post<false>(peer, {})) {
      return result;
    }
    outbox.await(peer, {context, entry | FI_COMPLETION});
    return 0;
  }

  // The express path within a batch.
  [[gnu::always_inline]] static bool try_batched(Engine& engine, const Peer& peer,
                                                 const Express& message, void* context,
                                                 uint64_t flags) {
    if ((flags & kDeliberateSend) != 0 || !message.fits_wire<true>(peer)) return false;
    const uint64_t entry = FI_SEND | (message.label.flags & ~FI_REMOTE_CQ_DATA);
    if ((flags & FI_COMPLETION) == 0 && context == nullptr) {
      message.add_to_batch<false>(peer, {nullptr, entry});
    } else {
      message.add_to_batch<true>(peer, {context, entry | express_marks(flags)});
    }
    if ((flags & FI_MORE) == 0) engine.end_batch();
    return true;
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
    const Peer* peer = self.engine().peers().known(destination);
    const Express message{traffic_of(self), buffer, size, {tag, data, Kind}};
    if (peer == nullptr || !message.fits_conduit(*peer)) [[unlikely]] {
      return inject_slowly<Kind>(self, buffer, size, data, destination, tag);
    }
    message.publish(*peer);
    return 0;
  }

  // `Kind` is the label's flags.
  template <uint64_t Kind>
  [[gnu::always_inline]] static ssize_t inject_inside(fid_ep* ep, const void* buffer, size_t size,
                                                      uint64_t data, fi_addr_t destination,
                                                      uint64_t tag) {
    RdmEndpoint& self = of(ep);
    const Peer* peer = self.engine().peers().known(destination);
    const Express message{traffic_of(self), buffer, size, {tag, data, Kind}};
    if (peer == nullptr || !message.fits_wire<false>(*peer)) [[unlikely]] {
      return inject_locally<Kind>(self, buffer, size, data, destination, tag);
    }
    return message.post<false>(*peer, {nullptr, FI_SEND | (Kind & ~FI_REMOTE_CQ_DATA)});
  }

  template <uint64_t Kind>
  [[gnu::always_inline]] static ssize_t inject(fid_ep* ep, const void* buffer, size_t size,
                                               uint64_t data, fi_addr_t destination,
                                               uint64_t tag) noexcept {
    return Gate::through<gate_of, inject_inside<Kind>>(ep, buffer, size, data, destination, tag);
  }

  template <uint64_t Kind>
  [[gnu::noinline]] static ssize_t send_slowly(RdmEndpoint& self, const void* buffer, size_t size,
                                               uint64_t data, fi_addr_t destination, uint64_t tag,
                                               void* context) noexcept {
    const Label label{tag, data, Kind};
    if (Peer* peer = self.engine().peers().known(destination)) {
      const auto result = try_express(self, *peer, {traffic_of(self), buffer, size, label}, context,
                                      self.transmit_flags());
      if (result) return *result;
    }
    const iovec part{const_cast<void*>(buffer), size};
    return send_parts(self, {&part, 1}, destination, label, context, self.transmit_flags());
  }

  template <uint64_t Kind>
  [[gnu::noinline]] static ssize_t send_locally(RdmEndpoint& self, const void* buffer, size_t size,
                                                uint64_t data, fi_addr_t destination, uint64_t tag,
                                                void* context) noexcept {
    const Peer* peer = self.engine().peers().known(destination);
    const Express message{traffic_of(self), buffer, size, {tag, data, Kind}};
    if ((self.express_receipt_ & FI_COMPLETION) == 0 || peer == nullptr ||
        !message.fits_conduit(*peer)) [[unlikely]] {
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
    const Peer* peer = self.engine().peers().known(destination);
    const Express message{traffic_of(self), buffer, size, {tag, data, Kind}};
    if (self.express_receipt_ == 0 || peer == nullptr || !message.fits_wire<true>(*peer))
        [[unlikely]] {
      return send_locally<Kind>(self, buffer, size, data, destination, tag, context);
    }
    return message.post<true>(*peer,
                              {context, self.express_receipt_ | (Kind & ~FI_REMOTE_CQ_DATA)});
  }

  template <uint64_t Kind>
  [[gnu::always_inline]] static ssize_t send(fid_ep* ep, const void* buffer, size_t size,
                                             uint64_t data, fi_addr_t destination, uint64_t tag,
                                             void* context) noexcept {
    return Gate::through<gate_of, send_inside<Kind>>(ep, buffer, size, data, destination, tag,
                                                     context);
  }

  static ssize_t send_general(fid_ep* ep, Parts parts, fi_addr_t destination, Label label,
                              void* context, uint64_t flags) noexcept {
    if ((flags & ~(kSendFlags | kIgnoredFlags)) != 0) return refuse_flags(flags & ~kSendFlags);
    RdmEndpoint& self = of(ep);
    label.flags |= flags & FI_REMOTE_CQ_DATA;
    const Gate::Pass pass(self.gate());
    Engine& engine = self.engine();
    if (Peer* peer = parts.size() == 1 ? engine.peers().used(destination) : nullptr) {
      const Express message{traffic_of(self), parts[0].iov_base, parts[0].iov_len, label};
      if (engine.is_batching()) {
        if (try_batched(engine, *peer, message, context, flags)) return 0;
      } else if ((flags & FI_MORE) == 0 || peer->wire == nullptr) {
        if (const auto result = try_express(self, *peer, message, context, flags)) return *result;
      }
    }
    return send_parts(self, parts, destination, label, context, flags);
  }

  static ssize_t receive_parts(RdmEndpoint& self, Parts parts, fi_addr_t source, Pattern pattern,
                               void* context, uint64_t flags) noexcept {
    IoList buffer;
    const size_t limit = (flags & FI_MULTI_RECV) != 0 ? 1 : IoList::kMaxParts;
    if (parts.size() > limit || !buffer.assign(parts)) return refuse_parts(parts.size(), limit);
    return guarded([&] {
      // A claim finds its message by the context alone.
      if ((source | self.source_mask_) != FI_ADDR_UNSPEC &&
          (flags & (FI_CLAIM | FI_PEEK)) != FI_CLAIM) {
        pattern.source = self.engine().peers().at(source);
        if (pattern.source == nullptr) return -FI_EINVAL;
      }
      return self.engine().receive({buffer, pattern, context, flags});
    });
  }

  // Multi-receive buffers are for untagged messages only.
  static uint64_t default_receive_flags(const RdmEndpoint& self, uint64_t kind) {
    return kind | (self.receive_flags() & (FI_COMPLETION | (kind == FI_MSG ? FI_MULTI_RECV : 0)));
  }

  template <uint64_t Kind>
  [[gnu::noinline]] static ssize_t receive_slowly(RdmEndpoint& self, void* buffer, size_t size,
                                                  fi_addr_t source, uint64_t tag, uint64_t ignore,
                                                  void* context) noexcept {
    const iovec part{buffer, size};
    return receive_parts(self, {&part, 1}, source, {tag, ignore, nullptr}, context,
                         default_receive_flags(self, Kind));
  }

  [[gnu::always_inline]] static bool try_plain(RdmEndpoint& self, bool tagged, void* buffer,
                                               size_t size, fi_addr_t source, uint64_t tag,
                                               uint64_t ignore, void* context) {
    Engine& engine = self.engine();
    source |= self.source_mask_;
    const Peer* peer = engine.peers().known(source);
    if ((peer == nullptr && source != FI_ADDR_UNSPEC) || !engine.receiver().has_spare_record()) {
      return false;
    }
    const auto pairing =
        engine.receiver().post_plain(tagged, buffer, size, {tag, ignore, peer}, context);
    if (pairing.message != nullptr) engine.deliver(pairing);
    return true;
  }

  template <uint64_t Kind>
  [[gnu::always_inline]] static ssize_t receive_inside(fid_ep* ep, void* buffer, size_t size,
                                                       fi_addr_t source, uint64_t tag,
                                                       uint64_t ignore, void* context) {
    RdmEndpoint& self = of(ep);
    if (self.plain_receives_ &&
        try_plain(self, Kind == FI_TAGGED, buffer, size, source, tag, ignore, context)) [[likely]] {
      return 0;
    }
    return receive_slowly<Kind>(self, buffer, size, source, tag, ignore, context);
  }

  template <uint64_t Kind>
  [[gnu::always_inline]] static ssize_t receive(fid_ep* ep, void* buffer, size_t size,
                                                fi_addr_t source, uint64_t tag, uint64_t ignore,
                                                void* context) noexcept {
    return Gate::through<gate_of, receive_inside<Kind>>(ep, buffer, size, source, tag, ignore,
                                                        context);
  }

  static ssize_t receive_general(fid_ep* ep, uint64_t kind, Parts parts, fi_addr_t source,
                                 Pattern pattern, void* context, uint64_t flags) noexcept {
    const uint64_t special = kind == FI_TAGGED ? kPeekFlags : FI_MULTI_RECV;
    // MPI libraries pass FI_REMOTE_CQ_DATA to say that they expect some.
    const uint64_t allowed = FI_COMPLETION | FI_MORE | FI_REMOTE_CQ_DATA | special;
    if ((flags & ~(allowed | kIgnoredFlags)) != 0 || (flags & kPeekFlags) == FI_DISCARD ||
        (flags & kPeekFlags) == kPeekFlags) {
      return refuse_flags(flags);
    }
    flags = kind | (flags & (FI_COMPLETION | special));
    RdmEndpoint& self = of(ep);
    const Gate::Pass pass(self.gate());
    if (parts.size() == 1 && (flags & special) == 0 &&
        self.engine().receiver().receives().is_plain(flags) &&
        try_plain(self, kind == FI_TAGGED, parts[0].iov_base, parts[0].iov_len, source, pattern.tag,
                  pattern.ignore, context)) {
      return 0;
    }
    // A peek or a discard has no use for a buffer, and callers leave it unset.
    if ((flags & (FI_PEEK | FI_DISCARD)) != 0) parts = {};
    return receive_parts(self, parts, source, pattern, context, flags);
  }
};

constexpr fi_ops_tagged RdmMessages::tagged_table() {
  constexpr uint64_t kWithData = FI_TAGGED | FI_REMOTE_CQ_DATA;
  return make_table<fi_ops_tagged>([](fi_ops_tagged& t) {
    t.recv = [](fid_ep* ep, void* buffer, size_t size, void*, fi_addr_t source, uint64_t tag,
                uint64_t ignore, void* context) {
      return receive<FI_TAGGED>(ep, buffer, size, source, tag, ignore, context);
    };
    t.recvv = [](fid_ep* ep, const iovec* parts, void**, size_t count, fi_addr_t source,
                 uint64_t tag, uint64_t ignore, void* context) {
      return receive_general(ep, FI_TAGGED, {parts, count}, source, {tag, ignore, nullptr}, context,
                             default_receive_flags(of(ep), FI_TAGGED));
    };
    t.recvmsg = [](fid_ep* ep, const fi_msg_tagged* m, uint64_t flags) {
      return receive_general(ep, FI_TAGGED, {m->msg_iov, m->iov_count}, m->addr,
                             {m->tag, m->ignore, nullptr}, m->context, of(ep).for_receive(flags));
    };
    t.send = [](fid_ep* ep, const void* buffer, size_t size, void*, fi_addr_t destination,
                uint64_t tag, void* context) {
      return send<FI_TAGGED>(ep, buffer, size, 0, destination, tag, context);
    };
    t.sendv = [](fid_ep* ep, const iovec* parts, void**, size_t count, fi_addr_t destination,
                 uint64_t tag, void* context) {
      return send_general(ep, {parts, count}, destination, {tag, 0, FI_TAGGED}, context,
                          of(ep).transmit_flags());
    };
    t.sendmsg = [](fid_ep* ep, const fi_msg_tagged* m, uint64_t flags) {
      return send_general(ep, {m->msg_iov, m->iov_count}, m->addr, {m->tag, m->data, FI_TAGGED},
                          m->context, of(ep).for_transmit(flags));
    };
    t.inject = [](fid_ep* ep, const void* buffer, size_t size, fi_addr_t destination,
                  uint64_t tag) {
      return inject<FI_TAGGED>(ep, buffer, size, 0, destination, tag);
    };
    t.senddata = [](fid_ep* ep, const void* buffer, size_t size, void*, uint64_t data,
                    fi_addr_t destination, uint64_t tag, void* context) {
      return send<kWithData>(ep, buffer, size, data, destination, tag, context);
    };
    t.injectdata = inject<kWithData>;
  });
}

constexpr fi_ops_msg RdmMessages::untagged_table() {
  constexpr uint64_t kWithData = FI_MSG | FI_REMOTE_CQ_DATA;
  return make_table<fi_ops_msg>([](fi_ops_msg& t) {
    t.recv = [](fid_ep* ep, void* buffer, size_t size, void*, fi_addr_t source, void* context) {
      return receive<FI_MSG>(ep, buffer, size, source, 0, 0, context);
    };
    t.recvv = [](fid_ep* ep, const iovec* parts, void**, size_t count, fi_addr_t source,
                 void* context) {
      return receive_general(ep, FI_MSG, {parts, count}, source, {}, context,
                             default_receive_flags(of(ep), FI_MSG));
    };
    t.recvmsg = [](fid_ep* ep, const fi_msg* m, uint64_t flags) {
      return receive_general(ep, FI_MSG, {m->msg_iov, m->iov_count}, m->addr, {}, m->context,
                             of(ep).for_receive(flags));
    };
    t.send = [](fid_ep* ep, const void* buffer, size_t size, void*, fi_addr_t destination,
                void* context) {
      return send<FI_MSG>(ep, buffer, size, 0, destination, 0, context);
    };
    t.sendv = [](fid_ep* ep, const iovec* parts, void**, size_t count, fi_addr_t destination,
                 void* context) {
      return send_general(ep, {parts, count}, destination, {0, 0, FI_MSG}, context,
                          of(ep).transmit_flags());
    };
    t.sendmsg = [](fid_ep* ep, const fi_msg* m, uint64_t flags) {
      return send_general(ep, {m->msg_iov, m->iov_count}, m->addr, {0, m->data, FI_MSG}, m->context,
                          of(ep).for_transmit(flags));
    };
    t.inject = [](fid_ep* ep, const void* buffer, size_t size, fi_addr_t destination) {
      return inject<FI_MSG>(ep, buffer, size, 0, destination, 0);
    };
    t.senddata = [](fid_ep* ep, const void* buffer, size_t size, void*, uint64_t data,
                    fi_addr_t destination, void* context) {
      return send<kWithData>(ep, buffer, size, data, destination, 0, context);
    };
    t.injectdata = [](fid_ep* ep, const void* buffer, size_t size, uint64_t data,
                      fi_addr_t destination) {
      return inject<kWithData>(ep, buffer, size, data, destination, 0);
    };
  });
}

void RdmEndpoint::install_message_calls() {
  static constinit fi_ops_tagged tagged_calls = RdmMessages::tagged_table();
  static constinit fi_ops_msg untagged_calls = RdmMessages::untagged_table();
  tagged = &tagged_calls;
  msg = &untagged_calls;
}

}  // namespace lazyverbs
