#include "protocol/outbox.hpp"

#include <algorithm>
#include <new>

#include "base/limits.hpp"
#include "base/log.hpp"
#include "base/settings.hpp"
#include "protocol/queued_packet.hpp"

namespace lazyverbs {
namespace {

using namespace std::chrono_literals;
using Step = Operation::Step;

// For each peer.
constexpr uint32_t kMaxOperations = 16384;
constexpr size_t kMaxCopiedBytes = size_t{16} << 20;
// A transfer weighs one for each 128 KiB, so two full pieces or sixteen packets are in flight.
constexpr uint32_t kMaxBulkLoad = 16;
constexpr size_t kBytesPerLoad = size_t{128} << 10;

// Those with the application's own operations, the earlier first.
constexpr Lane kApplicationLanes[] = {Lane::Rma, Lane::Ordered};

constexpr Clock::duration kFirstNudge = 2ms;
constexpr Clock::duration kSlowestNudge = 100ms;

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

Operation::Operation(Outbox& outbox, Peer& peer) : outbox_(outbox), peer_(peer) {
  ++peer.operation_count;
}

Operation::~Operation() {
  ListNode<OfPeer>::detach();
  ListNode<InLane>::detach();
  outbox_.cancellable_.erase(*this);
  if (id_ != 0) outbox_.named_.erase(id_);
  --peer_.operation_count;
}

uint32_t Operation::id() {
  while (id_ == 0) {
    const uint32_t candidate = ++outbox_.last_id_;
    if (candidate != 0 && outbox_.named_.emplace(candidate, this).second) id_ = candidate;
  }
  return id_;
}

Outbox::Outbox(const Executor& executor, Reporter& reporter, Host& host)
    : reporter_(reporter),
      host_(host),
      offer_pin_limit_(share_of_lockable_memory()),
      nudge_(executor, [this] { on_nudge(); }),
      nudge_delay_(kFirstNudge),
      watchdog_(executor, [this] { on_watchdog(); }) {}

void Outbox::report_failure(Peer& peer, Receipt receipt, int error, int device_status) {
  if (error != -FI_ECANCELED && !peer.failure_logged) {
    peer.failure_logged = true;
    LV_WARN(EP_DATA, "an operation to %s failed: %s; %s", peer.address.text().c_str(),
            describe(error), remedy_for(error).c_str());
  }
  reporter_.transmit_failed(receipt.context, receipt.unmarked_flags(), error, device_status);
}

void Outbox::abort_for_memory(Peer& peer) noexcept {
  LV_WARN(EP_DATA,
          "no memory to serve %s, whose latest messages may be lost; post receives earlier",
          peer.address.text().c_str());
  reporter_.receive_failed(
      {.entry = {nullptr, FI_RECV, 0, nullptr, 0, 0}, .error = -FI_ENOMEM, .source = peer.index});
  peer.channel->abort(-FI_ENOMEM);
}

bool Outbox::takes_more(Peer& peer, bool copies) {
  // What is queued on a failing channel would fail with it, though it never had a chance.
  if (peer.channel && peer.channel->status() == Channel::Status::Failing) return false;
  // A flood of injects leaves room for a send that the receiver may want first.
  return copies ? peer.operation_count < kMaxOperations && peer.copied_bytes < kMaxCopiedBytes
                : peer.operation_count < 3 * kMaxOperations;
}

void Outbox::submit(std::unique_ptr<Operation> operation) {
  Peer& peer = operation->peer();
  if (!peer.channel) host_.dial(peer);
  Operation& adopted = *operation;
  adopt(std::move(operation));
  if (adopted.context() != nullptr) cancellable_.insert(adopted);
  schedule(adopted, Lane::Ordered);
}

void Outbox::adopt(std::unique_ptr<Operation> operation) {
  Peer& peer = operation->peer();
  peer.operations.push_back(*operation.release());
  watch(peer);
}

void Outbox::hand_over(Operation& from, std::unique_ptr<Operation> to) {
  if (to->context() != nullptr) from.outbox_.cancellable_.insert(*to);
  List<Operation, InLane>::insert_after(from, *to);
  List<Operation, OfPeer>::insert_after(from, *to.release());
}

void Outbox::schedule(Operation& operation, Lane lane) {
  if (operation.ListNode<InLane>::attached()) return;
  Peer& peer = operation.peer();
  peer.lane(lane).push_back(operation);
  if (!peer.is_ready()) peer.channel->want();
  update_express(peer);
  mark_stalled(peer);
}

void Outbox::mark_stalled(Peer& peer) {
  peer.in<Stalled>().detach();
  if (peer.is_ready()) stalled_.push_back(peer);
}

void Outbox::update_express(Peer& peer) const {
  // The express paths count nothing.
  const bool is_allowed = is_clear(peer) && !peer.withheld && !reporter_.counts(FI_SEND);
  peer.express_room = is_allowed ? peer.inline_room : 0;
  peer.express_conduit = is_allowed ? peer.conduit : nullptr;
}

void Outbox::on_throttle(Peer& peer, uint32_t listing) {
  if (!peer.withheld) peer.withheld = std::make_unique<Withheld>();
  peer.withheld->listing = listing;
  peer.withheld->queued.prepend(peer.withheld->listed);
  if (!peer.is_ready() && peer.has_queued_work()) peer.channel->want();
  update_express(peer);
  mark_stalled(peer);
}

void Outbox::send_control(Peer& peer, const Preamble& preamble, IoSlice payload) {
  if (!peer.channel) return;
  if (peer.is_ready() && peer.lane(Lane::Control).empty() &&
      peer.channel->send(preamble.bytes(), payload, {})) {
    return;
  }
  auto packet = std::make_unique<QueuedPacket>(*this, peer, preamble.bytes(), payload, Receipt());
  schedule(*packet, Lane::Control);
  adopt(std::move(packet));
}

bool Outbox::may_reply(const Peer& peer) {
  return peer.copied_bytes < kMaxCopiedBytes + 2 * kMaxAwaitedBytes;
}

bool Outbox::send_for_ack(Peer& peer, Bytes header, IoSlice payload, Receipt receipt,
                          const IoList& result) {
  if (!awaited_acks_.reserve()) throw std::bad_alloc();
  // The answer says more than the device's completion would, so none is asked for.
  if (!may_await(peer) || !peer.channel->send(header, payload, {})) return false;
  await(peer, receipt) = result;
  peer.awaited_bytes += static_cast<uint32_t>(result.size());
  return true;
}

[[gnu::always_inline]] inline void Outbox::answer_oldest(Peer& peer, int error) {
  AwaitedAck& awaited = peer.awaited_acks.pop_front();
  peer.awaited_bytes -= kBytesPerAnswer + static_cast<uint32_t>(awaited.result.size());
  error == 0 ? complete(awaited.receipt) : report_failure(peer, awaited.receipt, error, 0);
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
  const IoList& result = peer.awaited_acks.front().result;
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

void Outbox::apply(Operation& operation, Step step) {
  Peer& peer = operation.peer();
  if (step == Step::StandsAside) peer.lane(Lane::Rma).push_back(operation);
  if (step == Step::Withheld) peer.withheld->queued.push_back(operation);
  if (step == Step::Listed) peer.withheld->listed.push_back(operation);
  if (step == Step::Finished) delete &operation;
}

void Outbox::on_unusual_receipt(Peer& peer, Receipt receipt, int error,
                                int device_status) noexcept {
  if ((receipt.flags & Receipt::kPrivate) == 0)
    return report_failure(peer, receipt, error, device_status);
  peer.bulk_load -= static_cast<uint8_t>(receipt.flags >> kLoadShift);
  auto* operation = static_cast<Operation*>(receipt.context);
  // In shared memory, requests before the refused one can be lost too.
  if (operation == nullptr || (operation->error_ != 0 && error != -FI_EACCES)) return;
  // The channel is failing. The operation ends with it, when all its requests are back.
  operation->error_ = error;
  operation->device_status_ = device_status;
  if (error != 0) return;
  try {
    apply(*operation, operation->on_receipt());
  } catch (const std::bad_alloc&) {
    operation->error_ = -FI_ENOMEM;
    abort_for_memory(peer);
  }
}

bool Outbox::on_reply(Peer& peer, Packet& packet) {
  const auto found = named_.find(packet.header.id);
  if (found == named_.end() || &found->second->peer() != &peer) return false;
  Operation& operation = *found->second;
  if (operation.error_ != 0) return true;
  const Step step = operation.on_packet(packet);
  apply(operation, step);
  return step != Step::Malformed;
}

void Outbox::on_ready(Peer& peer) {
  peer.failure_logged = false;
  update_express(peer);
  mark_stalled(peer);
}

bool Outbox::issue_lane(Peer& peer, List<Operation, InLane>& lane) {
  bool any_went = false;
  while (!lane.empty() && peer.is_ready()) {
    Operation& operation = lane.front();
    const Step step = operation.issue(*peer.channel);
    if (step == Step::Blocked) break;
    nudge_delay_ = kFirstNudge;
    any_went = true;
    operation.ListNode<InLane>::detach();
    apply(operation, step);
  }
  return any_went;
}

// Messages and transfers take turns at a channel that is short of room, so neither starves.
void Outbox::issue_all_lanes(Peer& peer) {
  const bool messages_go_first = !peer.transfers_have_turn;
  const auto issue_messages = [&] {
    if (issue_lane(peer, peer.lane(Lane::Ordered))) peer.transfers_have_turn = true;
    if (!peer.withheld) return;
    if (issue_lane(peer, peer.withheld->queued)) peer.transfers_have_turn = true;
    if (peer.withheld->listing == 0 && peer.withheld->queued.empty()) peer.withheld.reset();
  };
  issue_lane(peer, peer.lane(Lane::Control));
  if (messages_go_first) issue_messages();
  const bool rma_went = issue_lane(peer, peer.lane(Lane::Rma));
  issue_lane(peer, peer.lane(Lane::Bulk));
  // A fence may have waited for just that RMA.
  if (!messages_go_first || rma_went) issue_messages();
}

void Outbox::settle() noexcept {
  List<Peer, Stalled> to_retry;
  bool needs_nudge = false;
  while (!stalled_.empty()) {
    Peer& peer = stalled_.pop_front();
    try {
      issue_all_lanes(peer);
    } catch (const std::bad_alloc&) {
      abort_for_memory(peer);
    }
    update_express(peer);
    if (peer.in<Stalled>().attached() || !peer.has_queued_work() || !peer.is_ready()) continue;
    const bool is_urgent = !peer.lane(Lane::Control).empty() || !peer.lane(Lane::Ordered).empty() ||
                           peer.has_rma_aside() || peer.has_withheld_queued();
    needs_nudge = needs_nudge || is_urgent;
    if (!peer.channel->request_news()) {
      to_retry.push_back(peer);
    } else if (is_urgent) {
      blocked_.push_back(peer);
    }
  }
  stalled_.prepend(to_retry);
  if (needs_nudge) arm_nudge();
}

void Outbox::arm_nudge() {
  if (!std::exchange(nudge_armed_, true)) nudge_.arm(nudge_delay_);
}

void Outbox::on_nudge() {
  nudge_armed_ = false;
  nudge_delay_ = std::min(2 * nudge_delay_, kSlowestNudge);
  host_.catch_up();
  if (!blocked_.empty()) arm_nudge();
}

void Outbox::start_watching(Peer& peer) {
  if (watched_.empty()) watchdog_.arm(settings().connect_timeout / 4);
  watched_.push_back(peer);
}

// A node that loses power sends no disconnect, and only traffic finds that out.
void Outbox::on_watchdog() {
  host_.catch_up();
  for (auto next = watched_.begin(); next != watched_.end();) {
    Peer& peer = *next;
    ++next;
    if (!peer.has_work()) {
      peer.in<Watched>().detach();
    } else if (peer.channel) {
      peer.channel->probe();
    }
  }
  if (!watched_.empty()) watchdog_.arm(settings().connect_timeout / 4);
}

void Outbox::on_paused(Peer& peer) {
  peer.leave_express_paths();
  if (peer.has_queued_work()) peer.channel->want();
}

void Outbox::on_restarted(Peer& peer) noexcept {
  List<Operation, OfPeer> kept;
  for (const Lane lane : kApplicationLanes) {
    for (Operation& operation : peer.lane(lane)) {
      if (!operation.is_unstarted()) continue;
      operation.ListNode<OfPeer>::unlink();
      kept.push_back(operation);
    }
  }
  on_lost(peer, -FI_ECONNRESET);
  while (!kept.empty()) adopt(std::unique_ptr<Operation>(&kept.pop_front()));
}

void Outbox::on_lost(Peer& peer, int error) noexcept {
  while (!peer.awaited_acks.empty()) answer_oldest(peer, error);
  for (Operation& operation : peer.operations) {
    operation.fail(operation.error_ != 0 ? operation.error_ : error, operation.device_status_);
  }
  discard(peer);
  peer.bulk_load = 0;
  peer.closing_mark.reset();
  peer.failure_logged = false;
  peer.leave_express_paths();
}

void Outbox::discard(Peer& peer) noexcept {
  while (!peer.operations.empty()) delete &peer.operations.pop_front();
  peer.withheld.reset();
  peer.in<Stalled>().detach();
  peer.in<Watched>().detach();
}

void Outbox::cancel(const void* context) {
  while (Operation* operation = cancellable_.find(context)) {
    cancellable_.erase(*operation);
    if (!operation->is_unstarted()) continue;
    Peer& peer = operation->peer();
    operation->fail(-FI_ECANCELED, 0);
    delete operation;
    update_express(peer);
    return mark_stalled(peer);
  }
}

bool Outbox::is_flushed(Peer& peer) {
  for (const Operation& operation : peer.operations) {
    if (!operation.must_outlast_close()) continue;
    peer.closing_mark.reset();
    return false;
  }
  return !peer.channel || peer.channel->flush(peer.closing_mark);
}

}  // namespace lazyverbs
