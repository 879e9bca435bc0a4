#include "rdm/sender.hpp"

#include "rdm/bulk_transfer.hpp"
#include "rdm/queued_packet.hpp"
#include "transport/all.hpp"

namespace lazyverbs {
namespace {

// For each peer.
constexpr uint32_t kMaxRequests = 16384;
constexpr size_t kMaxCopiedBytes = size_t{16} << 20;

}  // namespace

Sender::Sender(Transports& transports)
    : reporter(transports.params().reporter),
      keepalive(transports.params()),
      arbiter(transports.params()),
      has_provider_keys(transports.params().mr_map.mode().has_provider_keys),
      rts_pin_budget(static_cast<ssize_t>(std::min(lockable_memory() / 4, size_t{256} << 20))),
      transports_(transports) {}

bool Sender::takes_more(const Peer& peer, bool copies) {
  // What is queued on a failing Ep would fail with it, though it never had a chance.
  if (peer.ep && peer.ep->status() == Ep::Status::Failing) return false;
  // A flood of injects leaves room for a send that the receiver may want first.
  return copies ? peer.request_count < kMaxRequests && peer.copied_bytes < kMaxCopiedBytes
                : peer.request_count < 3 * kMaxRequests;
}

bool Sender::may_reply(const Peer& peer) {
  return peer.copied_bytes < kMaxCopiedBytes + 2 * AckQueue::kMaxAwaitedBytes;
}

void Sender::submit(std::unique_ptr<Request> request) {
  Request& adopted = *request;
  if (!adopted.peer().ep) transports_.connect(adopted.peer());
  adopt(std::move(request));
  requests.allow_cancel(adopted);
  arbiter.schedule(adopted, Pending::Ordered);
}

void Sender::adopt(std::unique_ptr<Request> request) {
  Peer& peer = request->peer();
  peer.requests.push_back(*request.release());
  keepalive.watch(peer);
}

void Sender::hand_over(Request& from, std::unique_ptr<Request> to) {
  requests.allow_cancel(*to);
  PendingQueue::insert_after(from, *to);
  List<Request, OfPeer>::insert_after(from, *to.release());
}

void Sender::send_control(Peer& peer, const PackedHeader& header, Bytes payload) {
  if (!peer.ep) return;
  const IoVec parts(payload);
  if (peer.is_ready() && peer.pending(Pending::Control).empty() &&
      peer.ep->send(header.bytes(), IoSlice::all_of(parts), {})) {
    return;
  }
  auto packet = std::make_unique<QueuedPacket>(*this, peer, header.bytes(), payload);
  arbiter.schedule(*packet, Pending::Control);
  adopt(std::move(packet));
}

void Sender::send_control_or_abort(Peer& peer, const Header& header) noexcept try {
  send_control(peer, PackedHeader(header));
} catch (const std::bad_alloc&) {
  reporter.abort_for_memory(peer);
}

void Sender::cancel(const void* context) {
  Request* request = requests.find_cancellable(context);
  if (request == nullptr) return;
  Peer& peer = request->peer();
  request->fail(-FI_ECANCELED, 0);
  delete request;
  arbiter.reconsider(peer);
}

void Sender::on_unusual_completion(Peer& peer, Completion comp, int error,
                                   int device_status) noexcept {
  if (!comp.is_private()) return reporter.fail(peer, comp, error, device_status);
  Request* request = end_bulk(peer, comp);
  // Where the target's CPU serves RMA, accesses before the refused one can be lost too.
  if (request == nullptr || (request->error_ != 0 && error != -FI_EACCES)) return;
  // After an error the Ep is failing. The request ends with it, when all that it posted is back.
  request->error_ = error;
  request->device_status_ = device_status;
  if (error != 0) return;
  try {
    request->take(request->on_completion());
  } catch (const std::bad_alloc&) {
    request->error_ = -FI_ENOMEM;
    reporter.abort_for_memory(peer);
  }
}

bool Sender::on_reply(Peer& peer, Packet& packet) {
  Request* request = requests.find(packet.header.id, peer);
  if (request == nullptr) return false;
  if (request->error_ != 0) return true;
  const Request::Step step = request->on_packet(packet);
  request->take(step);
  return step != Request::Step::Malformed;
}

void Sender::on_flow_control(Peer& peer, uint32_t listing) {
  if (!peer.withheld) peer.withheld = std::make_unique<Withheld>();
  peer.withheld->listing = listing;
  peer.withheld->queued.prepend(peer.withheld->listed);
  arbiter.reconsider(peer);
}

void Sender::on_restarted(Peer& peer) noexcept {
  List<Request, OfPeer> kept;
  // The queues with the application's own requests, the earlier first.
  for (const Pending queue : {Pending::Rma, Pending::Ordered}) {
    for (Request& request : peer.pending(queue)) {
      if (!request.is_unstarted()) continue;
      request.ListNode<OfPeer>::unlink();
      kept.push_back(request);
    }
  }
  on_lost(peer, -FI_ECONNRESET);
  while (!kept.empty()) adopt(std::unique_ptr<Request>(&kept.pop_front()));
}

void Sender::on_lost(Peer& peer, int error) noexcept {
  acks.fail_all(peer, error);
  for (Request& request : peer.requests) {
    request.fail(request.error_ != 0 ? request.error_ : error, request.device_status_);
  }
  discard(peer);
  rkeys.forget(peer);
  peer.bulk_load = 0;
  peer.is_flushing = false;
  peer.failure_logged = false;
  peer.short_limits = {};
}

void Sender::discard(Peer& peer) noexcept {
  while (!peer.requests.empty()) delete &peer.requests.pop_front();
  peer.withheld.reset();
  peer.in<Stalled>().detach();
  peer.in<Watched>().detach();
}

bool Sender::is_flushed(Peer& peer) {
  for (const Request& request : peer.requests) {
    if (!request.must_outlast_close()) continue;
    peer.is_flushing = false;
    return false;
  }
  FlushMark mark = peer.is_flushing ? FlushMark(peer.flush_mark) : std::nullopt;
  const bool is_done = !peer.ep || peer.ep->flush(mark);
  peer.is_flushing = mark.has_value();
  peer.flush_mark = mark.value_or(0);
  return is_done;
}

}  // namespace lazyverbs
