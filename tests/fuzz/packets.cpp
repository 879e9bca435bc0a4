// Reads the input as a program: calls by the application, packets from peers, and a device's whims.
#include "fuzz/input.hpp"
#include "fuzz/rig.hpp"
#include "fuzz/targets.hpp"

namespace fuzz {
namespace {

using Kind = Rig::Kind;
using Work = Rig::Work;

class Program {
 public:
  explicit Program(Input input) : input_(input) {}

  size_t run() {
    while (!input_.empty()) step();
    return rig_.successes();
  }

 private:
  void step() {
    peer_ = input_.one_in(4) ? 1 : 0;
    FakeEp& ep = rig_.ep(peer_);
    switch (input_.below(24)) {
      case 0:
        return feed_bytes();
      case 1:
      case 2:
      case 3:
        return receive();
      case 4:
        return peek();
      case 5:
      case 6:
        return send();
      case 7:
        return move();
      case 8:
        return update();
      case 9:
      case 10:
        for (size_t n = input_.below(8); n != 0; --n) rig_.complete_oldest(peer_, 0);
        return;
      case 11:
        ep.has_room = !input_.one_in(3);
        ep.can_reg = !input_.one_in(3);
        return;
      case 13:
        return input_.one_in(4) ? flood() : feed_packet();
      case 12:
        return input_.one_in(4) ? rig_.lose(peer_) : rig_.cancel(input_.take());
      default:
        return feed_packet();
    }
  }

  // Enough to be throttled.
  void flood() {
    std::vector<std::byte> packet(sizeof(Header) + kMaxPacketPayload);
    const Header header{.type = PacketType::EagerOnly, .flags = Header::kTagged, .value = 2};
    std::memcpy(packet.data(), &header, sizeof header);
    for (int i = 0; i < 10; ++i) rig_.feed(peer_, packet);
  }

  void feed_bytes() {
    std::vector<std::byte> packet(input_.below(80));
    for (std::byte& byte : packet) byte = input_.take<std::byte>();
    rig_.feed(peer_, packet);
  }

  template <class T>
  void append(const T& field) {
    body_.resize(body_.size() + sizeof field);
    std::memcpy(&body_[body_.size() - sizeof field], &field, sizeof field);
  }
  void append_filler(size_t size) {
    body_.resize(body_.size() + std::min(size, kMaxPacketPayload), input_.take<std::byte>());
  }
  RndvFrag frag() { return {0, 0, static_cast<uint32_t>(input_.size())}; }

  AtomicOperation atomic_operation() {
    return {static_cast<AtomicKind>(input_.below(3)), static_cast<uint8_t>(input_.below(20)),
            static_cast<uint8_t>(input_.below(18))};
  }

  uint32_t append_atomic() {
    const AtomicOperation operation = atomic_operation();
    const auto segments = static_cast<uint8_t>(input_.below(6));
    size_t size = 0;
    for (size_t i = 0; i < segments; ++i) {
      const uint64_t key = input_.one_in(4) ? Rig::kReadOnlyKey : Rig::kOpenKey;
      const fi_rma_ioc segment{rig_.region_address(key) + input_.mostly<uint64_t>(input_.take()),
                               input_.mostly(input_.below(5)), input_.mostly(key)};
      append(segment);
      size += segment.count * operation.element_size();
    }
    append_filler(size * (operation.has_operand() + (operation.kind == AtomicKind::Compare)));
    return std::bit_cast<uint32_t>(std::array<uint8_t, 4>{
        static_cast<uint8_t>(operation.kind), operation.op, operation.datatype, segments});
  }

  fi_rma_iov range_of_region() {
    const uint64_t key = input_.one_in(4) ? Rig::kReadOnlyKey : Rig::kOpenKey;
    return {rig_.region_address(key) + input_.mostly<uint64_t>(input_.take()),
            input_.mostly(input_.below(32)), input_.mostly(key)};
  }

  Rkey rkey() {
    return {.region = {0, input_.mostly(UINT64_MAX)},
            .extent = {input_.mostly<uint64_t>(0), input_.one_in(2) ? input_.size() : UINT64_MAX},
            .handle = input_.mostly<uint64_t>(1),
            .access = input_.mostly<uint16_t>(FI_REMOTE_READ | FI_REMOTE_WRITE),
            .counted = input_.one_in(2) ? uint16_t{UINT16_MAX} : uint16_t{0},
            .flags = input_.one_in(2)};
  }

  // Fills in the body, and gives the id that makes sense.
  uint32_t compose(Header& header) {
    const FakeEp& ep = rig_.ep(peer_);
    switch (header.type) {
      case PacketType::Rts:
        append(RtsBody{input_.mostly(input_.size()), input_.one_in(2) ? frag() : RndvFrag()});
        return 0;
      case PacketType::Cts:
        header.value = input_.size();
        append(uint32_t{0});
        return ep.sender_id;
      case PacketType::RndvFrag:
        append(frag());
        return ep.receiver_id;
      case PacketType::Listed:
        append(
            ListedBody{input_.mostly(input_.size()), input_.mostly(ep.listing), input_.one_in(2)});
        return input_.take();
      case PacketType::Held:
      case PacketType::RndvAck:
      case PacketType::Ats:
        return ep.sender_id;
      case PacketType::Atomic:
        return append_atomic();
      case PacketType::RkeyRequest:
        append(RkeyRequestBody{range_of_region(), {}});
        return input_.take();
      case PacketType::Rkey:
        if (!input_.one_in(8)) append(rkey());
        return ep.lookup_id;
      case PacketType::Write:
      case PacketType::Read: {
        const fi_rma_iov range = range_of_region();
        append(range);
        append_filler(header.type == PacketType::Write ? range.len : 0);
        return 0;
      }
      case PacketType::EagerFirst:
        append_filler(input_.size());
        return static_cast<uint32_t>(body_.size() + input_.size());
      case PacketType::EagerCma:
        append(uint64_t{0});
        return static_cast<uint32_t>(input_.size());
      case PacketType::RndvData:
        append_filler(input_.size());
        return ep.receiver_id;
      default:
        append_filler(input_.size());
        return input_.one_in(2);
    }
  }

