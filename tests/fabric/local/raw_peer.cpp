#include "fabric/local/raw_peer.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "support/transfer.hpp"

namespace local {

using namespace support;

namespace {

constexpr size_t kRingSize = ConnMsg().ring_size;
constexpr size_t kWord = sizeof(uint64_t);

size_t span_of(size_t size) { return (kWord + size + 63) / 64 * 64; }

char* map_file(const File& file, size_t size) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  CHECK(memory != MAP_FAILED);
  return static_cast<char*>(memory);
}

}  // namespace

size_t segment_size(size_t ring_size) {
  return static_cast<size_t>(getpagesize()) + (2 * ring_size);
}

RawPeer::RawPeer(Node& node, bool is_readable) {
  const Address name = name_holder_.bind();
  index_ = node.insert(name);
  socket_.connect(node.name());
  socket_.send(pack(ConnMsg{.port = name.port()}));
  reply_ = socket_.receive().value_or(ReceivedMsg());
  CHECK_EQ(reply_.msg.kind, MsgKind::Reply);
  CHECK_EQ(reply_.msg.ring_size, kRingSize);
  doorbell_ = map_file(files().at(1), kWord);
  segment_ = map_file(files().at(2), segment_size());
  if (is_readable) own_ctl().own_address = reinterpret_cast<uintptr_t>(segment_);
  socket_.send(pack(ConnMsg{.kind = MsgKind::Confirm}), liveness_and_doorbell());
  CHECK_EQ(socket_.receive().value_or(ReceivedMsg()).msg.kind, MsgKind::Ready);

  // A message each way shows that what follows is refused for its own sake.
  const Message message{.size = kInlineSize, .tag = 77};
  const wire::Header header{.type = wire::Type::EagerOnly, .flags = wire::kTagged, .value = 77};
  const std::string packet = pack(header) + pattern(message.seed, message.size);
  Send(node, index_, message).expect_done();
  CHECK(take(Record::Packet) == packet);
  put(Record::Packet, packet);
  Receive(node, {.size = message.size, .tag = 77, .source = index_}).expect(message);
}

RawPeer::~RawPeer() {
  munmap(segment_, segment_size());
  munmap(doorbell_, kWord);
}

std::atomic<uint64_t>& RawPeer::word_at(size_t ring, size_t position) const {
  char* start = segment_ + segment_size(0) + (ring * kRingSize);
  return *reinterpret_cast<std::atomic<uint64_t>*>(start + position);
}

void RawPeer::put(Record kind, const std::string& body, std::optional<size_t> claimed_size) {
  CHECK_LE(written_ + span_of(body.size()), kRingSize);
  std::atomic<uint64_t>& word = word_at(0, written_);
  body.copy(reinterpret_cast<char*>(&word) + kWord, body.size());
  word = (written_ + 1) | claimed_size.value_or(body.size()) << 32U |
         static_cast<uint64_t>(kind) << 56U;
  written_ += span_of(body.size());
  *reinterpret_cast<std::atomic<uint64_t>*>(doorbell_) |= uint64_t{1} << reply_.msg.doorbell_bit;
}

std::string RawPeer::take(Record kind) {
  const std::atomic<uint64_t>& word = word_at(1, taken_);
  wait_until("a record", [&] { return static_cast<uint32_t>(word) == taken_ + 1; });
  CHECK_EQ(word >> 56U, kind);
  const size_t size = word >> 32U & 0xffffffU;
  taken_ += span_of(size);
  CHECK_LE(taken_, kRingSize - kWord);
  return {reinterpret_cast<const char*>(&word) + kWord, size};
}

void RawPeer::expect_cut_off() const {
  socket_.expect_end();
  CHECK_EQ(nodes_ctl().closed.load(), 1);
}

}  // namespace local
