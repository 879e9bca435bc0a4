#include "rdm/rma.hpp"

#include "rdm/rma_routes.hpp"
#include "rdm/rma_transfer.hpp"

namespace lazyverbs {
namespace {

bool has_wrong_key(const RmaArgs& args) {
  const uint64_t needed = args.is_write() ? region_key::kWritable : region_key::kReadable;
  return args.local.size() != 0 && std::ranges::any_of(args.remote, [&](const fi_rma_iov& segment) {
           return segment.len != 0 && !region_key::has(segment.key, needed);
         });
}

// For one packet's worth in one segment. Whether there was room, or nothing if it needs a request.
std::optional<bool> start_at_once(Sender& sender, Peer& peer, const RmaArgs& args,
                                  Completion comp) {
  Ep& ep = *peer.ep;
  const bool is_write = args.is_write();
  const bool needs_rkeys = ep.needs_rkeys();
  const fi_rma_iov range{args.remote[0].addr, args.local.size(), args.remote[0].key};
  RemoteMemory remote{range.addr, range.key};
  const auto map = [&] {
    return range.len != 0 &&
           ((sender.has_provider_keys && map_by_key(remote, needs_rkeys, is_write)) ||
            sender.rkeys.map_recent(peer, remote, range.len, is_write));
  };
  if (!map()) {
    if (goes_in_one_packet(sender, peer, range, is_write))
      return send_served(sender, peer,
                         {range, IoSlice::all_of(args.local), is_write, args.cq_data()}, comp);
    // That has looked in the whole cache.
    if (!map()) return std::nullopt;
  }
  if (args.cq_data() || must_await_served(peer, needs_rkeys)) return std::nullopt;
  if (is_write) return ep.put(IoSlice::all_of(args.local), nullptr, remote, comp);
  if (args.local.first_size() != range.len) return std::nullopt;
  return ep.get(args.local.run_at(0, range.len), nullptr, remote,
                {comp.context, comp.flags | Completion::kTracked});
}

}  // namespace

bool start_rma(Sender& sender, Peer& peer, const RmaArgs& args) {
  const Completion comp = sender.reporter.completion_for(
      args.context, FI_RMA | (args.flags & (FI_READ | FI_WRITE | FI_COMPLETION)));
  if (sender.has_provider_keys && has_wrong_key(args)) {
    sender.reporter.fail(peer, comp, -FI_EACCES, 0);
    return true;
  }
  if (peer.is_clear() && !peer.has_rma_aside() && !args.remote.empty() &&
      (args.flags & FI_HMEM) == 0 &&
      args.local.size() <= std::min(kMaxPacketPayload, args.remote[0].len)) {
    const std::optional<bool> had_room = start_at_once(sender, peer, args, comp);
    if (had_room && (*had_room || peer.may_push_back())) return *had_room;
  }
  if (!Sender::takes_more(peer, (args.flags & FI_INJECT) != 0)) return false;
  sender.submit(make_rma_transfer(sender, peer, args, comp));
  return true;
}

}  // namespace lazyverbs
