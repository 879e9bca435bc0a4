#include "api/refusing_tables.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

namespace lazyverbs {
namespace {

template <Refusing Reason>
void install(fid_ep& endpoint) {
  constexpr auto kFillMessages = [](auto& t) {
    fill_with_refusals<Reason>(t.recv, t.recvv, t.recvmsg, t.send, t.sendv, t.sendmsg, t.inject,
                               t.senddata, t.injectdata);
  };
  static constinit auto messages = make_table<fi_ops_msg>(kFillMessages);
  static constinit auto tagged = make_table<fi_ops_tagged>(kFillMessages);
  static constinit auto rma = make_table<fi_ops_rma>([](fi_ops_rma& t) {
    fill_with_refusals<Reason>(t.read, t.readv, t.readmsg, t.write, t.writev, t.writemsg, t.inject,
                               t.writedata, t.injectdata);
  });
  static constinit auto atomics = make_table<fi_ops_atomic>([](fi_ops_atomic& t) {
    fill_with_refusals<Reason>(t.write, t.writev, t.writemsg, t.inject, t.readwrite, t.readwritev,
                               t.readwritemsg, t.compwrite, t.compwritev, t.compwritemsg,
                               t.writevalid, t.readwritevalid, t.compwritevalid);
  });
  static constinit auto collectives = make_table<fi_ops_collective>([](fi_ops_collective& t) {
    fill_with_refusals<Refusing::Unsupported>(t.barrier, t.broadcast, t.alltoall, t.allreduce,
                                              t.allgather, t.reduce_scatter, t.reduce, t.scatter,
                                              t.gather, t.msg);
  });
  endpoint.msg = &messages;
  endpoint.tagged = &tagged;
  endpoint.rma = &rma;
  endpoint.atomic = &atomics;
  endpoint.collective = &collectives;
}

}  // namespace

void refuse_data_calls(fid_ep& endpoint, Refusing reason) {
  if (reason == Refusing::NotEnabled) install<Refusing::NotEnabled>(endpoint);
  if (reason == Refusing::Unsupported) install<Refusing::Unsupported>(endpoint);
  if (reason == Refusing::Inherited) install<Refusing::Inherited>(endpoint);
}

}  // namespace lazyverbs
