#include "rdm/arbiter.hpp"

namespace lazyverbs {
namespace {

constexpr Clock::duration kFirstRetry = std::chrono::milliseconds(2);
constexpr Clock::duration kSlowestRetry = std::chrono::milliseconds(100);

}  // namespace

Arbiter::Arbiter(const IfaceParams& params)
    : reporter_(params.reporter),
      events_(params.events),
      retry_timer_(params.executor, [this] { on_retry(); }),
      retry_delay_(kFirstRetry) {}

void Arbiter::schedule(Request& request, Pending queue) {
  if (request.ListNode<InPending>::attached()) return;
  request.peer().pending(queue).push_back(request);
  reconsider(request.peer());
}

void Arbiter::reconsider(Peer& peer) {
  if (!peer.is_ready() && peer.has_queued_work()) peer.ep->connect();
  update_short_path(peer);
  mark_stalled(peer);
}

void Arbiter::mark_stalled(Peer& peer) {
  peer.in<Stalled>().detach();
  if (peer.is_ready()) stalled_.push_back(peer);
}

void Arbiter::update_short_path(Peer& peer) const {
  peer.short_limits = {};
  // The short path counts nothing.
  if (!peer.is_clear() || peer.withheld || reporter_.bindings().counts(FI_SEND)) return;
  const ShortPath path = peer.ep->short_path();
  if (path.max_packet < sizeof(Header)) return;
  peer.short_queue = path.queue;
  peer.short_limits[peer.ep->transport()] =
      static_cast<uint16_t>(path.max_packet - sizeof(Header) + 1);
}

bool Arbiter::progress_queue(Peer& peer, PendingQueue& queue) {
  bool any_went = false;
  while (!queue.empty() && peer.is_ready()) {
    Request& request = queue.front();
    const Request::Step step = request.progress(*peer.ep);
    if (step == Request::Step::Blocked) break;
    retry_delay_ = kFirstRetry;
    any_went = true;
    request.ListNode<InPending>::detach();
    request.take(step);
  }
  return any_went;
}

// Messages and transfers take turns at an Ep that is short of room, so neither starves.
void Arbiter::progress_peer(Peer& peer) {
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

void Arbiter::progress() noexcept {
  List<Peer, Stalled> to_retry;
  bool needs_retry = false;
  while (!stalled_.empty()) {
    Peer& peer = stalled_.pop_front();
    try {
      progress_peer(peer);
    } catch (const std::bad_alloc&) {
      reporter_.abort_for_memory(peer);
    }
    update_short_path(peer);
    if (peer.in<Stalled>().attached() || !peer.has_queued_work() || !peer.is_ready()) continue;
    const bool is_urgent = !peer.pending(Pending::Control).empty() || !peer.is_clear() ||
                           peer.has_rma_aside() || peer.has_withheld_queued();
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

void Arbiter::arm_retry() {
  if (!std::exchange(is_retry_armed_, true)) retry_timer_.arm(retry_delay_);
}

void Arbiter::on_retry() {
  is_retry_armed_ = false;
  retry_delay_ = std::min(2 * retry_delay_, kSlowestRetry);
  events_.drain();
  if (!blocked_.empty()) arm_retry();
}

}  // namespace lazyverbs
