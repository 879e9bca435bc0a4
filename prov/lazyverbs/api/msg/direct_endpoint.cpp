#include "api/msg/direct_endpoint.hpp"

#include <arpa/inet.h>

#include "api/device_region.hpp"
#include "api/refusing_tables.hpp"

namespace lazyverbs {
namespace {

constexpr uint64_t kTransmitFlags = FI_COMPLETION | FI_INJECT | FI_MORE | FI_REMOTE_CQ_DATA |
                                    FI_FENCE | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE |
                                    FI_DELIVERY_COMPLETE;
// Callers often repeat what the call itself says.
constexpr uint64_t kIgnoredFlags =
    FI_MSG | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE;

template <class Attributes>
size_t depth_in(const Attributes* attributes) {
  return attributes != nullptr && attributes->size != 0 ? attributes->size : kDirectQueueSize;
}

}  // namespace

DirectEndpoint::DirectEndpoint(Domain& domain, const fi_info& info, void* context, size_t fclass)
    : Endpoint(domain, info, context, fclass),
      send_depth_(depth_in(info.tx_attr)),
      receive_depth_(depth_in(info.rx_attr)) {}

int DirectEndpoint::check_domain(const Domain& domain, bool for_datagrams) {
  if (domain.is_direct() && (!for_datagrams || domain.has_datagram_addresses())) return 0;
  LV_WARN(EP_CTRL, "the domain is for another type of endpoint; open one from the same fi_info");
  return -FI_EINVAL;
}

Completion DirectEndpoint::completion_for(void* context, uint64_t flags) {
  return Completion::uncounted(context, flags & (kIgnoredFlags | FI_COMPLETION));
}

int DirectEndpoint::take_parts(msg::Buffer& buffer, std::span<const iovec> parts, void** descs) {
  if (!buffer.assign(parts, descs)) return refuse_parts(parts.size(), IoVec::kMaxParts);
  return domain().device_copier() != nullptr
             ? take_device_parts(domain(), buffer.bytes, parts, descs).error()
             : 0;
}

int DirectEndpoint::prepare(TransmitBuffer& buffer, std::span<const iovec> parts, void** descs,
                            uint64_t flags) {
  if ((flags & ~(kTransmitFlags | kIgnoredFlags)) != 0)
    return refuse_flags(flags & ~kTransmitFlags);
  if ((flags & FI_REMOTE_CQ_DATA) != 0 && domain().port().iwarp) {
    LV_WARN(EP_DATA, "iWARP carries no CQ data; heed cq_data_size, or use FI_EP_RDM");
    return -FI_EOPNOTSUPP;
  }
  if (const int error = take_parts(buffer, parts, descs)) return error;
  const size_t size = buffer.bytes.size();
  if ((flags & FI_INJECT) != 0 && size > kDirectInjectSize) {
    return refuse_size("inject_size", size, kDirectInjectSize);
  }
  // So few bytes are always copied, and their keys are not looked at.
  if ((flags & FI_INJECT) != 0 && buffer.bytes.has_device_part()) {
    if (const int error = copy_to_host(domain(), "FI_INJECT", buffer.bytes, buffer.copy))
      return error;
    buffer.parts[0] = msg::part_of(buffer.copy.data(), size, nullptr);
    buffer.part_count = 1;
  }
  return size > kMaxDirectMessage ? refuse_size("max_msg_size", size, kMaxDirectMessage) : 0;
}

int DirectEndpoint::receive_on(msg::Qp& qp, const msg::Buffer& buffer, void* context,
                               uint64_t flags) {
  if (qp.is_broken()) {
    qp.device_cq().drain();
    reporter().receive_failed(
        {.entry = {context, FI_MSG | FI_RECV, 0, nullptr, 0, 0}, .error = -FI_ECANCELED});
    return 0;
  }
  const int error = qp.receives().post(buffer, context, flags);
  if (error != -FI_EAGAIN) return error;
  qp.device_cq().drain();
  return qp.is_broken() ? error : qp.receives().post(buffer, context, flags);
}

ssize_t DirectEndpoint::send_general(const fi_msg& message, uint64_t flags) noexcept {
  if (const uint64_t unkept = flags & unkept_flags()) return refuse_flags(unkept);
  TransmitBuffer buffer;
  if (const int error =
          prepare(buffer, {message.msg_iov, message.iov_count}, message.desc, flags)) {
    return error;
  }
  ibv_send_wr request{};
  request.opcode = (flags & FI_REMOTE_CQ_DATA) != 0 ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
  request.imm_data = htonl(static_cast<uint32_t>(message.data));
  request.send_flags = (flags & FI_FENCE) != 0 ? IBV_SEND_FENCE : 0;
  const Completion comp =
      completion_for(message.context, FI_MSG | FI_SEND | (flags & FI_COMPLETION));
  return guarded([&] { return send(request, buffer, message.addr, comp); });
}

ssize_t DirectEndpoint::receive_general(const fi_msg& message, uint64_t flags) noexcept {
  if ((flags & ~(FI_COMPLETION | FI_MORE | FI_REMOTE_CQ_DATA | kReceiveLevels | kIgnoredFlags)) !=
      0) {
    return refuse_flags(flags);
  }
  msg::Buffer buffer;
  if (const int error = take_parts(buffer, {message.msg_iov, message.iov_count}, message.desc))
    return error;
  // No message fills more, and the device's lengths have only 32 bits.
  for (uint32_t i = 0; i < buffer.part_count; ++i) {
    buffer.parts[i].length = static_cast<uint32_t>(buffer.bytes.part_size(i, kMaxDirectMessage));
  }
  return guarded([&] { return receive(buffer, message.context, flags & FI_COMPLETION); });
}

[[gnu::noinline]] ssize_t DirectEndpoint::send_one(const void* buffer, size_t size, void* desc,
                                                   fi_addr_t dest, void* context,
                                                   uint64_t flags) noexcept {
  const iovec part{const_cast<void*>(buffer), size};
  return send_general({&part, &desc, 1, dest, context, 0}, flags);
}

[[gnu::noinline]] ssize_t DirectEndpoint::receive_one(void* buffer, size_t size, void* desc,
                                                      void* context) noexcept {
  const iovec part{buffer, size};
  return receive_general({&part, &desc, 1, 0, context, 0}, receive_op_flags());
}

[[gnu::always_inline]] inline ssize_t DirectEndpoint::receive_inside(fid_ep* ep, void* buffer,
                                                                     size_t size, void* desc,
                                                                     fi_addr_t /*source*/,
                                                                     void* context) {
  DirectEndpoint& self = of(ep);
  msg::Receives* receives = self.receiving_;
  if (receives == nullptr || size - 1 >= kMaxDirectMessage || !receives->has_room()) [[unlikely]]
    return self.receive_one(buffer, size, desc, context);
  return receives->post_one(msg::part_of(buffer, size, desc), context,
                            self.receive_op_flags() & FI_COMPLETION);
}

[[gnu::always_inline]] inline ssize_t DirectEndpoint::send_inside(fid_ep* ep, const void* buffer,
                                                                  size_t size, void* desc,
                                                                  fi_addr_t dest, void* context) {
  DirectEndpoint& self = of(ep);
  msg::Qp* qp = self.sending_;
  if (qp != nullptr && self.short_flags_ != 0 && qp->has_slot<true>()) [[likely]] {
    const bool inlined = qp->is_inlined(size);
    if (inlined || qp->is_sent_in_place(size)) [[likely]] {
      return qp->send<true>(msg::part_of(buffer, size, desc), inlined ? IBV_SEND_INLINE : 0,
                            {context, self.short_flags_});
    }
  }
  return self.send_one(buffer, size, desc, dest, context, self.transmit_flags());
}

[[gnu::always_inline]] inline ssize_t DirectEndpoint::inject_inside(fid_ep* ep, const void* buffer,
                                                                    size_t size, fi_addr_t dest) {
  DirectEndpoint& self = of(ep);
  msg::Qp* qp = self.sending_;
  if (qp == nullptr || !qp->is_inlined(size) || !qp->has_slot<false>()) [[unlikely]]
    return self.send_one(buffer, size, nullptr, dest, nullptr, FI_INJECT);
  return qp->send<false>(msg::part_of(buffer, size, nullptr), IBV_SEND_INLINE,
                         {nullptr, FI_MSG | FI_SEND});
}

void DirectEndpoint::on_flags_changed() {
  const bool is_ordinary = (transmit_flags() & (FI_FENCE | FI_INJECT)) == 0;
  const uint64_t flags = FI_MSG | FI_SEND | (transmit_flags() & FI_COMPLETION);
  short_flags_ =
      is_ordinary ? Completion::uncounted(nullptr, flags).flags | Completion::kTracked : 0;
}

fi_ops_msg DirectEndpoint::message_calls() {
  return make_table<fi_ops_msg>([](fi_ops_msg& t) {
    t.recv = BiasedLock::run_locked<gate_of, receive_inside>;
    t.send = BiasedLock::run_locked<gate_of, send_inside>;
    t.inject = BiasedLock::run_locked<gate_of, inject_inside>;
    t.recvv = [](fid_ep* ep, const iovec* parts, void** descs, size_t count, fi_addr_t,
                 void* context) {
      const BiasedLock::FastGuard guard(gate_of(ep));
      return of(ep).receive_general({parts, descs, count, 0, context, 0},
                                    of(ep).receive_op_flags());
    };
    t.recvmsg = [](fid_ep* ep, const fi_msg* message, uint64_t flags) {
      const BiasedLock::FastGuard guard(gate_of(ep));
      return of(ep).receive_general(*message, flags);
    };
    t.sendmsg = [](fid_ep* ep, const fi_msg* message, uint64_t flags) {
      const BiasedLock::FastGuard guard(gate_of(ep));
      return of(ep).send_general(*message, of(ep).for_transmit(flags));
    };
    t.sendv = [](fid_ep* ep, const iovec* parts, void** descs, size_t count, fi_addr_t dest,
                 void* context) {
      const BiasedLock::FastGuard guard(gate_of(ep));
      return of(ep).send_general({parts, descs, count, dest, context, 0}, of(ep).transmit_flags());
    };
    t.senddata = [](fid_ep* ep, const void* buffer, size_t size, void* desc, uint64_t data,
                    fi_addr_t dest, void* context) {
      const iovec part{const_cast<void*>(buffer), size};
      const BiasedLock::FastGuard guard(gate_of(ep));
      return of(ep).send_general({&part, &desc, 1, dest, context, data},
                                 of(ep).transmit_flags() | FI_REMOTE_CQ_DATA);
    };
    t.injectdata = [](fid_ep* ep, const void* buffer, size_t size, uint64_t data, fi_addr_t dest) {
      const iovec part{const_cast<void*>(buffer), size};
      const BiasedLock::FastGuard guard(gate_of(ep));
      return of(ep).send_general({&part, nullptr, 1, dest, nullptr, data},
                                 FI_INJECT | FI_REMOTE_CQ_DATA);
    };
  });
}

void DirectEndpoint::install_message_calls() {
  static fi_ops_msg for_host = message_calls();
  // An inline send is a copy by the processor.
  static fi_ops_msg with_hmem = [](fi_ops_msg t) {
    t.send = [](fid_ep* ep, const void* buffer, size_t size, void* desc, fi_addr_t dest,
                void* context) {
      if (!is_device_address(desc) || size > msg::Qp::kCopiedSize)
        return for_host.send(ep, buffer, size, desc, dest, context);
      const BiasedLock::FastGuard guard(gate_of(ep));
      return of(ep).send_one(buffer, size, desc, dest, context, of(ep).transmit_flags());
    };
    return t;
  }(for_host);

  refuse_data_calls(*this, Refusing::Unsupported);
  msg = domain().device_copier() != nullptr ? &with_hmem : &for_host;
}

}  // namespace lazyverbs
