// A MSG endpoint's RMA and atomics, which are the device's own.
#include <arpa/inet.h>

#include "api/device_region.hpp"
#include "api/msg/msg_endpoint.hpp"

namespace lazyverbs {
namespace {

std::optional<ibv_wr_opcode> opcode_for(AtomicKind kind, fi_datatype datatype, fi_op op) {
  const bool is_integer = datatype == FI_INT64 || datatype == FI_UINT64;
  if (!is_integer && datatype != FI_DOUBLE) return std::nullopt;
  if (kind == AtomicKind::Write && op == FI_ATOMIC_WRITE) return IBV_WR_RDMA_WRITE;
  if (kind == AtomicKind::Fetch && op == FI_ATOMIC_READ) return IBV_WR_RDMA_READ;
  if (!is_integer) return std::nullopt;
  if (kind != AtomicKind::Compare && op == FI_SUM) return IBV_WR_ATOMIC_FETCH_AND_ADD;
  if (kind == AtomicKind::Compare && op == FI_CSWAP) return IBV_WR_ATOMIC_CMP_AND_SWP;
  return std::nullopt;
}

// Null unless the arrays are just one element.
void* sole_element(std::span<const fi_ioc> arrays) {
  return arrays.size() == 1 && arrays[0].count == 1 ? arrays[0].addr : nullptr;
}

// The processor must put it into the request. It is zero if there is none.
Result<uint64_t> word_at(Domain& domain, void* address, void** descs) {
  uint64_t word = 0;
  if (address == nullptr) return word;
  const iovec part{address, sizeof word};
  IoVec bytes(address, sizeof word);
  const MutableBytes room = std::as_writable_bytes(std::span(&word, 1));
  if (auto hmem = take_device_parts(domain, bytes, {&part, 1}, descs); !hmem) return hmem.failure();
  if (const int error = copy_to_host(domain, "an atomic's operand", bytes, room))
    return Failure{error};
  bytes.read(0, room);
  return word;
}

// Null for host memory, whose word needs none.
void** device_descs(const Domain& domain, void** descs) {
  return domain.device_copier() != nullptr && descs != nullptr && is_device_address(descs[0])
             ? descs
             : nullptr;
}

}  // namespace

void MsgEndpoint::install_one_sided_calls() {
  rma = OneSidedCalls<MsgEndpoint>::rma_table();
  atomic = OneSidedCalls<MsgEndpoint>::atomic_table();
}

ssize_t MsgEndpoint::post_rma(const fi_msg_rma& message, uint64_t flags) {
  const bool is_read = (flags & FI_READ) != 0;
  if (is_read) flags &= ~(FI_INJECT | FI_REMOTE_CQ_DATA);
  TransmitBuffer buffer;
  if (const int error =
          prepare(buffer, {message.msg_iov, message.iov_count}, message.desc, flags)) {
    return error;
  }
  if (message.rma_iov_count != 1) return refuse_parts(message.rma_iov_count, 1);
  ibv_send_wr request{};
  request.opcode = is_read                            ? IBV_WR_RDMA_READ
                   : (flags & FI_REMOTE_CQ_DATA) != 0 ? IBV_WR_RDMA_WRITE_WITH_IMM
                                                      : IBV_WR_RDMA_WRITE;
  request.imm_data = htonl(static_cast<uint32_t>(message.data));
  request.send_flags = (flags & FI_FENCE) != 0 ? IBV_SEND_FENCE : 0;
  request.wr.rdma = {message.rma_iov->addr, static_cast<uint32_t>(message.rma_iov->key)};
  const BiasedLock::FastGuard guard(gate());
  return send(
      request, buffer, 0,
      completion_for(message.context, FI_RMA | (flags & (FI_READ | FI_WRITE | FI_COMPLETION))));
}

int MsgEndpoint::query_atomic(Domain& domain, AtomicKind kind, fi_datatype datatype, fi_op op) {
  if (!opcode_for(kind, datatype, op)) return -FI_EOPNOTSUPP;
  auto pd = domain.protection().acquire();
  if (!pd) return pd.error();
  return pd->context().limits().atomic_cap != IBV_ATOMIC_NONE ? 0 : -FI_EOPNOTSUPP;
}

int MsgEndpoint::check_atomic(AtomicKind kind, fi_datatype datatype, fi_op op, size_t* count) {
  const int error = query_atomic(domain(), kind, datatype, op);
  *count = error == 0 ? 1 : 0;
  return error;
}

ssize_t MsgEndpoint::post_atomic(AtomicKind kind, const fi_msg_atomic& message,
                                 AtomicArrays compare, AtomicArrays result, uint64_t flags) {
  const std::optional<ibv_wr_opcode> opcode = opcode_for(kind, message.datatype, message.op);
  const bool needs_atomic_unit = opcode != IBV_WR_RDMA_READ && opcode != IBV_WR_RDMA_WRITE;
  if (!opcode || (needs_atomic_unit && domain().port().iwarp)) {
    LV_WARN(EP_DATA, "the device has no such atomic; ask fi_query_atomic, or use FI_EP_RDM");
    return -FI_EOPNOTSUPP;
  }
  if (message.rma_iov_count != 1) return refuse_parts(message.rma_iov_count, 1);
  const fi_rma_ioc& target = *message.rma_iov;
  if (target.count > 1) return refuse_size("the count for this atomic", target.count, 1);
  const bool is_read = *opcode == IBV_WR_RDMA_READ;
  void* operand = is_read ? nullptr : sole_element({message.msg_iov, message.iov_count});
  void* comparand = sole_element(compare.elements);
  void* fetched = sole_element(result.elements);
  if (target.count != 1 || target.addr % sizeof(uint64_t) != 0 ||
      (!is_read && operand == nullptr) || (kind == AtomicKind::Compare && comparand == nullptr) ||
      (kind != AtomicKind::Write && fetched == nullptr)) {
    LV_WARN(EP_DATA, "the device's atomics take one aligned word; give one element in each array");
    return -FI_EINVAL;
  }
  TransmitBuffer buffer;
  // The adapter moves a plain write's operand, and any result, to and from device memory itself.
  const bool is_write = *opcode == IBV_WR_RDMA_WRITE;
  void* const moved = is_write ? operand : fetched;
  void** const descs =
      moved != nullptr ? device_descs(domain(), is_write ? message.desc : result.descs) : nullptr;
  const iovec part{moved, is_write || descs != nullptr ? sizeof(uint64_t) : 0};
  if (const int error = prepare(buffer, {&part, 1}, descs, is_write ? flags : flags & ~FI_INJECT))
    return error;
  const bool has_data = (flags & FI_REMOTE_CQ_DATA) != 0;
  if (has_data && *opcode != IBV_WR_RDMA_WRITE) return refuse_flags(FI_REMOTE_CQ_DATA);

  ibv_send_wr request{};
  request.opcode = has_data ? IBV_WR_RDMA_WRITE_WITH_IMM : *opcode;
  request.imm_data = htonl(static_cast<uint32_t>(message.data));
  request.send_flags = (flags & FI_FENCE) != 0 ? IBV_SEND_FENCE : 0;
  const auto key = static_cast<uint32_t>(target.key);
  if (is_read || is_write) {
    request.wr.rdma = {target.addr, key};
  } else {
    auto value = word_at(domain(), operand, message.desc);
    if (!value) return value.error();
    auto first = kind == AtomicKind::Compare ? word_at(domain(), comparand, compare.descs) : value;
    if (!first) return first.error();
    request.wr.atomic = {target.addr, *first, *value, key};
  }
  const Completion comp =
      completion_for(message.context, FI_ATOMIC | (kind == AtomicKind::Write ? FI_WRITE : FI_READ) |
                                          (flags & FI_COMPLETION));
  const BiasedLock::FastGuard guard(gate());
  if (is_write || descs != nullptr) return send(request, buffer, 0, comp);
  int outcome = 0;
  msg::Qp* qp = qp_for(comp, outcome);
  return qp != nullptr ? qp->fetch_word(request, fetched, comp) : outcome;
}

}  // namespace lazyverbs
