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

// The arrays must have just `count` elements between them. It gives a libfabric result.
int gather(Domain& domain, AtomicArrays arrays, size_t element_size, size_t count, IoVec& list) {
  std::array<iovec, IoVec::kMaxParts> parts{};
  const std::span elements = arrays.elements;
  bool agree = elements.size() <= parts.size();
  for (size_t i = 0; agree && i < elements.size(); ++i) {
    agree = elements[i].count <= count;
    parts[i] = {elements[i].addr, elements[i].count * element_size};
  }
  if (agree && list.assign(parts) && list.size() == count * element_size)
    return take_device_parts(domain, list, std::span(parts).first(elements.size()), arrays.descs)
        .error();
  LV_WARN(EP_DATA, "an atomic's arrays do not agree; give each the same count in at most 4 parts");
  return -FI_EINVAL;
}

}  // namespace

// fi_write and fi_inject_write, which try the short path inline as a send does.
class RdmWrites : RdmCalls {
 public:
  // An inject has no `context`.
  template <class Queues, bool ProviderKeys, class... Context>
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
    const ssize_t result = peer != nullptr ? try_short_queues<Queues>(attempt) : kNotShort;
    if (result != kNotShort) [[likely]]
      return result;
    return write_general(ep, buf, size, desc, target, address, key, context...);
  }

  // Only a domain with `Hmem` looks at a short one's descriptor.
  template <class Queues, bool ProviderKeys, bool Hmem>
  static ssize_t write_entry(fid_ep* ep, const void* buf, size_t size, void* desc, fi_addr_t target,
                             uint64_t address, uint64_t key, void* context) {
    if (Hmem && is_device_address(desc)) [[unlikely]]
      return OneSidedCalls<RdmEndpoint>::rma_table()->write(ep, buf, size, desc, target, address,
                                                            key, context);
    return BiasedLock::run_locked<gate_of, write<Queues, ProviderKeys, void*>>(
        ep, buf, size, desc, target, address, key, context);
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

template <class Queues, bool ProviderKeys>
fi_ops_rma RdmEndpoint::with_short_writes(fi_ops_rma table, bool hmem) {
  table.write = hmem ? RdmWrites::write_entry<Queues, ProviderKeys, true>
                     : RdmWrites::write_entry<Queues, ProviderKeys, false>;
  table.inject = [](fid_ep* ep, const void* buf, size_t size, fi_addr_t target, uint64_t address,
                    uint64_t key) {
    return BiasedLock::run_locked<RdmCalls::gate_of, RdmWrites::write<Queues, ProviderKeys>>(
        ep, buf, size, nullptr, target, address, key);
  };
  return table;
}

void RdmEndpoint::install_short_writes() {
  const auto tables_for = [this](bool hmem) {
    return std::array{with_short_writes<ShortQueues, false>(*rma, hmem),
                      with_short_writes<ShortQueues, true>(*rma, hmem),
                      with_short_writes<ResumingShortQueues, false>(*rma, hmem),
                      with_short_writes<ResumingShortQueues, true>(*rma, hmem)};
  };
  static std::array tables{tables_for(false), tables_for(true)};
  rma = &tables[domain().device_copier() != nullptr ? 1 : 0]
               [(domain().rails() != nullptr ? 2 : 0) +
                (worker().sender().has_provider_keys ? 1 : 0)];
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
  const auto start = [&](const IoVec& buffer, uint64_t all_flags) {
    return worker().rma(message.addr, {buffer, remote, message.context, all_flags, message.data,
                                       sends_follow_writes_ && (flags & FI_WRITE) != 0,
                                       RdmCalls::first_of(message.desc, message.iov_count)});
  };
  if (domain().device_copier() == nullptr) return start(local, flags);
  return RdmCalls::with_device_parts(*this, local, {message.msg_iov, message.iov_count},
                                     message.desc, flags, start);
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
  std::array<std::byte, kMaxAtomicBytes> operand_copy;
  std::array<std::byte, kMaxAtomicBytes> compare_copy;
  const auto take_input = [&](AtomicArrays arrays, IoVec& list, MutableBytes room) {
    const int error = gather(domain(), arrays, size, count, list);
    return error != 0 ? error : copy_to_host(domain(), "an atomic's operand", list, room);
  };
  int error =
      operation.has_operand()
          ? take_input({{message.msg_iov, message.iov_count}, message.desc}, operands, operand_copy)
          : 0;
  if (error == 0 && kind == AtomicKind::Compare)
    error = take_input(compare, compares, compare_copy);
  if (error == 0 && kind != AtomicKind::Write)
    error = gather(domain(), result, size, count, results);
  if (error != 0) return refused(error);
  if (!worker_) return not_enabled<int>();
  return worker().atomic(message.addr, {operation, segments, operands, compares, results,
                                        message.context, flags, message.data});
}

}  // namespace lazyverbs
