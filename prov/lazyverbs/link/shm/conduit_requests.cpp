// Both sides of a Conduit's reads and writes.
#include <new>

#include "base/log.hpp"
#include "link/shm/conduit.hpp"
#include "link/shm/peer_memory.hpp"
#include "link/shm/switchboard.hpp"

namespace lazyverbs::shm {

bool Conduit::request(RecordKind kind, Bytes header, IoSlice bytes, const Pending& pending) {
  if (!may_put(header.size() + bytes.size)) return false;
  add_pending(pending);
  try {
    asked_.push_back(&pending_.back());
  } catch (const std::bad_alloc&) {
    pending_.back() = {};
    note_receipts();
    throw;
  }
  if (pending.step == Pending::Step::Checking) ++checking_;
  put(kind, header, bytes);
  wait_for_peer();
  return true;
}

bool Conduit::lend(Bytes packet, size_t lent, Receipt receipt) {
  if (lent_ + lent > kMaxLent ||
      !request(RecordKind::Loan, packet, {},
               {.receipt = receipt, .step = Pending::Step::Writing, .lent = lent}))
    return false;
  lent_ += lent;
  return true;
}

bool Conduit::read(MutableBytes into, bool direct, RemoteMemory from, Receipt receipt) {
  using enum Pending::Step;
  // The key of a rendezvous is zero, and that of a region never is.
  if (from.key != 0 || into.empty()) {
    // The target would serve this one before we pull those, and reads keep their order.
    if (!direct && checking_ != 0) return false;
    return request(direct ? RecordKind::Check : RecordKind::Read,
                   bytes_of(Access{from, into.size(), 0}), {},
                   {receipt, direct ? Checking : Reading, into, from});
  }
  if (!may_post() || !pull_from_peer(from.address, into)) return false;
  add_pending({receipt});
  return true;
}

bool Conduit::write(IoSlice from, bool direct, RemoteMemory to, Receipt receipt) {
  const Pending pending{receipt, Pending::Step::Writing};
  if (!direct) return request(RecordKind::Write, bytes_of(Access{to, from.size, 0}), from, pending);
  const auto source = reinterpret_cast<uintptr_t>(from.list->run_at(from.offset, from.size).data());
  return request(RecordKind::Fetch, bytes_of(Access{to, from.size, source}), {}, pending);
}

// A peer that has closed may be using its buffers again, and a dead one's number may be another's.
int Conduit::try_pull(uint64_t address, MutableBytes into) const {
  // We never offered to, and a seccomp filter might end the process for trying.
  if (!can_pull_) return -FI_EPERM;
  const int error = peer_is_gone() ? -FI_ECONNRESET : pull(peer_process_, address, into);
#ifndef __SANITIZE_THREAD__  // It knows no fences.
  std::atomic_thread_fence(std::memory_order_acquire);
#endif
  return peer_is_gone() || error == -ESRCH ? -FI_ECONNRESET : error;
}

bool Conduit::pull_from_peer(uint64_t address, MutableBytes into) {
  const int error = try_pull(address, into);
  if (error != 0) on_pull_failed(error, into.size());
  return error == 0;
}

void Conduit::on_pull_failed(int error, size_t size) {
  if (error == -FI_ECONNRESET) return owner_.on_broken(error, false);
  LV_WARN(EP_DATA, "cannot copy %zu bytes from %s: %s; keep buffers mapped until completion", size,
          route_.address.text().c_str(), describe(error));
  owner_.on_broken(-FI_EIO, false);
}

void Conduit::on_other_record(RecordWord word) noexcept try {
  if (word.size() > kMaxPacket) return refuse_record();
  const Bytes body = reader_.take(word.size());
  if (word.kind() == RecordKind::Loan) return on_loan(body);
  bool is_sound = false;
  if (word.kind() == RecordKind::Contents) {
    is_sound = on_answer(&body);
  } else if (word.kind() != RecordKind::Served) {
    is_sound = on_request(word.kind(), body);
  } else if (uint32_t count = 0; body.size() == sizeof count) {
    std::memcpy(&count, body.data(), sizeof count);
    for (is_sound = true; is_sound && count != 0; --count) is_sound = on_answer(nullptr);
  }
  if (!is_sound) refuse_record();
} catch (const std::bad_alloc&) {
  LV_WARN(EP_DATA, "no memory to serve %s, which is disconnected; free some",
          route_.address.text().c_str());
  owner_.on_broken(-FI_ENOMEM, true);
}

bool Conduit::on_request(RecordKind kind, Bytes body) {
  using enum RecordKind;
  Access access{};
  if (kind > Check || body.size() < sizeof access || backlog_.size() > 4 * kMaxPending)
    return false;
  std::memcpy(&access, body.data(), sizeof access);
  body = body.subspan(sizeof access);
  if (body.size() != (kind == Write ? access.size : 0) ||
      (kind == Read && access.size > kMaxPacketPayload)) {
    return false;
  }

  ++requests_seen_;
  const uint64_t needed = kind == Write || kind == Fetch ? FI_REMOTE_WRITE : FI_REMOTE_READ;
  std::byte* target =
      regions_.resolve(access.target.key, access.target.address, access.size, needed);
  if (target == nullptr && (access.size != 0 || kind == Write)) {
    // As on a device, nothing follows a refused access.
    answer_served();
    own_post().refused = requests_seen_;
    owner_.on_broken(-FI_ECONNABORTED, true);
  } else if (kind == Read) {
    answer_served();
    put_or_backlog(Contents, {target, access.size});
  } else if (kind == Fetch && !pull_from_peer(access.source, {target, access.size})) {
    stop_reading();
  } else {
    copy_bytes(target, body.data(), body.size());
    ++served_;
  }
  return true;
}

void Conduit::on_loan(Bytes packet) {
  ++requests_seen_;
  board_.events().on_packet(route_, packet);
  if (!reader_.is_stopped()) ++served_;
}

void Conduit::answer_served() noexcept try {
  if (const uint32_t count = std::exchange(served_, 0)) {
    put_or_backlog(RecordKind::Served, bytes_of(count));
  }
} catch (const std::bad_alloc&) {
  owner_.on_broken(-FI_ENOMEM, true);
}

bool Conduit::on_answer(const Bytes* contents) {
  using enum Pending::Step;
  if (asked_.empty()) return false;
  Pending& pending = *asked_.front();
  if (contents != nullptr ? pending.step != Reading || contents->size() != pending.into.size()
                          : pending.step == Reading) {
    return false;
  }
  asked_.pop_front();
  ++answers_;
  if (pending.step == Checking) --checking_;
  if (pending.step == Faulted) {
    on_pull_failed(-EFAULT, pending.into.size());
  } else if (pending.step != Checking) {
    if (contents != nullptr) copy_bytes(pending.into.data(), contents->data(), contents->size());
    pending.step = Done;
    note_receipts();
  } else if (const int error = try_pull(pending.from.address, pending.into);
             error != 0 && error != -EFAULT) {
    on_pull_failed(error, pending.into.size());
  } else {
    // The bytes, or their absence, count only if the region is still there afterwards.
    pending.step = error == 0 ? Rechecking : Faulted;
    asked_.push_back(&pending);
    put_or_backlog(RecordKind::Check, bytes_of(Access{pending.from, pending.into.size(), 0}));
    wait_for_peer();
  }
  return true;
}

}  // namespace lazyverbs::shm
