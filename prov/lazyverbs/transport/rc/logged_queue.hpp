#pragma once

#include "transport/rc/qp.hpp"
#include "transport/rc/replay_log.hpp"

namespace lazyverbs::rc {

// The short path of a resumable session. A packet is built in the log, and posted from there.
struct LoggedQueue : ShortQueue {
  static constexpr TransportId kTransport = Qp::kTransport;

  static constexpr size_t kMaxShort = Qp::kMaxShort;
  static constexpr size_t kMaxSmall = Qp::kMaxSmall;
  static constexpr bool kCompletesAtOnce = false;
  static constexpr bool kNeedsRkeys = true;
  static constexpr bool kBatches = false;

  [[gnu::always_inline]] bool has_short_room(size_t size, bool tracked) const {
    return log.has_room(size) && qp->has_short_room(size, tracked);
  }
  template <class Pack>
  [[nodiscard, gnu::always_inline]] int send_short(size_t size, Completion comp, Pack pack) {
    Qp& pair = *qp;
    SharedQueues::Staging& staging = pair.staging();
    pair.sends().take_slot(staging.logged, IBV_SEND_INLINE, comp);
    std::byte* packet =
        log.add_posted(ReplayLog::Kind::Packet, size, comp, pair.sends().posted()).body();
    staging.logged_part.addr = reinterpret_cast<uintptr_t>(packet);
    staging.logged_part.length = static_cast<uint32_t>(size);
    pack(packet);
    return posted(staging.post_send(pair.handle().get(), &staging.logged, &staging.refused), false);
  }

  bool has_put_room(size_t size) const {
    return has_peers_own_rail && has_short_room(sizeof(ReplayLog::Access) + size, true);
  }
  // Writes are signalled, so that one which has long landed is never taken for lost.
  [[nodiscard, gnu::noinline]] int put_short(Bytes from, RemoteMemory to, Completion comp) {
    SharedQueues::Staging& staging = qp->staging();
    qp->sends().take_slot(staging.write, IBV_SEND_INLINE | IBV_SEND_SIGNALED, comp);
    ReplayLog::Record& record = log.add_posted(
        ReplayLog::Kind::Put, sizeof(ReplayLog::Access) + from.size(), comp, qp->sends().posted());
    record.access() = {to, nullptr, from.size(), nullptr};
    copy_bytes(&record.access() + 1, from.data(), from.size());
    staging.written_part.addr = reinterpret_cast<uintptr_t>(from.data());
    staging.written_part.length = static_cast<uint32_t>(from.size());
    staging.write.wr.rdma = {to.address, static_cast<uint32_t>(to.key)};
    return posted(staging.post_write(qp->handle().get(), &staging.write, &staging.refused), true);
  }

  [[gnu::always_inline]] int posted(int error, bool is_write) {
    if (error == 0) [[likely]]
      return 0;
    log.take_back();
    return qp->sends().posted_as(is_write ? qp->staging().write : qp->staging().logged, error);
  }

  Qp* qp = nullptr;
  ReplayLog log;
  // The connection ends on the port whose rkeys the protocol knows.
  bool has_peers_own_rail = false;
};

}  // namespace lazyverbs::rc
