#include "verbs/loopback_qp.hpp"

#include <algorithm>
#include <thread>

#include "util/settings.hpp"
#include "verbs/rc_path.hpp"

namespace lazyverbs {

Result<std::unique_ptr<LoopbackQp>> LoopbackQp::create(const PdRef& pd) {
  std::unique_ptr<LoopbackQp> loopback(new LoopbackQp());
  auto bounce = RegisteredBuffer::create(pd, kPiece, RegisteredBuffer::Use::Scratch);
  if (!bounce) return bounce.failure();
  loopback->bounce_ = bounce.take();

  auto cq = VerbsCq::create(pd, 2, VerbsCq::Arming::None);
  if (!cq) return cq.failure();
  loopback->cq_ = cq.take();

  ibv_cq* const both = loopback->cq_.get();
  auto qp = QueuePair::create(pd, {.send_cq = both, .receive_cq = both, .sends = 1, .receives = 1});
  if (!qp) return qp.failure();
  loopback->qp_ = qp.take();

  const PortAddress* own = pd.port().routable_address();
  auto local = describe_qp(loopback->qp_, own != nullptr ? own->address : Address(), std::nullopt);
  if (!local) return local.failure();
  if (const int error = connect_qp(loopback->qp_, *local, local->address)) return Failure{error};
  return loopback;
}

ibv_sge LoopbackQp::bounce_part(size_t size) const {
  return {reinterpret_cast<uintptr_t>(bounce_.data()),
          static_cast<uint32_t>(std::min(size, kPiece)), bounce_.local_key()};
}

int LoopbackQp::read(Registered from, MutableBytes to) {
  for (size_t done = 0; done < to.size(); done += kPiece) {
    ibv_sge bounce = bounce_part(to.size() - done);
    ibv_recv_wr receive{0, nullptr, &bounce, 1};
    ibv_recv_wr* refused = nullptr;
    if (ibv_post_recv(qp_.get(), &receive, &refused) != 0) return -FI_EIO;
    if (const int error = post(IBV_WR_SEND, {from.iova + done, bounce.length, from.key}))
      return error;
    copy_bytes(to.data() + done, bounce_.data(), bounce.length);
  }
  return 0;
}

int LoopbackQp::write(Bytes from, Registered to) {
  for (size_t done = 0; done < from.size(); done += kPiece) {
    const uint32_t size = bounce_part(from.size() - done).length;
    copy_bytes(bounce_.data(), from.data() + done, size);
    if (const int error = post(IBV_WR_RDMA_READ, {to.iova + done, size, to.key})) return error;
  }
  return 0;
}

int LoopbackQp::post(ibv_wr_opcode opcode, ibv_sge part) {
  ibv_send_wr request{};
  request.sg_list = &part;
  request.num_sge = 1;
  request.opcode = opcode;
  request.send_flags = IBV_SEND_SIGNALED;
  request.wr.rdma = {reinterpret_cast<uintptr_t>(bounce_.data()), bounce_.remote_key()};
  ibv_send_wr* refused = nullptr;
  if (ibv_post_send(qp_.get(), &request, &refused) != 0) return -FI_EIO;
  return await(opcode == IBV_WR_SEND ? 2 : 1);
}

int LoopbackQp::await(int completions) {
  // An adapter needs less. A software device may need this very processor.
  constexpr auto kTimeToSpin = std::chrono::microseconds(100);
  const Clock::time_point start = Clock::now();

  while (completions != 0) {
    ibv_wc wc{};
    const int found = ibv_poll_cq(cq_.get(), 1, &wc);
    if (found < 0) return -FI_EIO;
    if (found != 0 && wc.status != IBV_WC_SUCCESS)
      return wc.status == IBV_WC_WR_FLUSH_ERR ? -FI_EIO : error_of(wc.status);
    completions -= found;
    if (found != 0) continue;

    const Clock::duration waited = Clock::now() - start;
    if (waited > 2 * least_time_to_give_up(qp_.pd()) + settings().connect_timeout)
      return -FI_ETIMEDOUT;
    if (waited > kTimeToSpin) std::this_thread::sleep_for(waited / 8);
  }
  return 0;
}

}  // namespace lazyverbs
