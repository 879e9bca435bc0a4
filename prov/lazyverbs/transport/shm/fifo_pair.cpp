#include "transport/shm/fifo_pair.hpp"

#include "transport/shm/poller.hpp"
#include "util/log.hpp"

namespace lazyverbs::shm {
namespace {

// The reader keeps back less than this much room, so the largest record fits in any empty ring.
uint64_t release_step(const Segment& segment) { return segment.ring_size() / 4; }
static_assert(Segment::kSmallestRing / 4 * 3 >= kMaxRecordSpan + kLine);

}  // namespace

FifoPair::FifoPair(Poller& poller, Owner& owner, Route& route, Parts parts)
    : writer_(parts.segment.writer()),
      peer_ctl_(parts.segment.peer_ctl()),
      peer_liveness_(std::move(parts.peer_liveness)),
      reader_(parts.segment.reader()),
      release_at_(release_step(parts.segment)),
      route_(route),
      poller_(poller),
      owner_(owner),
      segment_(std::move(parts.segment)),
      peer_doorbell_(std::move(parts.peer_doorbell)),
      own_bit_(parts.own_bit),
      peer_bit_(parts.peer_bit),
      peer_process_(parts.peer_process),
      pool_(poller.pending_pool()),
      shared_copy_(own_ctl().offer, peer_process_) {
  poller_.add(*this);
  poller_.reserve(segment_.ring_size());
}

FifoPair::~FifoPair() {
  close();
  while (!pending_.empty()) drop_oldest_pending();
  poller_.remove(*this);
  poller_.release(segment_.ring_size());
}

void FifoPair::open() {
  start_cma();
  is_open_ = is_short_ = true;
}

void FifoPair::close() {
  is_open_ = is_short_ = false;
  own_ctl().closed = 1;
}

void FifoPair::ring_peer() const noexcept { peer_doorbell_.ring(peer_bit_); }

// Where two sides take turns, the next packet is likely as large as the last, and its lines can be
// taken while the peer has its turn. A stream would only be slowed, and a peer that is one of many
// may not hear from us before they have left our cache.
void FifoPair::prepare_next_reply(size_t span) noexcept {
  if (std::exchange(replied_at_, reader_.position()) == reader_.position() ||
      peer_ctl_.polling.load(std::memory_order_relaxed) == 0) {
    return;
  }
  // Processors fetch lines in pairs, so a run of records of two lines is moved onto those.
  const uint64_t position = writer_.position();
  const bool is_run = std::exchange(reply_end_, position) == position - span;
  if (is_run && span == 2 * kLine && position % span != 0 && writer_.fits(0))
    put_record(RecordKind::Padding, {}, {});
  writer_.prepare_payload(span);
}

bool FifoPair::may_post() {
  if (!is_open_) return false;
  if (peer_is_gone()) {
    owner_.on_broken(-FI_ECONNRESET, false);
    return false;
  }
  return has_pending_room();
}

bool FifoPair::make_room(size_t size) {
  const auto look = [&] {
    if (writer_.free_up_to(peer_ctl_.read.load())) return writer_.fits(size);
    refuse_record();
    return false;
  };
  if (writer_.fits(size) || look()) return true;
  if (peer_ctl_.room_wanted.load() == 0) {
    // Asked before the second look, so that the reader either is seen or sees this.
    peer_ctl_.room_wanted.store(1);
    if (look()) {
      peer_ctl_.room_wanted.store(0);
      return true;
    }
  }
  wants_room_ = true;
  wait_for_peer();
  return false;
}

// Other FIFO pairs share the bit, so it may not have been this peer that rang.
void FifoPair::look_for_room() {
  if (peer_ctl_.room_wanted.load() != 0) return;
  wants_room_ = false;
  send_backlog();
  report_progress();
}

void FifoPair::report_progress() noexcept {
  if (std::exchange(wants_progress_, false)) poller_.events().on_progress(route_);
}

void FifoPair::wait_for_peer() {
  owner_.on_waiting(peer_ctl_.unattended.load() != 0 && peer_ctl_.unattended.exchange(0) != 0);
}

bool FifoPair::is_waiting() const {
  return !asked_.empty() || peer_ctl_.room_wanted.load() != 0 || is_copying();
}

void FifoPair::release_room() {
  release_at_ = reader_.position() + release_step(segment_);
  FifoCtl& ctl = own_ctl();
  ctl.read.store(reader_.position());
  if (ctl.room_wanted.load() != 0 && ctl.room_wanted.exchange(0) != 0) ring_peer();
}

void FifoPair::put_record(RecordKind kind, Bytes header, IoSlice payload) {
  std::byte* const out = writer_.body();
  copy_bytes(out, header.data(), header.size());
  payload.copy_to(out + header.size());
  publish(out, header.size() + payload.size, kind);
}

// Reading must go on while our own ring is full, or two busy peers would wait for each other.
void FifoPair::put_or_backlog(RecordKind kind, Bytes body) {
  if (backlog_.empty() && make_room(body.size())) return put_record(kind, body, {});
  backlog_.push_back({kind, {body.begin(), body.end()}});
}

void FifoPair::send_backlog() {
  while (!backlog_.empty() && make_room(backlog_.front().body.size())) {
    put_record(backlog_.front().kind, backlog_.front().body, {});
    backlog_.pop_front();
    report_progress();
  }
}

bool FifoPair::may_put(size_t size) {
  // Answers go first, so that a stream of records cannot starve them.
  send_backlog();
  return may_post() && backlog_.empty() && !peer_is_deferring() && make_room(size);
}

bool FifoPair::send(Bytes header, IoSlice payload, Completion comp) {
  if (!may_put(header.size() + payload.size)) return false;
  // Behind a request, even a packet that nobody tracks can still be dropped.
  if (comp.tracked() || (comp.flags != 0 && !pending_.empty())) add_pending({comp});
  put_record(RecordKind::Packet, header, payload);
  if (payload.size != 0) sent_span_ += span_of(header.size() + payload.size);
  return true;
}

FifoPair::Pending& FifoPair::add_pending(const Pending& contents) {
  if (!pool_.reserve()) throw std::bad_alloc();
  Pending& pending = take_pending(contents.comp, contents.step);
  // It is the last of its list, so no link is lost.
  pending = contents;
  note_completions();
  return pending;
}

void FifoPair::drop_oldest_pending() {
  pool_.give_back(pending_.pop_front());
  ++pending_dropped_;
}

void FifoPair::note_completions() {
  if (!pending_.empty() && pending_.front().has_ended()) poller_.note_completions_of(*this);
}

void FifoPair::deliver_completions(IfaceEvents& events) {
  while (!pending_.empty() && pending_.front().has_ended()) {
    const Completion comp = pending_.front().comp;
    const int error = pending_.front().step == Pending::Step::Done ? 0 : -FI_EACCES;
    if (pending_.front().is_cma_packet) cma_bytes_ -= pending_.front().source.size();
    drop_oldest_pending();
    if (comp.tracked() || error != 0) events.on_completion(route_, comp, error, 0);
  }
  is_short_ = is_open_ && pending_.empty();
  if (sent_span_ != 0) prepare_next_reply(std::exchange(sent_span_, 0));
  report_progress();
}

void FifoPair::fail_pending(IfaceEvents& events, int error) {
  deliver_completions(events);
  const Pending* culprit = nullptr;
  for (uint64_t number = answers_ + 1; !asked_.empty(); ++number) {
    const Pending& asked = asked_.pop_front();
    if (number == peer_ctl_.refused.load()) culprit = &asked;
  }
  if (copies_) copies_->transfers.clear();
  queued_reads_ = 0;
  for (; !pending_.empty(); drop_oldest_pending()) {
    const Pending& pending = pending_.front();
    if (pending.comp.flags == 0) continue;
    events.on_completion(route_, pending.comp, &pending == culprit ? -FI_EACCES : error, 0);
  }
}

void FifoPair::refuse_record() {
  LV_WARN(EP_DATA, "%s broke the shared-memory protocol and is disconnected; see its log",
          route_.address.text().c_str());
  owner_.on_broken(-FI_EIO, true);
}

}  // namespace lazyverbs::shm