  // Close enough to the protocol to get deep into it.
  void feed_packet() {
    constexpr size_t kTypes = static_cast<size_t>(PacketType::Read);
    const bool continues = rig_.peer(peer_).assembly != nullptr && !input_.one_in(4);
    Header header{.type = continues ? PacketType::EagerMiddle
                                    : static_cast<PacketType>(1 + input_.below(kTypes)),
                  .flags = static_cast<uint8_t>(input_.below(8)),
                  .value = input_.below(2)};
    body_.clear();
    append(header);
    if ((header.flags & Header::kHasData) != 0) append(uint64_t{0});
    header.id = input_.mostly(compose(header));
    header.value = input_.mostly(header.value);
    std::memcpy(body_.data(), &header, sizeof header);
    if (input_.one_in(32)) body_.resize(input_.below(body_.size()));
    rig_.feed(peer_, body_);
  }

  IoVec in_parts(Work& work) {
    const size_t cut = input_.one_in(3) ? std::min(input_.size(), work.buffer.size()) : 0;
    const iovec parts[] = {{work.buffer.data(), cut},
                           {work.buffer.data() + cut, work.buffer.size() - cut}};
    IoVec list;
    REQUIRE(list.assign(parts));
    return list;
  }

  Pattern pattern(bool is_tagged) {
    const Peer* source = input_.one_in(4) ? &rig_.peer(peer_) : nullptr;
    if (!is_tagged) return {0, 0, source};
    return {input_.below(2), input_.one_in(2) ? ~uint64_t{0} : 0, source};
  }

  void receive() {
    const bool is_tagged = input_.one_in(2);
    const bool is_multi = !is_tagged && input_.one_in(3);
    const uint64_t flags =
        (is_tagged ? FI_TAGGED : FI_MSG) | (is_multi ? FI_MULTI_RECV : 0) | FI_COMPLETION;
    rig_.start(is_multi ? Kind::MultiReceive : Kind::Plain, input_.size(), [&](Work& work) {
      const IoVec buffer = is_multi ? IoVec(work.buffer) : in_parts(work);
      return rig_.worker().receive({buffer, pattern(is_tagged), work.context, flags});
    });
  }

  void peek() {
    constexpr uint64_t kPeeks[] = {FI_PEEK, FI_PEEK | FI_CLAIM, FI_PEEK | FI_DISCARD};
    void* claim = rig_.take_claim();
    const uint64_t flags = claim != nullptr ? FI_CLAIM | (input_.one_in(3) ? FI_DISCARD : 0)
                                            : kPeeks[input_.below(std::size(kPeeks))];
    const auto post = [&](Work& work) {
      return rig_.worker().receive(
          {in_parts(work), pattern(true), work.context, flags | FI_TAGGED | FI_COMPLETION});
    };
    rig_.start(flags == kPeeks[1] ? Kind::Claim : Kind::Plain, input_.size(), post, claim);
  }

  void send() {
    constexpr uint64_t kLevels[] = {0, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE, FI_FENCE};
    const uint64_t flags = kLevels[input_.below(std::size(kLevels))] | FI_COMPLETION;
    rig_.start(Kind::Send, input_.size(), [&](Work& work) {
      return rig_.worker().send(peer_, {in_parts(work), {0, 0, FI_TAGGED}, work.context, flags});
    });
  }

  void move() {
    constexpr uint64_t kWays[] = {FI_READ, FI_WRITE, FI_WRITE | FI_REMOTE_CQ_DATA};
    const uint64_t flags = kWays[input_.below(std::size(kWays))] | FI_COMPLETION;
    using namespace region_key;
    const uint64_t key =
        make(1, kReadable | kWritable | (input_.one_in(2) ? kPlain | kHasRkey : 0));
    rig_.start(Kind::Plain, input_.size(), [&](Work& work) {
      const fi_rma_iov remote[] = {{0, work.buffer.size(), key}};
      const bool precedes_sends = (flags & FI_WRITE) != 0 && input_.one_in(2);
      return rig_.worker().rma(peer_,
                               {in_parts(work), remote, work.context, flags, 0, precedes_sends});
    });
  }

  void update() {
    const bool fetches = input_.one_in(2);
    const AtomicOperation sum{fetches ? AtomicKind::Fetch : AtomicKind::Write, FI_SUM, FI_UINT64};
    const fi_rma_ioc segments[] = {{0, 1, Rig::kOpenKey}};
    rig_.start(Kind::Plain, sizeof(uint64_t), [&](Work& work) {
      const IoVec word(work.buffer);
      return rig_.worker().atomic(peer_, {sum, segments, word, IoVec(), fetches ? word : IoVec(),
                                          work.context, FI_COMPLETION, 0});
    });
  }

  Input input_;
  Rig rig_;
  size_t peer_ = 0;
  std::vector<std::byte> body_;
};

}  // namespace

size_t run_program(const uint8_t* bytes, size_t size) {
  lower_unexpected_limit();
  return Program({bytes, size}).run();
}

}  // namespace fuzz

int fuzz_packets(const uint8_t* bytes, size_t size) {
  fuzz::run_program(bytes, size);
  return 0;
}
