#include "rdm/rkey_server.hpp"

namespace lazyverbs {
namespace {

// Clears a peer's word, and ends when the peer's adapter has confirmed that.
class Revocation final : public Request {
 public:
  Revocation(Sender& sender, Peer& peer, RemoteMemory word, Revocations::Server& server)
      : Request(sender, peer), word_(word), unconfirmed_(server) {}

  // Not rationed with bulk data, which may wait for the control packets behind this.
  Step progress(Ep& ep) override {
    const uint64_t zero = 0;
    const IoVec bytes(bytes_of(zero));
    const Completion comp{this, Completion::kTracked | Completion::kPrivate};
    return ep.put(IoSlice::all_of(bytes), nullptr, word_, comp) ? Step::Waiting : Step::Blocked;
  }
  Step on_completion() override { return Step::Finished; }
  void fail(int /*error*/, int /*device_status*/) noexcept override {}

 private:
  const RemoteMemory word_;
  Revocations::Unconfirmed unconfirmed_;
};

}  // namespace

bool RkeyServer::on_request(Peer& peer, Packet& packet) {
  RkeyRequestBody request{};
  if (!packet.take(request) || request.range.len == 0 || !Sender::may_reply(peer)) return false;
  const auto target =
      mr_map_.translate(request.range.key, request.range.addr, request.range.len,
                        packet.header.value != 0 ? FI_REMOTE_WRITE : FI_REMOTE_READ);
  PackedHeader answer({.type = PacketType::Rkey, .id = packet.header.id});
  if (target) answer.append(look_up(peer, *target->region, request));
  sender_.send_control(peer, answer);
  return true;
}

Rkey RkeyServer::look_up(Peer& peer, const Region& region, const RkeyRequestBody& request) {
  const Reporter& reporter = sender_.reporter.bindings();
  const bool counts_writes = region.write_counter != nullptr || reporter.counts(FI_REMOTE_WRITE);
  const AddressRange whole{region.start, region.start + region.size};
  Rkey rkey{
      .region = whole,
      .extent = whole,
      .handle = region.handle,
      .access = static_cast<uint16_t>(region.access),
      .counted = static_cast<uint16_t>((counts_writes ? FI_REMOTE_WRITE : 0) |
                                       (reporter.counts(FI_REMOTE_READ) ? FI_REMOTE_READ : 0))};
  const uint64_t address = request.range.addr;
  if (!peer.ep->needs_rkeys()) {
    if (region.is_device_memory()) return rkey;
    const AddressRange memory = region.run_at(address, request.range.len);
    rkey.extent = {address, address + memory.size()};
    rkey.address = memory.begin;
    rkey.key = region.handle;
    rkey.flags = Rkey::kMapped;
  } else if (request.word.address != 0) {
    Client& client = clients_[&peer];
    client.word = request.word;
    if (!by_handle_.contains({region.handle, &peer})) {
      client.handles.push_back(region.handle);
      by_handle_.emplace(region.handle, &peer);
    }
    revocations_.note_lookup();
    pins_.look_up(region, address, rkey);
  }
  return rkey;
}

void RkeyServer::revoke(std::optional<uint64_t> handle) noexcept {
  for (;;) {
    const auto found = by_handle_.lower_bound({handle.value_or(0), nullptr});
    if (found == by_handle_.end() || (handle && found->first != *handle)) return;
    Peer& peer = *found->second;
    const RemoteMemory word = clients_.find(&peer)->second.word;
    forget(peer);
    if (peer.ep->is_idle()) continue;
    try {
      auto revocation = std::make_unique<Revocation>(sender_, peer, word, revocations_);
      sender_.arbiter.schedule(*revocation, Pending::Control);
      sender_.adopt(std::move(revocation));
    } catch (const std::bad_alloc&) {
      sender_.reporter.abort_for_memory(peer);
    }
  }
}

void RkeyServer::forget(Peer& peer) noexcept {
  const auto found = clients_.find(&peer);
  if (found == clients_.end()) return;
  for (const uint64_t handle : found->second.handles) by_handle_.erase({handle, &peer});
  clients_.erase(found);
}

void RkeyServer::forget_idle() noexcept {
  for (auto next = clients_.begin(); next != clients_.end();) {
    Peer& peer = *(next++)->first;
    if (peer.ep->is_idle()) forget(peer);
  }
}

}  // namespace lazyverbs
