// The tables of an RDM endpoint's FI_MSG and FI_TAGGED calls.
#include "api/rdm/rdm_receives.hpp"
#include "api/rdm/rdm_sends.hpp"

namespace lazyverbs {

class RdmMessages : RdmSends, RdmReceives {
 public:
  static constexpr fi_ops_tagged tagged_table();
  static constexpr fi_ops_msg untagged_table();
};

constexpr fi_ops_tagged RdmMessages::tagged_table() {
  constexpr uint64_t kWithData = FI_TAGGED | FI_REMOTE_CQ_DATA;
  return make_table<fi_ops_tagged>([](fi_ops_tagged& t) {
    t.recv = [](fid_ep* ep, void* buffer, size_t size, void* desc, fi_addr_t source, uint64_t tag,
                uint64_t ignore, void* context) {
      return receive<FI_TAGGED>(ep, buffer, size, desc, source, tag, ignore, context);
    };
    t.recvv = [](fid_ep* ep, const iovec* parts, void** descs, size_t count, fi_addr_t source,
                 uint64_t tag, uint64_t ignore, void* context) {
      return receive_general(ep, FI_TAGGED, {parts, count}, RdmCalls::first_of(descs, count),
                             source, {tag, ignore, nullptr}, context,
                             default_receive_flags(of(ep), FI_TAGGED));
    };
    t.recvmsg = [](fid_ep* ep, const fi_msg_tagged* m, uint64_t flags) {
      return receive_general(ep, FI_TAGGED, {m->msg_iov, m->iov_count},
                             RdmCalls::first_of(m->desc, m->iov_count), m->addr,
                             {m->tag, m->ignore, nullptr}, m->context, of(ep).for_receive(flags));
    };
    t.send = [](fid_ep* ep, const void* buffer, size_t size, void* desc, fi_addr_t destination,
                uint64_t tag, void* context) {
      return send<FI_TAGGED>(ep, buffer, size, desc, 0, destination, tag, context);
    };
    t.sendv = [](fid_ep* ep, const iovec* parts, void** descs, size_t count, fi_addr_t destination,
                 uint64_t tag, void* context) {
      return send_described<FI_TAGGED>(ep, {parts, descs, count, destination, tag, 0, context, 0},
                                       of(ep).transmit_flags());
    };
    t.sendmsg = [](fid_ep* ep, const fi_msg_tagged* m, uint64_t flags) {
      return send_described<FI_TAGGED>(ep, *m, of(ep).for_transmit(flags));
    };
    t.inject = [](fid_ep* ep, const void* buffer, size_t size, fi_addr_t destination,
                  uint64_t tag) {
      return inject<FI_TAGGED>(ep, buffer, size, 0, destination, tag);
    };
    t.senddata = [](fid_ep* ep, const void* buffer, size_t size, void* desc, uint64_t data,
                    fi_addr_t destination, uint64_t tag, void* context) {
      return send<kWithData>(ep, buffer, size, desc, data, destination, tag, context);
    };
    t.injectdata = inject<kWithData>;
  });
}

constexpr fi_ops_msg RdmMessages::untagged_table() {
  constexpr uint64_t kWithData = FI_MSG | FI_REMOTE_CQ_DATA;
  return make_table<fi_ops_msg>([](fi_ops_msg& t) {
    t.recv = [](fid_ep* ep, void* buffer, size_t size, void* desc, fi_addr_t source,
                void* context) {
      return receive<FI_MSG>(ep, buffer, size, desc, source, 0, 0, context);
    };
    t.recvv = [](fid_ep* ep, const iovec* parts, void** descs, size_t count, fi_addr_t source,
                 void* context) {
      return receive_general(ep, FI_MSG, {parts, count}, RdmCalls::first_of(descs, count), source,
                             {}, context, default_receive_flags(of(ep), FI_MSG));
    };
    t.recvmsg = [](fid_ep* ep, const fi_msg* m, uint64_t flags) {
      return receive_general(ep, FI_MSG, {m->msg_iov, m->iov_count},
                             RdmCalls::first_of(m->desc, m->iov_count), m->addr, {}, m->context,
                             of(ep).for_receive(flags));
    };
    t.send = [](fid_ep* ep, const void* buffer, size_t size, void* desc, fi_addr_t destination,
                void* context) {
      return send<FI_MSG>(ep, buffer, size, desc, 0, destination, 0, context);
    };
    t.sendv = [](fid_ep* ep, const iovec* parts, void** descs, size_t count, fi_addr_t destination,
                 void* context) {
      return send_described<FI_MSG>(ep, {parts, descs, count, destination, 0, 0, context, 0},
                                    of(ep).transmit_flags());
    };
    t.sendmsg = [](fid_ep* ep, const fi_msg* m, uint64_t flags) {
      return send_described<FI_MSG>(
          ep, {m->msg_iov, m->desc, m->iov_count, m->addr, 0, 0, m->context, m->data},
          of(ep).for_transmit(flags));
    };
    t.inject = [](fid_ep* ep, const void* buffer, size_t size, fi_addr_t destination) {
      return inject<FI_MSG>(ep, buffer, size, 0, destination, 0);
    };
    t.senddata = [](fid_ep* ep, const void* buffer, size_t size, void* desc, uint64_t data,
                    fi_addr_t destination, void* context) {
      return send<kWithData>(ep, buffer, size, desc, data, destination, 0, context);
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
