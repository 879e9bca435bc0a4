// An RDM endpoint's RMA and atomic calls.
#include "api/rdm/rdm_endpoint.hpp"
#include "rdm/short_send.hpp"

namespace lazyverbs {
namespace {

constexpr uint64_t kOneSidedFlags =
    RdmCalls::kTransmitFlags | FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE;

AtomicOperation operation_for(AtomicKind kind, fi_datatype datatype, fi_op op) {
  return {kind, static_cast<uint8_t>(std::min<unsigned>(op, UINT8_MAX)),
          static_cast<uint8_t>(std::min<unsigned>(datatype, UINT8_MAX))};
}

// False unless the arrays have just `count` elements between them.
bool gather(std::span<const fi_ioc> arrays, size_t element_size, size_t count, IoVec& list) {
  std::array<iovec, IoVec::kMaxParts> parts{};
  if (arrays.size() > parts.size()) return false;
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (arrays[i].count > count) return false;
    parts[i] = {arrays[i].addr, arrays[i].count * element_size};
  }
  return list.assign(parts) && list.size() == count * element_size;
}

}  // namespace

// fi_write and fi_inject_write, which try the short path inline as a send does.
class RdmWrites : RdmCalls {
 public:
  // An inject has no `context`.
  template <bool ProviderKeys, class... Context>
  [[gnu::always_inline]] static ssize_t write(fid_ep* ep, const void* buf, size_t size, void* desc,
                                              fi_addr_t target, uint64_t address, uint64_t key,
                                              Context... context) {
    constexpr bool kIsInject = sizeof...(context) == 0;
    Worker& worker = of(ep).worker();
    Peer* peer = worker.peers().known(target);
    const auto attempt = [&]<class Queue>() __attribute__((always_inline)) {
      return try_put_short<Queue, ProviderKeys>(
          worker.sender(), *peer, {static_cast<const std::byte*>(buf), size}, {address, key},
          context_of(context...), kIsInject ? kInjectOnly : of(ep).transmit_flags());
    };
    const ssize_t result = peer != nullptr ? try_short_queues(attempt) : kNotShort;
    if (result != kNotShort) [[likely]]
      return result;
    return write_general(ep, buf, size, desc, target, address, key, context...);
  }

 private:
  template <class... Context>
  [[gnu::noinline]] static ssize_t write_general(fid_ep* ep, const void* buf, size_t size,
                                                 void* desc, fi_addr_t target, uint64_t address,
                                                 uint64_t key, Context... context) noexcept {
    const iovec part{const_cast<void*>(buf), size};
    const fi_rma_iov remote{address, size, key};
    const uint64_t flags = sizeof...(context) == 0 ? kInjectOnly : of(ep).transmit_flags();
    return guarded([&] {
      return of(ep).post_rma_locked(
          {&part, &desc, 1, target, &remote, 1, context_of(context...), 0}, flags | FI_WRITE);
    });
  }
};

template <bool ProviderKeys>
fi_ops_rma RdmEndpoint::with_short_writes(fi_ops_rma table) {
  table.write = [](fid_ep* ep, const void* buf, size_t size, void* desc, fi_addr_t target,
                   uint64_t address, uint64_t key, void* context) {
    return BiasedLock::run_locked<RdmCalls::gate_of, RdmWrites::write<ProviderKeys, void*>>(
        ep, buf, size, desc, target, address, key, context);
  };
  table.inject = [](fid_ep* ep, const void* buf, size_t size, fi_addr_t target, uint64_t address,
                    uint64_t key) {
    return BiasedLock::run_locked<RdmCalls::gate_of, RdmWrites::write<ProviderKeys>>(
        ep, buf, size, nullptr, target, address, key);
  };
  return table;
}

void RdmEndpoint::install_short_writes() {
  static auto for_provider_keys = with_short_writes<true>(*rma);
  static auto for_own_keys = with_short_writes<false>(*rma);
  rma = worker().sender().has_provider_keys ? &for_provider_keys : &for_own_keys;
}

void RdmEndpoint::install_one_sided_calls() {
  rma = OneSidedCalls<RdmEndpoint>::rma_table();
  atomic = OneSidedCalls<RdmEndpoint>::atomic_table();
}

ssize_t RdmEndpoint::post_rma(const fi_msg_rma& message, uint64_t flags) {
  const BiasedLock::FastGuard guard(gate());
  return post_rma_locked(message, flags);
}

