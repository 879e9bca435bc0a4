#include "rdm/outbox.hpp"

#include <algorithm>
#include <new>

#include "rdm/queued_packet.hpp"
#include "util/limits.hpp"
#include "util/log.hpp"
#include "util/settings.hpp"

namespace lazyverbs {
namespace {

using namespace std::chrono_literals;
using Step = Request::Step;

// For each peer.
constexpr uint32_t kMaxRequests = 16384;
constexpr size_t kMaxCopiedBytes = size_t{16} << 20;
// A transfer weighs one for each 128 KiB, so two full pieces or sixteen packets are in flight.
constexpr uint32_t kMaxBulkLoad = 16;
constexpr size_t kBytesPerLoad = size_t{128} << 10;

// Those with the application's own operations, the earlier first.
constexpr Pending kApplicationQueues[] = {Pending::Rma, Pending::Ordered};

constexpr Clock::duration kFirstRetry = 2ms;
constexpr Clock::duration kSlowestRetry = 100ms;

ssize_t share_of_lockable_memory() {
  return static_cast<ssize_t>(std::min(lockable_memory() / 4, size_t{256} << 20));
}

Remedy remedy_for(int error) {
  switch (error) {
    case -FI_ECONNREFUSED:
      return Remedy::of(
          "check that the address is current, and that the peer can open its device or is this "
          "user's");
    case -FI_ECONNRESET:
      return Remedy::of("the peer closed its endpoint or ended, so see its log");
    case -FI_ETIMEDOUT:
    case -FI_EHOSTUNREACH:
    case -FI_ENETUNREACH:
      return Remedy::of(
          "check that its node is up and routed, or raise FI_LAZYVERBS_CONNECT_TIMEOUT from %g s",
          settings().connect_seconds());
    case -FI_EACCES:
      return Remedy::of("check the key, the range and the region's access");
    case -FI_EKEYREJECTED:
      return Remedy::of("give both endpoints the same auth_key");
    case -FI_EMFILE:
    case -EFBIG:
      return remedy_for_resource(error);
    case -FI_EREMOTEIO:
      return Remedy::of("see the peer's log");
    default:
      return Remedy::of("see the lines above; the next operation connects afresh");
  }
}

}  // namespace

Request::Request(Outbox& outbox, Peer& peer) : outbox_(outbox), peer_(peer) {
  ++peer.request_count;
}

Request::~Request() {
  ListNode<OfPeer>::detach();
  ListNode<InPending>::detach();
  outbox_.cancellable_.erase(*this);
  if (id_ != 0) outbox_.named_.erase(id_);
  --peer_.request_count;
}

uint32_t Request::id() {
  while (id_ == 0) {
    const uint32_t candidate = ++outbox_.last_id_;
    if (candidate != 0 && outbox_.named_.emplace(candidate, this).second) id_ = candidate;
  }
  return id_;
}

Outbox::Outbox(const Executor& executor, Reporter& reporter, Host& host)
    : reporter_(reporter),
      host_(host),
      rts_pin_limit_(share_of_lockable_memory()),
      retry_timer_(executor, [this] { on_retry(); }),
      retry_delay_(kFirstRetry),
      keepalive_timer_(executor, [this] { on_keepalive(); }) {}

void Outbox::report_failure(Peer& peer, Completion completion, int error, int device_status) {
  if (error != -FI_ECANCELED && !peer.failure_logged) {
    peer.failure_logged = true;
    LV_WARN(EP_DATA, "an operation to %s failed: %s; %s", peer.address.text().c_str(),
            describe(error), remedy_for(error).c_str());
  }
  reporter_.transmit_failed(completion.context, completion.unmarked_flags(), error, device_status);
}

void Outbox::abort_for_memory(Peer& peer) noexcept {
  LV_WARN(EP_DATA,
          "no memory to serve %s, whose latest messages may be lost; post receives earlier",
          peer.address.text().c_str());
  reporter_.receive_failed(
      {.entry = {nullptr, FI_RECV, 0, nullptr, 0, 0}, .error = -FI_ENOMEM, .source = peer.index});
  peer.ep->abort(-FI_ENOMEM);
}

bool Outbox::takes_more(Peer& peer, bool copies) {
  // What is queued on a failing Ep would fail with it, though it never had a chance.
  if (peer.ep && peer.ep->status() == Ep::Status::Failing) return false;
  // A flood of injects leaves room for a send that the receiver may want first.
  return copies ? peer.request_count < kMaxRequests && peer.copied_bytes < kMaxCopiedBytes
                : peer.request_count < 3 * kMaxRequests;
}

void Outbox::submit(std::unique_ptr<Request> request) {
  Peer& peer = request->peer();
  if (!peer.ep) host_.connect(peer);
  Request& adopted = *request;
  adopt(std::move(request));
  if (adopted.context() != nullptr) cancellable_.insert(adopted);
  schedule(adopted, Pending::Ordered);
}

void Outbox::adopt(std::unique_ptr<Request> request) {
  Peer& peer = request->peer();
  peer.requests.push_back(*request.release());
  watch(peer);
}

void Outbox::hand_over(Request& from, std::unique_ptr<Request> to) {
  if (to->context() != nullptr) from.outbox_.cancellable_.insert(*to);
  List<Request, InPending>::insert_after(from, *to);
  List<Request, OfPeer>::insert_after(from, *to.release());
}

void Outbox::schedule(Request& request, Pending pending) {
  if (request.ListNode<InPending>::attached()) return;
  Peer& peer = request.peer();
  peer.pending(pending).push_back(request);
  if (!peer.is_ready()) peer.ep->connect();
  update_short(peer);
  mark_stalled(peer);
}

void Outbox::mark_stalled(Peer& peer) {
  peer.in<Stalled>().detach();
  if (peer.is_ready()) stalled_.push_back(peer);
}

void Outbox::update_short(Peer& peer) const {
  // The short paths count nothing.
  const bool is_allowed = is_clear(peer) && !peer.withheld && !reporter_.counts(FI_SEND);
  peer.short_room = is_allowed ? peer.inline_room : 0;
  peer.short_fifos = is_allowed ? peer.fifos : nullptr;
}

void Outbox::on_flow_control(Peer& peer, uint32_t listing) {
  if (!peer.withheld) peer.withheld = std::make_unique<Withheld>();
  peer.withheld->listing = listing;
  peer.withheld->queued.prepend(peer.withheld->listed);
  if (!peer.is_ready() && peer.has_queued_work()) peer.ep->connect();
  update_short(peer);
  mark_stalled(peer);
}

void Outbox::send_control(Peer& peer, const PackedHeader& header, IoSlice payload) {
  if (!peer.ep) return;
  if (peer.is_ready() && peer.pending(Pending::Control).empty() &&
      peer.ep->send(header.bytes(), payload, {})) {
    return;
  }
  auto packet = std::make_unique<QueuedPacket>(*this, peer, header.bytes(), payload, Completion());
  schedule(*packet, Pending::Control);
  adopt(std::move(packet));
}

bool Outbox::may_reply(const Peer& peer) {
  return peer.copied_bytes < kMaxCopiedBytes + 2 * kMaxAwaitedBytes;
}

bool Outbox::send_for_ack(Peer& peer, Bytes header, IoSlice payload, Completion completion,
                          const IoVec& result) {
  if (!awaited_acks_.reserve()) throw std::bad_alloc();
  // The answer says more than the device's completion would, so none is asked for.
  if (!may_await(peer) || !peer.ep->send(header, payload, {})) return false;
  await(peer, completion) = result;
  peer.awaited_bytes += static_cast<uint32_t>(result.size());
  return true;
}

[[gnu::always_inline]] inline void Outbox::answer_oldest(Peer& peer, int error) {
  AwaitedAck& awaited = peer.awaited_acks.pop_front();
  peer.awaited_bytes -= kBytesPerAnswer + static_cast<uint32_t>(awaited.result.size());
  error == 0 ? complete(awaited.completion) : report_failure(peer, awaited.completion, error, 0);
  awaited_acks_.give_back(awaited);
}

bool Outbox::on_ack(Peer& peer, uint32_t count) {
  for (; count != 0; --count) {
    if (peer.awaited_acks.empty() || peer.awaited_acks.front().result.size() != 0) return false;
    answer_oldest(peer, 0);
  }
  return true;
}

bool Outbox::on_result(Peer& peer, const Packet& packet) {
  if (peer.awaited_acks.empty()) return false;
  const IoVec& result = peer.awaited_acks.front().result;
  const bool refused = packet.header.id != 0;
  if (packet.body.size() != (refused ? 0 : result.size())) return false;
  result.write(0, packet.body);
  answer_oldest(peer, refused ? -FI_EACCES : 0);
  return true;
}

uint8_t Outbox::load_of(size_t size) {
  return static_cast<uint8_t>(std::clamp<size_t>(size / kBytesPerLoad, 1, kMaxBulkLoad / 2));
}

bool Outbox::has_bulk_room(const Peer& peer) { return peer.bulk_load < kMaxBulkLoad; }

void Outbox::apply(Request& request, Step step) {
  Peer& peer = request.peer();
  if (step == Step::StandsAside) peer.pending(Pending::Rma).push_back(request);
  if (step == Step::Withheld) peer.withheld->queued.push_back(request);
  if (step == Step::Listed) peer.withheld->listed.push_back(request);
  if (step == Step::Finished) delete &request;
}

void Outbox::on_unusual_completion(Peer& peer, Completion completion, int error,
                                   int device_status) noexcept {
  if ((completion.flags & Completion::kPrivate) == 0)
    return report_failure(peer, completion, error, device_status);
  peer.bulk_load -= static_cast<uint8_t>(completion.flags >> kLoadShift);
  auto* request = static_cast<Request*>(completion.context);
  // In shared memory, requests before the refused one can be lost too.
  if (request == nullptr || (request->error_ != 0 && error != -FI_EACCES)) return;
  // The Ep is failing. The request ends with it, when all its requests are back.
  request->error_ = error;
  request->device_status_ = device_status;
  if (error != 0) return;
  try {
    apply(*request, request->on_completion());
  } catch (const std::bad_alloc&) {
    request->error_ = -FI_ENOMEM;
    abort_for_memory(peer);
  }
}

bool Outbox::on_reply(Peer& peer, Packet& packet) {
  const auto found = named_.find(packet.header.id);
  if (found == named_.end() || &found->second->peer() != &peer) return false;
  Request& request = *found->second;
  if (request.error_ != 0) return true;
  const Step step = request.on_packet(packet);
  apply(request, step);
  return step != Step::Malformed;
}

void Outbox::on_ready(Peer& peer) {
  peer.failure_logged = false;
  update_short(peer);
  mark_stalled(peer);
}

bool Outbox::progress_queue(Peer& peer, List<Request, InPending>& pending) {
  bool any_went = false;
  while (!pending.empty() && peer.is_ready()) {
    Request& request = pending.front();
    const Step step = request.progress(*peer.ep);
    if (step == Step::Blocked) break;
    retry_delay_ = kFirstRetry;
    any_went = true;
    request.ListNode<InPending>::detach();
    apply(request, step);
  }
  return any_went;
}

// Messages and transfers take turns at an Ep that is short of room, so neither starves.
void Outbox::progress_peer(Peer& peer) {
  const bool messages_go_first = !peer.transfers_have_turn;
  const auto progress_messages = [&] {
    if (progress_queue(peer, peer.pending(Pending::Ordered))) peer.transfers_have_turn = true;
    if (!peer.withheld) return;
    if (progress_queue(peer, peer.withheld->queued)) peer.transfers_have_turn = true;
    if (peer.withheld->listing == 0 && peer.withheld->queued.empty()) peer.withheld.reset();
  };
  progress_queue(peer, peer.pending(Pending::Control));
  if (messages_go_first) progress_messages();
  const bool rma_went = progress_queue(peer, peer.pending(Pending::Rma));
  progress_queue(peer, peer.pending(Pending::Bulk));
  // A fence may have waited for just that RMA.
  if (!messages_go_first || rma_went) progress_messages();
}

void Outbox::progress_pending() noexcept {
  List<Peer, Stalled> to_retry;
  bool needs_retry = false;
  while (!stalled_.empty()) {
    Peer& peer = stalled_.pop_front();
    try {
      progress_peer(peer);
    } catch (const std::bad_alloc&) {
      abort_for_memory(peer);
    }
    update_short(peer);
    if (peer.in<Stalled>().attached() || !peer.has_queued_work() || !peer.is_ready()) continue;
    const bool is_urgent = !peer.pending(Pending::Control).empty() ||
                           !peer.pending(Pending::Ordered).empty() || peer.has_rma_aside() ||
                           peer.has_withheld_queued();
    needs_retry = needs_retry || is_urgent;
    if (!peer.ep->notify_on_progress()) {
      to_retry.push_back(peer);
    } else if (is_urgent) {
      blocked_.push_back(peer);
    }
  }
  stalled_.prepend(to_retry);
  if (needs_retry) arm_retry();
}

void Outbox::arm_retry() {
  if (!std::exchange(is_retry_armed_, true)) retry_timer_.arm(retry_delay_);
}

void Outbox::on_retry() {
  is_retry_armed_ = false;
  retry_delay_ = std::min(2 * retry_delay_, kSlowestRetry);
  host_.drain();
  if (!blocked_.empty()) arm_retry();
}

void Outbox::start_watching(Peer& peer) {
  if (watched_.empty()) keepalive_timer_.arm(settings().connect_timeout / 4);
  watched_.push_back(peer);
}

// A node that loses power sends no disconnect, and only traffic finds that out.
void Outbox::on_keepalive() {
  host_.drain();
  for (auto next = watched_.begin(); next != watched_.end();) {
    Peer& peer = *next;
    ++next;
    if (!peer.has_work()) {
      peer.in<Watched>().detach();
    } else if (peer.ep) {
      peer.ep->check();
    }
  }
  if (!watched_.empty()) keepalive_timer_.arm(settings().connect_timeout / 4);
}

void Outbox::on_paused(Peer& peer) {
  peer.leave_short_paths();
  if (peer.has_queued_work()) peer.ep->connect();
}

void Outbox::on_restarted(Peer& peer) noexcept {
  List<Request, OfPeer> kept;
  for (const Pending pending : kApplicationQueues) {
    for (Request& request : peer.pending(pending)) {
      if (!request.is_unstarted()) continue;
      request.ListNode<OfPeer>::unlink();
      kept.push_back(request);
    }
  }
  on_lost(peer, -FI_ECONNRESET);
  while (!kept.empty()) adopt(std::unique_ptr<Request>(&kept.pop_front()));
}

void Outbox::on_lost(Peer& peer, int error) noexcept {
  while (!peer.awaited_acks.empty()) answer_oldest(peer, error);
  for (Request& request : peer.requests) {
    request.fail(request.error_ != 0 ? request.error_ : error, request.device_status_);
  }
  discard(peer);
  peer.bulk_load = 0;
  peer.closing_mark.reset();
  peer.failure_logged = false;
  peer.leave_short_paths();
}

void Outbox::discard(Peer& peer) noexcept {
  while (!peer.requests.empty()) delete &peer.requests.pop_front();
  peer.withheld.reset();
  peer.in<Stalled>().detach();
  peer.in<Watched>().detach();
}

void Outbox::cancel(const void* context) {
  while (Request* request = cancellable_.find(context)) {
    cancellable_.erase(*request);
    if (!request->is_unstarted()) continue;
    Peer& peer = request->peer();
    request->fail(-FI_ECANCELED, 0);
    delete request;
    update_short(peer);
    return mark_stalled(peer);
  }
}

bool Outbox::is_flushed(Peer& peer) {
  for (const Request& request : peer.requests) {
    if (!request.must_outlast_close()) continue;
    peer.closing_mark.reset();
    return false;
  }
  return !peer.ep || peer.ep->flush(peer.closing_mark);
}

}  // namespace lazyverbs
