#include "link/shm/conduit.hpp"

#include "base/log.hpp"
#include "base/settings.hpp"
#include "link/shm/peer_memory.hpp"
#include "link/shm/switchboard.hpp"

namespace lazyverbs::shm {
namespace {

// The reader keeps back less than this much room, so the largest record fits in any empty ring.
uint64_t release_step(const Segment& segment) { return segment.ring_size() / 4; }
static_assert(Segment::kSmallestRing / 4 * 3 >= kMaxRecordSpan + kLine);

}  // namespace

Conduit::Conduit(Switchboard& board, Owner& owner, Route& route, const RegionTable& regions,
                 Parts parts)
    : writer_(parts.segment.writer()),
      peer_post_(parts.segment.peer_post()),
      peer_pulse_(std::move(parts.peer_pulse)),
      reader_(parts.segment.reader()),
      release_at_(release_step(parts.segment)),
      route_(route),
      board_(board),
      owner_(owner),
      regions_(regions),
      segment_(std::move(parts.segment)),
      peer_bell_(std::move(parts.peer_bell)),
      own_bit_(parts.own_bit),
      peer_bit_(parts.peer_bit),
      peer_process_(parts.peer_process) {
  board_.add(*this, segment_.ring_size());
}

Conduit::~Conduit() {
  close();
  board_.remove(*this, segment_.ring_size());
}

void Conduit::open() {
  std::byte sample{};
  const int error = settings().cross_process_copy && peer_process_ > 0
                        ? pull(peer_process_, peer_post_.own_address, {&sample, 1})
                        : -FI_EPERM;
  can_pull_ = could_pull_ = error == 0;
  error == 0 ? own_post().can_pull.store(1) : stop_pulling(error);
  is_open_ = is_express_ = true;
}

void Conduit::stop_pulling(int error) {
  LV_INFO(EP_CTRL, "cannot read the memory of %s (%s), so large messages are copied twice",
          route_.address.text().c_str(), describe(error));
  can_pull_ = false;
  own_post().can_pull = 0;
}

void Conduit::close() {
  is_open_ = is_express_ = false;
  own_post().closed = 1;
}

void Conduit::ring_peer() const noexcept { peer_bell_.ring(peer_bit_); }

bool Conduit::may_post() {
  if (!is_open_) return false;
  if (peer_is_gone()) {
    owner_.on_broken(-FI_ECONNRESET, false);
    return false;
  }
  return pending_.size() < kMaxPending;
}

bool Conduit::make_room(size_t size) {
  const auto look = [&] {
    if (writer_.free_up_to(peer_post_.read.load())) return writer_.fits(size);
    refuse_record();
    return false;
  };
  if (writer_.fits(size) || look()) return true;
  if (peer_post_.room_wanted.load() == 0) {
    // Asked before the second look, so that the reader either is seen or sees this.
    peer_post_.room_wanted.store(1);
    if (look()) {
      peer_post_.room_wanted.store(0);
      return true;
    }
  }
  wants_room_ = true;
  wait_for_peer();
  return false;
}

// Other conduits share the bit, so it may not have been this peer that rang.
void Conduit::look_for_room() {
  if (peer_post_.room_wanted.load() != 0) return;
  wants_room_ = false;
  send_backlog();
  give_news();
}

void Conduit::give_news() noexcept {
  if (std::exchange(wants_news_, false)) board_.events().on_news(route_);
}

void Conduit::wait_for_peer() {
  owner_.on_waiting(peer_post_.unattended.load() != 0 && peer_post_.unattended.exchange(0) != 0);
}

bool Conduit::is_waiting() const {
  return !asked_.empty() || peer_post_.room_wanted.load() != 0 || is_borrowing();
}

void Conduit::release_room() {
  release_at_ = reader_.position() + release_step(segment_);
  Post& post = own_post();
  post.read.store(reader_.position());
  if (post.room_wanted.load() != 0 && post.room_wanted.exchange(0) != 0) ring_peer();
}

void Conduit::put(RecordKind kind, Bytes header, IoSlice payload) {
  std::byte* const out = body();
  copy_bytes(out, header.data(), header.size());
  payload.copy_to(out + header.size());
  publish(out, header.size() + payload.size, kind);
}

// Reading must go on while our own ring is full, or two busy peers would wait for each other.
void Conduit::put_or_backlog(RecordKind kind, Bytes body) {
  if (backlog_.empty() && make_room(body.size())) return put(kind, body, {});
  backlog_.push_back({kind, {body.begin(), body.end()}});
}

void Conduit::send_backlog() {
  while (!backlog_.empty() && make_room(backlog_.front().body.size())) {
    put(backlog_.front().kind, backlog_.front().body, {});
    backlog_.pop_front();
    give_news();
  }
}

bool Conduit::may_put(size_t size) {
  // Answers go first, so that a stream of records cannot starve them.
  send_backlog();
  return may_post() && backlog_.empty() &&
         peer_post_.deferring.load(std::memory_order_relaxed) == 0 && make_room(size);
}

bool Conduit::send(Bytes header, IoSlice payload, Receipt receipt) {
  if (!may_put(header.size() + payload.size)) return false;
  // Behind a request, even a packet that nobody tracks can still be dropped.
  if (receipt.tracked() || (receipt.flags != 0 && !pending_.empty())) add_pending({receipt});
  put(RecordKind::Packet, header, payload);
  return true;
}

void Conduit::add_pending(const Pending& pending) {
  pending_.push_back(pending);
  is_express_ = false;
  note_receipts();
}

void Conduit::note_receipts() {
  if (!pending_.empty() && pending_.front().step == Pending::Step::Done) board_.has_receipts(*this);
}

void Conduit::deliver_receipts(LinkEvents& events) {
  while (!pending_.empty() && pending_.front().step == Pending::Step::Done) {
    const Receipt receipt = pending_.front().receipt;
    if (pending_.front().is_loan) lent_ -= pending_.front().source.size();
    pending_.pop_front();
    if (receipt.tracked()) events.on_receipt(route_, receipt, 0, 0);
  }
  is_express_ = is_open_ && pending_.empty();
  give_news();
}

void Conduit::fail_pending(LinkEvents& events, int error) {
  deliver_receipts(events);
  const uint64_t refused = peer_post_.refused.load() - answers_ - 1;
  const Pending* culprit = refused < asked_.size() ? asked_[refused] : nullptr;
  asked_.clear();
  if (borrowing_) borrowing_->transfers.clear();
  for (; !pending_.empty(); pending_.pop_front()) {
    const Pending& pending = pending_.front();
    if (pending.receipt.flags == 0) continue;
    events.on_receipt(route_, pending.receipt, &pending == culprit ? -FI_EACCES : error, 0);
  }
}

void Conduit::refuse_record() {
  LV_WARN(EP_DATA, "%s broke the shared-memory protocol and is disconnected; see its log",
          route_.address.text().c_str());
  owner_.on_broken(-FI_EIO, true);
}

}  // namespace lazyverbs::shm