ssize_t RdmEndpoint::post_rma_locked(const fi_msg_rma& message, uint64_t flags) {
  if ((flags & ~kOneSidedFlags) != 0) return refused(refuse_flags(flags & ~kOneSidedFlags));
  if ((flags & FI_READ) != 0) flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
  IoVec local;
  if (!local.assign({message.msg_iov, message.iov_count})) {
    return refused(refuse_parts(message.iov_count, IoVec::kMaxParts));
  }
  const std::span remote(message.rma_iov, message.rma_iov_count);
  if (remote.size() > IoVec::kMaxParts)
    return refused(refuse_parts(remote.size(), IoVec::kMaxParts));
  size_t uncovered = local.size();
  for (const fi_rma_iov& segment : remote) uncovered -= std::min(uncovered, segment.len);
  if (uncovered != 0) {
    LV_WARN(EP_DATA, "the remote segments are smaller than the local buffer; make them equal");
    return refused(-FI_EINVAL);
  }
  if ((flags & FI_INJECT) != 0 && local.size() > kMaxPacketPayload) {
    return refused(refuse_size("inject_size", local.size(), kMaxPacketPayload));
  }
  if (!worker_) return not_enabled<int>();
  return worker().rma(message.addr, {local, remote, message.context, flags, message.data,
                                     sends_follow_writes_ && (flags & FI_WRITE) != 0,
                                     RdmCalls::first_of(message.desc, message.iov_count)});
}

size_t RdmEndpoint::element_size(fi_datatype datatype) {
  return operation_for(AtomicKind::Write, datatype, FI_ATOMIC_WRITE).element_size();
}

size_t RdmEndpoint::atomic_limit(const Domain& domain, AtomicKind kind, fi_datatype datatype,
                                 fi_op op) {
  // To older programs, the numbers after these mean "one past the last".
  if (!domain.fabric().has_api(2, 0) && (op > FI_MSWAP || datatype > FI_LONG_DOUBLE_COMPLEX)) {
    return 0;
  }
  const size_t size = operation_for(kind, datatype, op).element_size();
  return size != 0 ? kMaxAtomicBytes / size : 0;
}

int RdmEndpoint::check_atomic(AtomicKind kind, fi_datatype datatype, fi_op op, size_t* count) {
  *count = atomic_limit(domain(), kind, datatype, op);
  return *count != 0 ? 0 : -FI_EOPNOTSUPP;
}

ssize_t RdmEndpoint::post_atomic(AtomicKind kind, const fi_msg_atomic& message,
                                 AtomicArrays compare, AtomicArrays result, uint64_t flags) {
  const BiasedLock::FastGuard guard(gate());
  if ((flags & ~kOneSidedFlags) != 0) return refused(refuse_flags(flags & ~kOneSidedFlags));
  const size_t limit = atomic_limit(domain(), kind, message.datatype, message.op);
  if (limit == 0) {
    LV_WARN(EP_DATA, "no such atomic for this datatype; ask fi_query_atomic first");
    return refused(-FI_EOPNOTSUPP);
  }
  const std::span segments(message.rma_iov, message.rma_iov_count);
  if (segments.size() > IoVec::kMaxParts)
    return refused(refuse_parts(segments.size(), IoVec::kMaxParts));
  size_t count = 0;
  for (const fi_rma_ioc& segment : segments) count += std::min(segment.count, SIZE_MAX / 8);
  if (count > limit) return refused(refuse_size("the count for this atomic", count, limit));

  const AtomicOperation operation = operation_for(kind, message.datatype, message.op);
  const size_t size = operation.element_size();
  IoVec operands;
  IoVec compares;
  IoVec results;
  if ((operation.has_operand() &&
       !gather({message.msg_iov, message.iov_count}, size, count, operands)) ||
      (kind == AtomicKind::Compare && !gather(compare.elements, size, count, compares)) ||
      (kind != AtomicKind::Write && !gather(result.elements, size, count, results))) {
    LV_WARN(EP_DATA,
            "an atomic's arrays do not agree; give each the same count in at most 4 parts");
    return refused(-FI_EINVAL);
  }
  if (!worker_) return not_enabled<int>();
  return worker().atomic(message.addr, {operation, segments, operands, compares, results,
                                        message.context, flags, message.data});
}

}  // namespace lazyverbs
