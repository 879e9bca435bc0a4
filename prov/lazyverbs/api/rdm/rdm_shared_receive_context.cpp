#include "api/rdm/rdm_shared_receive_context.hpp"

#include "api/api_2.hpp"
#include "api/info/hints.hpp"
#include "api/rdm/rdm_endpoint.hpp"
#include "api/refusing_tables.hpp"

namespace lazyverbs {

RdmSharedReceiveContext::RdmSharedReceiveContext(Domain& domain, const fi_info& info, void* context)
    : Endpoint(domain, info, context, FI_CLASS_SRX_CTX) {
  static constinit auto operations = make_cm_table([](fi_ops_cm& /*table*/) {});
  cm = &operations;
  refuse_data_calls(*this, Refusing::Unsupported);
  install_receives();
}

int RdmSharedReceiveContext::open(Domain& domain, const fi_rx_attr* attributes, fid_ep** result,
                                  void* context) {
  if (const int error = check_context(FI_EP_RDM, nullptr, attributes)) return error;
  fi_info info{};
  info.caps = attributes != nullptr ? attributes->caps : 0;
  info.rx_attr = const_cast<fi_rx_attr*>(attributes);
  *result = new RdmSharedReceiveContext(domain, info, context);
  return 0;
}

int RdmSharedReceiveContext::cancel(void* context) {
  receives_.cancel(context);
  return 0;
}

size_t* RdmSharedReceiveContext::option(int name) {
  return name == FI_OPT_MIN_MULTI_RECV ? &receives_.posted().min_multi_receive : nullptr;
}

ssize_t RdmSharedReceiveContext::receive(uint64_t kind, const fi_msg_tagged& m,
                                         std::optional<uint64_t> flags) noexcept {
  const BiasedLock::FastGuard guard(gate());
  if (flags && !RdmCalls::suit_receive(*flags, kind)) return refuse_flags(*flags);
  uint64_t chosen = flags ? kind | (*flags & (FI_COMPLETION | RdmCalls::special_flags(kind)))
                          : RdmCalls::default_receive_flags(receive_op_flags(), kind);
  const uint64_t directing = FI_DIRECTED_RECV | (kind == FI_TAGGED ? kTaggedDirectedReceive : 0);
  if ((caps() & directing) != 0 && m.addr != FI_ADDR_UNSPEC &&
      (chosen & (FI_CLAIM | FI_PEEK)) != FI_CLAIM) {
    LV_WARN(EP_DATA, "a shared receive cannot name its source; give FI_ADDR_UNSPEC");
    return -FI_EOPNOTSUPP;
  }
  IoVec buffer;
  if (const int error =
          RdmCalls::take_receive_parts(domain(), buffer, {m.msg_iov, m.iov_count}, m.desc, chosen))
    return error;
  return guarded([&] {
    return receives_.receive({buffer,
                              {m.tag, m.ignore, nullptr},
                              m.context,
                              chosen,
                              RdmCalls::first_of(m.desc, m.iov_count)});
  });
}

void RdmSharedReceiveContext::install_receives() {
  const auto with_tagged = [](fi_ops_tagged t) {
    t.recv = [](fid_ep* ep, void* buf, size_t size, void* desc, fi_addr_t source, uint64_t tag,
                uint64_t ignore, void* context) {
      const iovec part{buf, size};
      return of(ep).receive(FI_TAGGED, {&part, &desc, 1, source, tag, ignore, context, 0}, {});
    };
    t.recvv = [](fid_ep* ep, const iovec* parts, void** descs, size_t count, fi_addr_t source,
                 uint64_t tag, uint64_t ignore, void* context) {
      return of(ep).receive(FI_TAGGED, {parts, descs, count, source, tag, ignore, context, 0}, {});
    };
    t.recvmsg = [](fid_ep* ep, const fi_msg_tagged* m, uint64_t flags) {
      return of(ep).receive(FI_TAGGED, *m, flags);
    };
    return t;
  };
  const auto with_untagged = [](fi_ops_msg t) {
    t.recv = [](fid_ep* ep, void* buf, size_t size, void* desc, fi_addr_t source, void* context) {
      const iovec part{buf, size};
      return of(ep).receive(FI_MSG, {&part, &desc, 1, source, 0, 0, context, 0}, {});
    };
    t.recvv = [](fid_ep* ep, const iovec* parts, void** descs, size_t count, fi_addr_t source,
                 void* context) {
      return of(ep).receive(FI_MSG, {parts, descs, count, source, 0, 0, context, 0}, {});
    };
    t.recvmsg = [](fid_ep* ep, const fi_msg* m, uint64_t flags) {
      return of(ep).receive(
          FI_MSG, {m->msg_iov, m->desc, m->iov_count, m->addr, 0, 0, m->context, 0}, flags);
    };
    return t;
  };
  static fi_ops_tagged tagged_calls = with_tagged(*tagged);
  static fi_ops_msg untagged_calls = with_untagged(*msg);
  tagged = &tagged_calls;
  msg = &untagged_calls;
}

}  // namespace lazyverbs
