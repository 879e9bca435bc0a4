#include "transport/rc/iwarp_ep.hpp"

#include <algorithm>

#include "util/settings.hpp"

namespace lazyverbs::rc {
namespace {

using namespace std::chrono_literals;

// An empty packet grants this many credits. The connector's first packet is one.
constexpr uint32_t kGrant = 6;
constexpr uint32_t kMostGrants = 2;
constexpr uint32_t kMostCredits = kMostGrants * kGrant;
// Fin and Closed come once each, and need no credit.
static_assert(kMostCredits + kMostGrants + 2 == SharedQueues::kOwnReceiveDepth);
static_assert(kMostGrants + 2 == SharedQueues::kSendsKeptOnIwarp);

constexpr auto kWaitForScratch = 100ms;

// These bypass the send queue's accounting, which may be waiting for them.
constexpr uint64_t kGrantId = SendQueue::foreign_id(0);
constexpr uint64_t kConfirmId = SendQueue::foreign_id(1);
constexpr uint64_t kScratchId = SendQueue::foreign_id(2);

ibv_send_wr own_request(ibv_wr_opcode opcode, unsigned flags = 0) {
  ibv_send_wr request{};
  request.opcode = opcode;
  request.send_flags = flags | IBV_SEND_SIGNALED;
  return request;
}

bool is_after(uint32_t a, uint32_t b) { return static_cast<int32_t>(a - b) > 0; }

}  // namespace

IwarpEp::IwarpEp(Iface& iface, Route& route)
    : Ep(iface, route), watchdog_(iface.params().executor, [this] { on_watchdog(); }) {
  held_.reserve(SharedQueues::kSendDepth);
}

void IwarpEp::on_qp_created(bool is_acceptor) {
  flow_ = {.credits = is_acceptor ? kMostCredits - kGrant : kMostCredits};
  held_.clear();
  is_watching_ = false;
  watchdog_.cancel();
  qp_->let_flow(false);
  // What a credit stands for must be there when it is granted.
  qp_->receives().repost_at_once();
}

void IwarpEp::on_open() {
  const RegisteredBuffer& scratch = iface().queues()->scratch();
  const ScratchSignal signal{.key = scratch.remote_key(),
                             .address = reinterpret_cast<uintptr_t>(scratch.data())};
  --flow_.credits;
  post_own(kScratchId, own_request(IBV_WR_SEND, IBV_SEND_INLINE),
           {reinterpret_cast<uintptr_t>(&signal), sizeof signal, 0});
  timer_.arm(kWaitForScratch);
}

// Soft-iWARP overlooks what arrives just as it accepts, until more comes.
void IwarpEp::on_timer() {
  if (state_ == State::Connected && !flow_.peers_scratch) {
    check();
    timer_.arm(kWaitForScratch);
  }
  Ep::on_timer();
}

bool IwarpEp::on_signal(Bytes packet) {
  if (packet.size() != sizeof(ScratchSignal) || static_cast<Signal>(packet[0]) != Signal::Scratch ||
      flow_.peers_scratch) {
    return Ep::on_signal(packet);
  }
  copy_bytes(&flow_.peers_scratch.emplace(), packet.data(), packet.size());
  return true;
}

bool IwarpEp::send(Bytes header, IoSlice payload, Completion comp) {
  if (!takes_work() || flow_.credits == 0 || !watched(Ep::send(header, payload, comp)))
    return false;
  --flow_.credits;
  return true;
}

// Soft-iWARP answers an empty read with the bytes of an earlier request. An empty write completes
// no sooner.
bool IwarpEp::get(MutableBytes into, const MemHandle* memh, RemoteMemory from, Completion comp) {
  if (into.empty())
    return put({}, nullptr, {.address = 0, .key = SendQueue::kKeyOfEmptyAccess}, comp);
  return takes_work() && watched(posted(qp_->get(into, memh, from, comp)));
}

bool IwarpEp::put(IoSlice from, const MemHandle* memh, RemoteMemory to, Completion comp) {
  return takes_work() && watched(Ep::put(from, memh, to, comp));
}

void IwarpEp::check() {
  if (flow_.heard_closed && state_ == State::Connected) return;
  Ep::check();
  watched(is_up());
}

// Our adapter must stay, to confirm what the peer has sent. The peer disconnects when it has that.
bool IwarpEp::close() {
  Ep::close();
  return state_ != State::Connected || time_in_state() > 1s;
}

void IwarpEp::on_peer_closing() { flow_.heard_closed = true; }

// Soft-iWARP may have queued the request all the same, and its id now belongs to another.
void IwarpEp::on_post_refused(int error) {
  flow_.was_refused = true;
  fail(error == -FI_ENOTCONN ? -FI_ECONNRESET : error);
}

void IwarpEp::on_completion(const ibv_wc& wc) {
  SendQueue::is_send(wc) ? on_send(wc) : on_receive(wc);
  serve();
}

void IwarpEp::on_receive(const ibv_wc& wc) {
  // No acceptor sends first. A rejection flushes the queue pair, and its event will say why.
  if (state_ == State::Connecting) return;
  Ep::on_completion(wc);
  if (wc.status != IBV_WC_SUCCESS || !is_up()) return;
  flow_.has_progressed = true;
  if (!qp_->receives().all_posted()) return fail(-FI_EIO);
  if (wc.byte_len > sizeof(Signal)) ++flow_.owed;
  if (wc.byte_len == 0) flow_.credits += kGrant;
  if (flow_.credits <= kMostCredits) return;
  LV_WARN(EP_DATA, "%s granted more credits than it has buffers; run one release on all nodes",
          route_.address.text().c_str());
  abort(-FI_EIO);
}

void IwarpEp::on_send(const ibv_wc& wc) {
  const bool succeeded = wc.status == IBV_WC_SUCCESS;
  if (!succeeded) on_failed_completion(wc);
  if (wc.wr_id == kScratchId) return;
  if (wc.wr_id == kGrantId) return void(--flow_.grants_posted);
  if (wc.wr_id == kConfirmId) {
    const std::optional<uint32_t> covered = std::exchange(flow_.confirming, std::nullopt);
    if (succeeded && covered) release_through(*covered);
    return;
  }
  if (flow_.was_refused) return;

  // Soft-iWARP completes a send before an earlier read.
  const uint32_t sequence = SendQueue::sequence_of(wc);
  auto place = held_.end();
  while (place != held_.begin() && is_after(std::prev(place)->sequence, sequence)) --place;
  held_.insert(place, {wc.wr_id, sequence, wc.status});
  // What follows our read may complete whether or not the peer is there.
  flow_.has_progressed |=
      flow_.peers_scratch && (!flow_.confirming || !is_after(sequence, *flow_.confirming));
  if (succeeded && wc.opcode == IBV_WC_RDMA_READ) release_through(sequence);
}

// The peer's adapter answers a read only once it has placed all that came before.
void IwarpEp::release_through(uint32_t sequence) {
  flow_.has_progressed = true;
  auto next = held_.begin();
  for (;
       next != held_.end() && next->status == IBV_WC_SUCCESS && !is_after(next->sequence, sequence);
       ++next) {
    report(*next, 0);
  }
  held_.erase(held_.begin(), next);
}

void IwarpEp::report(const Held& held, int error) {
  ibv_wc wc{};
  wc.wr_id = held.id;
  wc.status = error != 0 && held.status == IBV_WC_SUCCESS ? IBV_WC_WR_FLUSH_ERR : held.status;
  report_send(wc, error);
}

void IwarpEp::post_own(uint64_t id, ibv_send_wr request, ibv_sge part) {
  request.wr_id = id;
  request.sg_list = &part;
  request.num_sge = part.length != 0 ? 1 : 0;
  // It must not overtake those.
  iface().queues()->post_batch();
  ibv_send_wr* refused = nullptr;
  if (const int error = ibv_post_send(qp_->handle().get(), &request, &refused))
    on_post_refused(error == ENOTCONN ? -FI_ENOTCONN : -FI_EIO);
}

void IwarpEp::confirm(const ScratchSignal& from) {
  const RegisteredBuffer& into = iface().queues()->scratch();
  ibv_send_wr read = own_request(IBV_WR_RDMA_READ);
  read.wr.rdma = {from.address, from.key};
  flow_.confirming = qp_->sends().posted();
  post_own(kConfirmId, read, {reinterpret_cast<uintptr_t>(into.data()), 1, into.local_key()});
}

void IwarpEp::serve() {
  for (; is_up() && flow_.owed >= kGrant && flow_.grants_posted < kMostGrants;
       flow_.owed -= kGrant) {
    ++flow_.grants_posted;
    post_own(kGrantId, own_request(IBV_WR_SEND), {});
  }
  if (watched(is_up() && !held_.empty()) && !flow_.confirming && flow_.peers_scratch)
    confirm(*flow_.peers_scratch);
  if (is_up() && flow_.heard_closed && !qp_->sends().awaits_completion()) fail(-FI_ECONNRESET);
}

// Two of these and the keepalive's period fit in the timeout.
bool IwarpEp::watched(bool has_posted) {
  if (has_posted && qp_->sends().awaits_completion() && !std::exchange(is_watching_, true)) {
    flow_.has_progressed = false;
    watchdog_.arm(std::max<Clock::duration>(settings().connect_timeout / 3, 1s));
  }
  return has_posted;
}

void IwarpEp::on_watchdog() {
  events().drain();
  is_watching_ = false;
  if (!is_up() || !qp_->sends().awaits_completion()) return;
  flow_.has_progressed ? void(watched(true)) : fail(-FI_ETIMEDOUT);
}

// No receive buffer is shared, so nothing need be waited for. Nor could it be: Soft-iWARP never
// flushes what is posted after its connection has ended.
bool IwarpEp::drained() {
  if (!qp_) return true;
  events().drain();
  if (awaits_peers_disconnect()) return false;
  for (const Held& held : held_) {
    const bool has_own_error = held.status != IBV_WC_SUCCESS && held.status != IBV_WC_WR_FLUSH_ERR;
    report(held, has_own_error ? error_of(held.status) : error_);
  }
  held_.clear();
  iface().queues()->tx_resources().has_dropped_requests = true;
  abandon_sends();
  return true;
}

}  // namespace lazyverbs::rc
