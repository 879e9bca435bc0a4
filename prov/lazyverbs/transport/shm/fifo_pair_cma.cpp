// A FifoPair's copies across processes.
#include "mr/memory_map.hpp"
#include "transport/shm/cma.hpp"
#include "transport/shm/fifo_pair.hpp"
#include "transport/shm/poller.hpp"
#include "util/log.hpp"
#include "util/settings.hpp"

#include <sys/syscall.h>

namespace lazyverbs::shm {

namespace {

// A forked child has its parent's copy, but another process id.
pid_t own_thread(pid_t own_process) {
  static thread_local pid_t process = 0;
  static thread_local pid_t thread = 0;
  if (std::exchange(process, own_process) != own_process)
    thread = static_cast<pid_t>(syscall(SYS_gettid));
  return thread;
}

}  // namespace

void FifoPair::start_cma() {
  std::byte sample{};
  const int error = settings().cross_process_copy && peer_process_ > 0
                        ? cma_read(peer_process_, peer_ctl_.own_address, {&sample, 1})
                        : -FI_EPERM;
  if (error != 0) return stop_cma(error);
  can_cma_ = could_cma_ = true;
  own_ctl().can_cma = 1;
  can_write_ = settings().shared_copy;
  if (can_write_) own_ctl().writer = own_process_;
  can_offer_ = settings().shared_copy && SharedCopy::can_watch_senders();
}

void FifoPair::stop_cma(int error) {
  LV_INFO(EP_CTRL, "cannot read the memory of %s (%s), so large messages are copied twice",
          route_.address.text().c_str(), describe(error));
  can_cma_ = false;
  own_ctl().can_cma = 0;
}

// Two copies that overlap beat a system call up to where the two sides can share that. But a small
// ring would make the sender wait for room.
bool FifoPair::suits_cma(size_t size) const {
  const bool ring_is_large = segment_.ring_size() >= 4 * SharedCopy::kSmallest;
  return (ring_is_large ? size > SharedCopy::kSmallest : size >= 2 * kMaxPacketPayload) &&
         peer_can_cma();
}

bool FifoPair::send_cma(Bytes packet, Bytes payload, Completion comp) {
  const Pending pending{.comp = comp,
                        .step = Pending::Step::Writing,
                        .is_cma_packet = true,
                        .source = AddressRange::of(payload)};
  if (cma_bytes_ + payload.size() > kMaxCmaBytes ||
      !request(RecordKind::ServedPacket, packet, {}, pending))
    return false;
  cma_bytes_ += payload.size();
  return true;
}

bool FifoPair::get_exposed(MutableBytes into, uint64_t address, Completion comp) {
  if (!may_post()) return false;
  add_pending({.comp = comp, .step = Pending::Step::Queued, .into = into, .from = {address, 0}});
  if (queued_reads_++ == 0) poller_.attend_to(*this);
  return true;
}

// One piece for each poll, so that a small message never waits for a whole transfer.
void FifoPair::continue_reading() noexcept {
  using enum Pending::Step;
  Pending* read = &pending_.front();
  while (read->step != Queued) read = read->next;
  const MutableBytes piece = read->into.first(std::min(read->into.size(), SharedCopy::kLargest));
  const int error = read_cma(read->from.address, piece);
  if (error == 0) {
    read->into = read->into.subspan(piece.size());
    read->from.address += piece.size();
    if (read->into.empty()) read->step = Done;
  } else if (error == -FI_EPERM) {
    read->step = Copying;
    begin_copy({read->from.address, read->into.size(), read});
  } else {
    // They end with the Ep.
    queued_reads_ = 0;
    return;
  }
  if (read->step != Queued) --queued_reads_;
  if (queued_reads_ != 0) poller_.attend_to(*this);
  note_completions();
}

int FifoPair::read_cma(uint64_t address, MutableBytes into) {
  const int error = try_cma(address, into, Copier::Both);
  return error == 0 || error == -FI_EPERM ? error : on_cma_failed(error, into.size());
}

// A peer that has closed may be using its buffers again, and a dead one's number may be another's.
int FifoPair::try_cma(uint64_t address, MutableBytes into, Copier copier) {
  // We never offered to, and a seccomp filter might end the process for trying.
  if (!could_cma_) return -FI_EACCES;
  if (peer_is_gone()) return -FI_ECONNRESET;
  if (!can_cma_ && !into.empty()) return -FI_EPERM;
  const int error = copier == Copier::Both ? copy_together(address, into)
                                           : cma_read(peer_process_, address, into);
#ifndef __SANITIZE_THREAD__  // It knows no fences.
  std::atomic_thread_fence(std::memory_order_acquire);
#endif
  if (peer_is_gone()) return -FI_ECONNRESET;
  if (error == 0) return 0;
  // The kernel will not copy from some kinds of memory that their owner can read.
  if (error == -EFAULT) return is_accessible(AddressRange::of(into), true) ? -FI_EPERM : error;
  stop_cma(error);
  return -FI_EPERM;
}

int FifoPair::copy_together(uint64_t address, MutableBytes into) {
  while (into.size() >= SharedCopy::kSmallest && may_offer()) {
    // Pieces of one size, so that none is too small to share.
    const size_t pieces = (into.size() - 1) / SharedCopy::kLargest + 1;
    const MutableBytes piece = into.first(into.size() / pieces);
    const MutableBytes offered = shared_copy_.offer(address, piece);
    if (offered.empty()) break;
    put_record(RecordKind::CopyOffered, {}, {});
    // The sender reads our ring now, and can go on with what this frees.
    answer_served();
    const size_t kept = piece.size() - offered.size();
    const int error = cma_read(peer_process_, address, piece.first(kept));
    const bool is_whole = shared_copy_.finish();
    if (error != 0) return error;
    const size_t done = is_whole ? piece.size() : kept;
    address += done;
    into = into.subspan(done);
    if (!is_whole) break;
  }
  return cma_read(peer_process_, address, into);
}

// A sender that sleeps is not woken for it. One that knows itself by another number than we do is
// in another PID namespace, where we could not find its thread.
bool FifoPair::may_offer() {
  return can_offer_ && is_open_ &&
         peer_ctl_.writer.load(std::memory_order_relaxed) == peer_process_ &&
         !peer_doorbell_.is_armed() && backlog_.empty() &&
         (writer_.fits(0) || (writer_.free_up_to(peer_ctl_.read.load()) && writer_.fits(0)));
}

void FifoPair::on_copy_offered() {
  CopyOffer& offer = peer_ctl_.offer;
  const std::optional<AddressRange> bytes = offer.wanted();
  if (!bytes || !can_write_ || !is_open_ || !has_given(*bytes) || peer_is_gone() ||
      !offer.claim(*bytes, own_thread(own_process_))) {
    return;
  }
  // The receiver copies whatever is left, and reports what is wrong with it.
  const int error = offer.write(peer_process_, *bytes);
  if (error == 0 || error == -EFAULT) return;
  can_write_ = false;
  own_ctl().writer = 0;
}

// The process may have just made its memory private, so the peer gets only what it was told of.
bool FifoPair::has_given(AddressRange range) const {
  for (const Pending* each = pending_.first(); each != nullptr; each = each->next) {
    if (each->step != Pending::Step::Done && each->source.contains(range)) return true;
  }
  return poller_.events().has_exposed(route_, range);
}

// Gives the error with which the connection ends.
int FifoPair::on_cma_failed(int error, size_t size) {
  if (error != -FI_ECONNRESET) {
    LV_WARN(EP_DATA, "cannot copy %zu bytes from %s: %s; keep buffers mapped until completion",
            size, route_.address.text().c_str(), describe(error));
    error = -FI_EIO;
  }
  owner_.on_broken(error, false);
  return error;
}

}  // namespace lazyverbs::shm
