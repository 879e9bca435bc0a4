#include "fuzz/rig.hpp"

#include "fuzz/targets.hpp"
#include "util/settings.hpp"

namespace fuzz {
namespace {

Reporter& bound(Reporter& reporter, CompletionQueue& queue) {
  REQUIRE(reporter.bind(queue, FI_TRANSMIT | FI_RECV) == 0);
  return reporter;
}

}  // namespace

bool FakeEp::send(Bytes header, IoSlice payload, Completion completion) {
  REQUIRE(header.size() <= kMaxPacketHeader && payload.size <= kMaxPacketPayload);
  if (!has_room || status() != Status::Ready) return false;
  std::array<std::byte, kMaxPacket> bytes;
  copy_bytes(bytes.data(), header.data(), header.size());
  payload.copy_to(bytes.data() + header.size());
  std::optional<Packet> packet = Packet::parse({bytes.data(), header.size() + payload.size});
  if (!packet) give_up("what the engine sends can be parsed");
  RtsBody rts;
  if (packet->header.type == PacketType::Rts) {
    sender_id = packet->header.id;
    REQUIRE(packet->take(rts));
  }
  if (packet->header.type == PacketType::Listed) sender_id = packet->header.id;
  if (packet->header.type == PacketType::RkeyRequest) lookup_id = packet->header.id;
  if (packet->header.type == PacketType::FlowControl) listing = packet->header.id;
  if (packet->header.type == PacketType::RndvFrag) REQUIRE(packet->take(rts.first));
  if (packet->header.type == PacketType::Cts) REQUIRE(packet->take(receiver_id));
  REQUIRE(rts.first.size == 0 || rig_.is_being_sent(rts.first));
  posted.push_back({completion});
  return true;
}

bool FakeEp::needs_rkeys() const { return rig_.is_remote(*this); }

Result<MemHandle> FakeEp::reg(Bytes range, RegFor /*purpose*/, MrDesc /*desc*/) {
  REQUIRE(range.size() <= max_transfer());
  if (!can_reg) return Failure{-FI_ENOMEM};
  return MemHandle();
}

bool FakeEp::get(MutableBytes into, const MemHandle* memh, RemoteMemory /*from*/,
                 Completion completion) {
  REQUIRE(completion.tracked() && (memh != nullptr || into.size() <= kMaxPacketPayload));
  if (!has_room || status() != Status::Ready) return false;
  posted.push_back({completion, into});
  return true;
}

bool FakeEp::put(IoSlice from, const MemHandle* memh, RemoteMemory /*to*/, Completion completion) {
  REQUIRE(memh != nullptr || from.size <= kMaxPacketPayload);
  if (!has_room || status() != Status::Ready) return false;
  std::array<std::byte, kMaxPacketPayload> copy;
  if (memh == nullptr) from.copy_to(copy.data());
  posted.push_back({completion,
                    {},
                    memh != nullptr ? from.list->run_at(from.offset, from.size) : MutableBytes()});
  return true;
}

void lower_unexpected_limit() {
  [[maybe_unused]] static const bool kIsLowered = [] {
    setenv("FI_LAZYVERBS_UNEXPECTED_LIMIT", std::to_string(kUnexpectedLimit).c_str(), 1);

    define_settings();
    return true;
  }();
  REQUIRE(settings().unexpected_limit == kUnexpectedLimit);
}

Rig::Rig()
    : open_region_(kRegionSize),
      read_only_region_(kRegionSize),
      worker_({{{async_thread_},
                protection_,
                buffers_,
                connector_,
                liveness_,
                bound(reporter_, queue_)},
               listeners_,
               addresses_,
               mem_monitor_,
               mr_cache_,
               mr_map_,
               pins_,
               revocations_,
               traffic_}) {
  const auto expose = [this](Bytes bytes, uint64_t access, uint64_t key) {
    const AddressRange range = AddressRange::of(bytes);
    REQUIRE(mr_map_.insert({{range}, range.size(), access, range.begin, key, key}));
  };
  expose(open_region_, FI_REMOTE_READ | FI_REMOTE_WRITE, kOpenKey);
  expose(read_only_region_, FI_REMOTE_READ, kReadOnlyKey);
  for (size_t index = 0; index < kPeers; ++index) {
    addresses_.insert(Address::wildcard(AF_INET).with_port(static_cast<uint16_t>(index + 1)));
    peer(index).ep = std::make_unique<FakeEp>(*this);
  }
}

Rig::~Rig() {
  for (size_t index = 0; index < kPeers; ++index) lose(index);
  for (size_t left = pending_.size(); left != 0; --left) cancel(0);
  REQUIRE(pending_.empty());
  REQUIRE(read_only_region_ == std::vector<std::byte>(kRegionSize));
}

uint64_t Rig::region_address(uint64_t key) const {
  return reinterpret_cast<uintptr_t>((key == kOpenKey ? open_region_ : read_only_region_).data());
}

bool Rig::feed(size_t index, Bytes packet) {
  // A block of its own, so that reading past the end is seen.
  const std::vector<std::byte> exact(packet.begin(), packet.end());
  worker_.on_packet(peer(index), exact);
  const bool survives = peer(index).is_ready();
  if (!survives) lose(index);
  settle();
  return survives;
}

void Rig::complete_oldest(size_t index, int error) {
  if (ep(index).posted.empty()) return;
  const FakeEp::Posted oldest = ep(index).posted.front();
  ep(index).posted.pop_front();
  if (!oldest.into.empty()) std::memset(oldest.into.data(), 1, oldest.into.size());
  const std::vector<std::byte> touched(oldest.from.begin(), oldest.from.end());
  if (oldest.completion.tracked() || (error != 0 && oldest.completion.flags != 0)) {
    worker_.on_completion(peer(index), oldest.completion, error, 0);
  }
  if (error == 0) settle();
}

void Rig::lose(size_t index) {
  ep(index).abort(-FI_ECONNRESET);
  while (!ep(index).posted.empty()) complete_oldest(index, -FI_ECONNRESET);
  peer(index).ep.reset();
  worker_.on_lost(peer(index), -FI_ECONNRESET);
  peer(index).ep = std::make_unique<FakeEp>(*this);
  settle();
}

void Rig::cancel(size_t nth) {
  if (pending_.empty()) return;
  worker_.cancel(std::next(pending_.begin(), static_cast<ptrdiff_t>(nth % pending_.size()))->first);
  settle();
}

void* Rig::take_claim() {
  if (claims_.empty()) return nullptr;
  void* context = claims_.back();
  claims_.pop_back();
  return context;
}

bool Rig::is_being_sent(const RndvFrag& frag) const {
  for (const auto& [context, work] : pending_) {
    const uint64_t offset = frag.address - reinterpret_cast<uintptr_t>(work.buffer.data());
    if (work.kind == Kind::Send && offset < work.buffer.size()) {
      return frag.size <= work.buffer.size() - offset;
    }
  }
  return false;
}

void Rig::settle() {
  worker_.drain();
  // Only a peer's own packet may cost it its connection.
  for (size_t index = 0; index < kPeers; ++index) REQUIRE(peer(index).is_ready());
  while (!queue_.empty()) {
    CqEntry entry{};
    if (const std::optional<CqError> failure = queue_.take_error()) {
      note_completion(failure->entry, failure->error);
    } else {
      REQUIRE(queue_.read(&entry, 1) == 1);
      note_completion(entry, 0);
    }
  }
}

void Rig::note_completion(const CqEntry& entry, int error) {
  if (entry.op_context == nullptr) {
    return REQUIRE((entry.flags & (FI_REMOTE_WRITE | FI_REMOTE_READ)) != 0);
  }
  const auto found = pending_.find(entry.op_context);
  REQUIRE(found != pending_.end());
  const Work& work = found->second;
  if (error == 0) ++successes_;
  if (entry.buf != nullptr) {
    const auto offset =
        static_cast<size_t>(static_cast<std::byte*>(entry.buf) - work.buffer.data());
    REQUIRE(offset <= work.buffer.size() && entry.len <= work.buffer.size() - offset);
  }
  if (work.kind == Kind::Claim && error == 0) claims_.push_back(work.context);
  if (work.kind != Kind::MultiReceive || (entry.flags & FI_MULTI_RECV) != 0) pending_.erase(found);
}

}  // namespace fuzz
