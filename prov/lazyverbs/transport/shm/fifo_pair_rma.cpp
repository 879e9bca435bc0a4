// Both sides of a FifoPair's reads and writes.
#include <new>

#include "transport/shm/fifo_pair.hpp"
#include "transport/shm/poller.hpp"
#include "util/log.hpp"

namespace lazyverbs::shm {

bool FifoPair::request(RecordKind kind, Bytes header, IoSlice bytes, const Pending& pending) {
  if (!may_put(header.size() + bytes.size)) return false;
  asked_.push_back(add_pending(pending));
  if (pending.step == Pending::Step::Checking) ++checking_;
  put_record(kind, header, bytes);
  wait_for_peer();
  return true;
}

bool FifoPair::get(MutableBytes into, bool direct, RemoteMemory from, Completion comp) {
  using enum Pending::Step;
  // The target would serve this one before we copy for those, and reads keep their order.
  if (!direct && checking_ != 0) return false;
  return request(direct ? RecordKind::Check : RecordKind::Read,
                 bytes_of(Access{from, into.size(), 0}), {},
                 {.comp = comp, .step = direct ? Checking : Reading, .into = into, .from = from});
}

bool FifoPair::put(IoSlice from, bool direct, RemoteMemory to, Completion comp) {
  Pending pending{comp, Pending::Step::Writing};
  if (!direct) return request(RecordKind::Write, bytes_of(Access{to, from.size, 0}), from, pending);
  const auto source = reinterpret_cast<uintptr_t>(from.list->run_at(from.offset, from.size).data());
  pending.source = {source, source + from.size};
  return request(RecordKind::Fetch, bytes_of(Access{to, from.size, source}), {}, pending);
}

void FifoPair::on_other_record(RecordWord word) noexcept try {
  if (word.size() > kMaxPacket) return refuse_record();
  const Bytes body = reader_.take(word.size());
  const RecordKind kind = word.kind();
  if (kind == RecordKind::Write && !is_deferring()) [[likely]] {
    if (!on_write<RecordKind::Write>(body)) refuse_record();
    return;
  }
  if (kind == RecordKind::Padding) return;
  if (kind == RecordKind::CopyOffered) return on_copy_offered();
  const bool asks_for_copy =
      kind == RecordKind::CopyRequest || kind == RecordKind::RegionCopyRequest;
  const bool is_sound = asks_for_copy                  ? on_copy_request(kind, body)
                        : kind == RecordKind::CopyData ? on_copy_data(body)
                        : is_deferring()               ? defer(kind, body)
                                                       : on_record(kind, body);
  if (!is_sound) refuse_record();
} catch (const std::bad_alloc&) {
  give_up_for_memory();
}

void FifoPair::give_up_for_memory() noexcept {
  LV_WARN(EP_DATA, "no memory to serve %s, which is disconnected; free some",
          route_.address.text().c_str());
  owner_.on_broken(-FI_ENOMEM, true);
}

bool FifoPair::on_record(RecordKind kind, Bytes body) {
  uint32_t count = 0;
  switch (kind) {
    case RecordKind::Packet:
      poller_.events().on_packet(route_, body);
      return true;
    case RecordKind::ServedPacket:
      on_served_packet(body);
      return true;
    case RecordKind::Contents:
      return on_answer(&body);
    case RecordKind::Served:
      if (body.size() != sizeof count) return false;
      std::memcpy(&count, body.data(), sizeof count);
      return on_served(count);
    case RecordKind::Write:
      return on_write<RecordKind::Write>(body);
    case RecordKind::KeyedWrite:
      return on_write<RecordKind::KeyedWrite>(body);
    case RecordKind::Refused:
      return body.empty() && on_refused();
    default:
      return on_request(kind, body);
  }
}

template <RecordKind Kind>
bool FifoPair::on_write(Bytes body) {
  Access access{};
  if (body.size() < sizeof access) return false;
  std::memcpy(&access, body.data(), sizeof access);
  if (body.size() - sizeof access != access.size) return false;
  ++requests_seen_;
  if constexpr (Kind == RecordKind::KeyedWrite) {
    if (poller_.events().on_write(access.target, body.subspan(sizeof access))) {
      ++served_;
    } else {
      answer_served();
      put_or_backlog(RecordKind::Refused, {});
    }
    return backlog_.size() <= 4 * kMaxPending;
  }
  if (const auto target = poller_.mr_map().resolve(access.target.key, access.target.address,
                                                   access.size, FI_REMOTE_WRITE)) {
    copy_bytes(target->data(), body.data() + sizeof access, access.size);
    ++served_;
  } else {
    refuse_request();
  }
  return true;
}

bool FifoPair::on_request(RecordKind kind, Bytes body) {
  using enum RecordKind;
  Access access{};
  if (kind > Check || body.size() != sizeof access || backlog_.size() > 4 * kMaxPending)
    return false;
  std::memcpy(&access, body.data(), sizeof access);
  if (kind == Read && access.size > kMaxPacketPayload) return false;

  ++requests_seen_;
  const uint64_t needed = kind == Fetch ? FI_REMOTE_WRITE : FI_REMOTE_READ;
  const auto target =
      poller_.mr_map().resolve(access.target.key, access.target.address, access.size, needed);
  if (!target) {
    refuse_request();
  } else if (kind == Read) {
    answer_served();
    put_or_backlog(Contents, *target);
  } else if (kind == Fetch) {
    on_fetch(access, *target);
  } else {
    ++served_;
  }
  return true;
}

// As on a device, nothing follows a refused access.
void FifoPair::refuse_request() {
  answer_served();
  own_ctl().refused = requests_seen_;
  owner_.on_broken(-FI_ECONNABORTED, true);
}

void FifoPair::on_fetch(const Access& access, MutableBytes target) {
  const int error = try_cma(access.source, target, Copier::Reader);
  if (error == 0) {
    ++served_;
  } else if (error == -FI_EPERM) {
    begin_copy({.address = access.source, .size = access.size, .fetched_to = access.target});
  } else {
    on_cma_failed(error, target.size());
    stop_reading();
  }
}

void FifoPair::on_served_packet(Bytes packet) {
  ++requests_seen_;
  poller_.events().on_packet(route_, packet);
  if (!reader_.is_stopped() && !is_deferring()) ++served_;
}

void FifoPair::answer_served() noexcept try {
  if (const uint32_t count = std::exchange(served_, 0)) {
    put_or_backlog(RecordKind::Served, bytes_of(count));
  }
} catch (const std::bad_alloc&) {
  owner_.on_broken(-FI_ENOMEM, true);
}

bool FifoPair::on_served(uint32_t count) {
  for (; count != 0; --count) {
    if (!asked_.empty() && asked_.front().step == Pending::Step::Writing) [[likely]] {
      asked_.pop_front().step = Pending::Step::Done;
      ++answers_;
    } else if (!on_answer(nullptr)) {
      break;
    }
  }
  note_completions();
  return count == 0;
}

bool FifoPair::on_refused() {
  if (asked_.empty() || asked_.front().step != Pending::Step::WritingByKey) return false;
  asked_.pop_front().step = Pending::Step::Refused;
  ++answers_;
  note_completions();
  return true;
}

bool FifoPair::on_answer(const Bytes* contents) {
  using enum Pending::Step;
  if (asked_.empty()) return false;
  Pending& pending = asked_.front();
  if (contents != nullptr ? pending.step != Reading || contents->size() != pending.into.size()
                          : pending.step == Reading) {
    return false;
  }
  asked_.pop_front();
  ++answers_;

  if (pending.step == Faulted) {
    on_cma_failed(-EFAULT, pending.into.size());
  } else if (pending.step != Checking) {
    if (contents != nullptr) copy_bytes(pending.into.data(), contents->data(), contents->size());
    pending.step = Done;
    note_completions();
  } else if (const int error = is_copying()
                                   ? -FI_EPERM
                                   : try_cma(pending.from.address, pending.into, Copier::Reader);
             error == -FI_EPERM) {
    // Behind any that come through the ring already, since reads keep their order.
    pending.step = Copying;
    begin_copy({pending.from.address, pending.into.size(), &pending, pending.from.key});
  } else if (error != 0) {
    on_cma_failed(error, pending.into.size());
  } else {
    check_region_again(pending, true);
  }
  return true;
}

// The bytes, or their absence, count only if the region is still there afterwards.
void FifoPair::check_region_again(Pending& read, bool is_whole) {
  using enum Pending::Step;
  --checking_;
  read.step = is_whole ? Rechecking : Faulted;
  asked_.push_back(read);
  put_or_backlog(RecordKind::Check, bytes_of(Access{read.from, read.into.size(), 0}));
  wait_for_peer();
}

}  // namespace lazyverbs::shm
