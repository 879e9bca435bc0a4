// All that a session posts goes through its log, so the first time and a replay are the same code.
#include "transport/rc/resumable_ep.hpp"
#include "util/log.hpp"
#include "verbs/device_copier.hpp"

namespace lazyverbs::rc {

using namespace std::chrono_literals;

namespace {

// Without memory for a further bounce buffer, there is no room.
template <class Post>
bool has_gone(Post post) {
  return without_exceptions([&] { return post() ? 0 : -FI_EAGAIN; }) == 0;
}

}  // namespace

// The user's calls.

ShortPath ResumableEp::short_path() const {
  return resumes_ ? ShortPath{&queue_, qp_->handle().inline_limit()} : ShortPath();
}

bool ResumableEp::send(Bytes header, IoSlice payload, Completion comp) {
  return resumes_ ? add_packet(ReplayLog::Kind::Packet, header, payload, comp)
                  : Ep::send(header, payload, comp);
}

bool ResumableEp::send_solicited(Bytes header, IoSlice payload, Completion comp) {
  return resumes_ ? add_packet(ReplayLog::Kind::SolicitedPacket, header, payload, comp)
                  : Ep::send_solicited(header, payload, comp);
}

bool ResumableEp::get(MutableBytes into, const MemHandle* memh, RemoteMemory from,
                      Completion comp) {
  if (!resumes_) return Ep::get(into, memh, from, comp);
  return add_access(
      ReplayLog::Kind::Get,
      {from, into.data(), into.size(), memh != nullptr ? memh->registration() : nullptr}, comp);
}

bool ResumableEp::probe(MutableBytes scratch, RemoteMemory at, Completion comp) {
  if (!resumes_) return Ep::probe(scratch, at, comp);
  return add_access(ReplayLog::Kind::Probe, {at, scratch.data(), scratch.size(), nullptr}, comp);
}

bool ResumableEp::put(IoSlice from, const MemHandle* memh, RemoteMemory to, Completion comp) {
  if (!resumes_) return Ep::put(from, memh, to, comp);
  if (memh == nullptr)
    return add_access(ReplayLog::Kind::Put, {to, nullptr, from.size, nullptr}, comp, from);
  return add_access(
      ReplayLog::Kind::Put,
      {to, from.list->run_at(from.offset, from.size).data(), from.size, memh->registration()},
      comp);
}

// It also waits for a session that has nothing to repeat, since the peer may not know that.
bool ResumableEp::flush(FlushMark& mark) {
  if (!resumes_ || state_ == State::Idle) return Ep::flush(mark);
  if (state_ == State::Draining ? !has_exchanged_fin() : cause_ != 0) return false;
  if (has_backlog() || (state_ == State::Connected && status() != Status::Ready)) return false;
  // What came before that mark has been posted again behind it.
  if (state_ == State::Connected) trim_log();
  if (mark && replayed_until_ && static_cast<int32_t>(*mark - *replayed_until_) <= 0) mark.reset();
  return Ep::flush(mark);
}

void ResumableEp::trim_log() {
  const uint32_t confirmed = qp_->sends().retired();
  queue_.log.trim(confirmed);
  if (replayed_until_ && static_cast<int32_t>(confirmed - *replayed_until_) >= 0)
    replayed_until_.reset();
}

// Null if there is no room. The caller fills it in, and then calls post_backlog().
ReplayLog::Record* ResumableEp::add_record(ReplayLog::Kind kind, size_t size, Completion comp) {
  if (state_ != State::Connected || !link_.heard_hello || !link_.said_hello || has_backlog())
    return nullptr;
  trim_log();
  Record* record = queue_.log.add(kind, size, comp, qp_->sends().posted());
  if (record == nullptr) abort(-FI_ENOMEM);
  return record;
}

bool ResumableEp::add_packet(ReplayLog::Kind kind, Bytes header, IoSlice payload, Completion comp) {
  Record* record = add_record(kind, header.size() + payload.size, comp);
  if (record == nullptr) return false;
  copy_bytes(record->body(), header.data(), header.size());
  payload.copy_to(record->body() + header.size());
  post_backlog();
  return true;
}

bool ResumableEp::add_access(ReplayLog::Kind kind, const Access& access, Completion comp,
                             IoSlice copied) {
  Record* record = add_record(kind, sizeof access + copied.size, comp);
  if (record == nullptr) return false;
  record->access() = access;
  copied.copy_to(record->body() + sizeof access);
  post_backlog();
  return true;
}

// Posting.

void ResumableEp::post_backlog() {
  for (Record* record = nullptr; (record = queue_.log.next_to_post()) != nullptr; progress_ = {}) {
    if (state_ != State::Connected || !has_gone([&] { return post_record(*record); }))
      return note_chores();
    queue_.log.note_posted(qp_->sends().posted());
    if (std::exchange(is_replaying_, is_replaying_ && has_backlog()))
      replayed_until_ = qp_->sends().posted();
  }
}

bool ResumableEp::post_record(Record& record) {
  // Its completion must still wait for the reads before it.
  if (record.has_arrived)
    return !record.comp.tracked() || send_signal(Signal::Nothing, record.comp);
  if (!record.is_packet()) return post_access(record);
  const unsigned flags = record.kind == ReplayLog::Kind::SolicitedPacket ? IBV_SEND_SOLICITED : 0;
  return posted(qp_->send({record.body(), record.size}, {}, record.comp, flags));
}

bool ResumableEp::post_access(Record& record) {
  const Access& access = record.access();
  if (access.size == 0) {
    return record.kind == ReplayLog::Kind::Put ? Ep::put({}, nullptr, access.remote, record.comp)
                                               : Ep::get({}, nullptr, access.remote, record.comp);
  }
  if (progress_.key.is_awaited()) progress_.key = key_on(path_.remote, access.remote, access.size);
  if (progress_.key.is_awaited()) return false;
  std::byte* local = access.local != nullptr ? access.local : record.body() + sizeof access;
  // The queue pair's own copying is by the processor.
  if (is_device_address(local) &&
      (access.memory == nullptr || !local_key_on(*access.memory, path_.local)))
    progress_.key.state = RailKeys::Answer::State::None;
  if (progress_.key.state == RailKeys::Answer::State::None) return have_served(record, local);
  while (progress_.moved != access.size) {
    if (!post_part(record, local)) return false;
  }
  return true;
}

// It is the whole, unless our own memory has no key on this rail and must be copied.
bool ResumableEp::post_part(Record& record, std::byte* local) {
  const Access& access = record.access();
  const bool is_write = record.kind == ReplayLog::Kind::Put;
  const std::optional<uint32_t> key =
      access.memory != nullptr ? local_key_on(*access.memory, path_.local) : std::nullopt;

  const size_t left = access.size - progress_.moved;
  const MutableBytes part(
      local + progress_.moved,
      std::min(left, key ? rail().queues()->max_transfer() : kMaxPacketPayload));
  const RemoteMemory remote{access.remote.address + progress_.moved, progress_.key.key};
  const Completion comp = part.size() == left ? record.comp : Completion();
  const IoVec bytes(part);
  // As on the short path, writes are signalled.
  const int result =
      key ? qp_->transfer(
                is_write,
                {access.memory->iova_of(part.data()), static_cast<uint32_t>(part.size()), *key},
                remote, comp, IBV_SEND_SIGNALED)
      : is_write ? qp_->put(IoSlice::all_of(bytes), nullptr, remote, comp, IBV_SEND_SIGNALED)
                 : qp_->get(part, nullptr, remote, comp);
  if (!posted(result)) return false;
  progress_.moved += part.size();
  return true;
}

// The peer's memory, or a device's of ours, has no key on this rail. Nothing follows until its
// processor is done.
bool ResumableEp::have_served(Record& record, const std::byte* local) {
  const Access& access = record.access();
  const bool is_write = record.kind == ReplayLog::Kind::Put;
  while (!progress_.is_asked) {
    const size_t left = access.size - progress_.moved;
    std::array<std::byte, kMaxPacketPayload> contents;
    const MutableBytes bytes(contents.data(), is_write ? std::min(left, kMaxPacketPayload) : 0);
    if (const int error = read_parts({local, access.size}, progress_.moved, bytes))
      return refuse_record(error), false;
    if (!send_msg({.type = is_write ? SessionMsg::Type::Write : SessionMsg::Type::Read,
                   .key = static_cast<uint32_t>(access.remote.key),
                   .address = access.remote.address + progress_.moved,
                   .size = left},
                  bytes)) {
      return false;
    }
    progress_.moved += bytes.size();
    progress_.is_asked = !is_write || bytes.size() == left;
  }
  return progress_.is_served && send_signal(Signal::Nothing, record.comp);
}

void ResumableEp::refuse_record(int error) {
  link_.refused = queue_.log.next_to_post();
  link_.error = error;
  link_.is_final = true;
  fail(-FI_ECONNABORTED);
}

RailKeys::Answer ResumableEp::key_on(uint8_t remote_rail, RemoteMemory memory, size_t size) {
  const SessionMsg question{.type = SessionMsg::Type::KeyRequest,
                            .rail = remote_rail,
                            .key = static_cast<uint32_t>(memory.key),
                            .address = memory.address,
                            .size = size};
  if (remote_rail == 0) return {RailKeys::Answer::State::Known, question.key};
  const RailKeys::Answer answer = keys_.find(question);
  if (answer.state == RailKeys::Answer::State::Unknown && link_.said_hello &&
      without_exceptions([&] { return keys_.note_asked(question), 0; }) == 0 &&
      !send_msg(question, {})) {
    keys_.forget(question);
  }
  return answer;
}

// The peer must deal with these while its application makes no call.
bool ResumableEp::send_msg(const SessionMsg& msg, Bytes payload) {
  const IoVec bytes(payload);
  return state_ == State::Connected && has_gone([&] {
           return posted(qp_->send(bytes_of(msg), IoSlice::all_of(bytes), {}, IBV_SEND_SOLICITED));
         });
}

void ResumableEp::serve() {
  has_chores_ = false;
  if (!resumes_ || state_ != State::Connected || flags_.owes_first_packet) return;
  link_.said_hello =
      link_.said_hello ||
      send_msg({.type = SessionMsg::Type::Hello, .value = received_},
               std::as_bytes(std::span(iface().rail_addresses()).first(iface().rail_count())));
  if (!link_.said_hello || !link_.heard_hello) return note_chores();

  const bool had_backlog = has_backlog();
  server_.send_answers();
  post_backlog();
  const bool has_recovered = recover_lanes();
  if (striper_) striper_->schedule();
  if (!has_recovered || server_.has_answers()) note_chores();
  if (has_outstanding()) note_chores(kLongestPause);
  if (state_ != State::Connected) return;
  if (status() != Status::Ready) return take_up_work();
  if (had_backlog && !has_backlog()) events().on_progress(route_);
}

void ResumableEp::note_chores(Clock::duration first_pause) {
  has_chores_ = true;
  if (!std::exchange(ticks_for_chores_, true)) wake_within(tick_pause_ = first_pause);
}

void ResumableEp::wake_within(Clock::duration delay) {
  const Clock::time_point due = Clock::now() + delay;
  if (due >= tick_due_) return;
  tick_due_ = due;
  tick_.arm(delay);
}

void ResumableEp::on_tick() {
  // It stays set meanwhile, so that the pauses grow.
  tick_due_ = Clock::time_point::min();
  serve();
  events().drain();
  if (state_ == State::Connected && resumes_ && !link_.heard_hello &&
      time_in_state() > settings().connect_timeout)
    disconnect(-FI_ETIMEDOUT);
  tick_due_ = Clock::time_point::max();
  tick_pause_ = std::clamp<Clock::duration>(2 * tick_pause_, 1ms, kLongestPause);
  ticks_for_chores_ = has_chores_;
  if (has_chores_) wake_within(tick_pause_);
  if (const Clock::duration next = tend_lanes(); next != Clock::duration::max()) wake_within(next);
}

// What comes back.

bool ResumableEp::on_signal(Bytes packet) {
  if (Ep::on_signal(packet)) return true;
  if (!resumes_) return false;
  SessionMsg msg;
  if (!is_session_msg(packet[0]) && link_.heard_hello) return ++received_, false;
  const int error = without_exceptions([&] {
    if (packet.size() < sizeof msg) return -FI_EIO;
    copy_bytes(&msg, packet.data(), sizeof msg);
    return on_msg(msg, packet.subspan(sizeof msg)) ? 0 : -FI_EIO;
  });
  if (error == -FI_EIO) {
    LV_WARN(EP_DATA, "%s sent a malformed packet and is disconnected; run one release on all nodes",
            route_.address.text().c_str());
  }
  // The packets behind a Hello must find the user ready.
  error != 0 ? abort(error) : serve();
  return true;
}

bool ResumableEp::on_msg(const SessionMsg& msg, Bytes payload) {
  using enum SessionMsg::Type;
  if (msg.type == Hello) return on_hello(msg, payload);
  if (!link_.heard_hello) return false;
  switch (msg.type) {
    case KeyRequest:
      return server_.on_key_request(msg);
    case Key:
      return keys_.on_answer(msg);
    case Fence:
    case Fenced:
      return on_fence(msg);
    case Write:
      return server_.on_write(msg, payload);
    case Read:
      return server_.queue(msg);
    case Data:
    case Served:
      return on_served(msg, payload);
    default:
      return false;
  }
}

bool ResumableEp::on_served(const SessionMsg& msg, Bytes payload) {
  if (!progress_.is_asked || progress_.is_served) return false;
  const Access& access = queue_.log.next_to_post()->access();
  const size_t left = access.size - progress_.moved;
  if (msg.type == SessionMsg::Type::Data) {
    if (payload.size() > left || payload.empty()) return false;
    if (const int error = write_parts({access.local, access.size}, progress_.moved, payload))
      refuse_record(error);
    progress_.moved += payload.size();
  } else if (msg.is_done == 0) {
    // As if the peer's adapter had refused it. All before it has been dealt with.
    refuse_record(-FI_EACCES);
  } else {
    progress_.is_served = true;
    return left == 0;
  }
  return true;
}

// A request that fails stays in the log, and is reported only if the session ends.
void ResumableEp::report_send(const ibv_wc& wc, int error) {
  if (!resumes_) return Ep::report_send(wc, error);
  // An adapter completes in order, and says nothing of an unsignalled request that has succeeded.
  if (error != 0 && !link_.confirmed) {
    link_.confirmed = SendQueue::sequence_of(wc) - 1;
    if (!is_of_path(wc.status) && !link_.is_final) {
      link_.is_final = true;
      link_.error = error;
      link_.device_status = wc.status;
    }
  }
  const SendQueue::Outcome outcome = qp_->sends().retire(wc);
  if (link_.confirmed) return;
  trim_log();
  if (!outcome.reported) return;
  if (striper_ && outcome.comp.context == striper_.get())
    return striper_->on_done(nullptr, path_.local);
  events().on_completion(route_, outcome.comp, 0, 0);
}

void ResumableEp::abandon_sends() {
  if (!resumes_) return Ep::abandon_sends();
  if (!link_.confirmed) {
    link_.confirmed = qp_->sends().retired();
    link_.was_abandoned = !qp_->sends().idle();
  }
  qp_->sends().abandon([](Completion /*in_the_log*/) {});
}

}  // namespace lazyverbs::rc
