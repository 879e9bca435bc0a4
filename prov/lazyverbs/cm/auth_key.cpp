#include "cm/auth_key.hpp"

#include <bit>

namespace lazyverbs {
namespace {

struct SipState {
  uint64_t a;
  uint64_t b;
  uint64_t c;
  uint64_t d;

  void mix(int rounds) {
    for (; rounds != 0; --rounds) {
      a += b;
      c += d;
      b = std::rotl(b, 13) ^ a;
      d = std::rotl(d, 16) ^ c;
      a = std::rotl(a, 32) + d;
      c += b;
      b = std::rotl(b, 17) ^ c;
      d = std::rotl(d, 21) ^ a;
      c = std::rotl(c, 32);
    }
  }
  void absorb(uint64_t word) {
    d ^= word;
    mix(2);
    a ^= word;
  }
};

}  // namespace

uint64_t keyed_hash(std::array<uint64_t, 2> key, Bytes message) {
  SipState state{key[0] ^ 0x736f6d6570736575, key[1] ^ 0x646f72616e646f6d,
                 key[0] ^ 0x6c7967656e657261, key[1] ^ 0x7465646279746573};
  const uint64_t size = message.size();
  for (uint64_t word = 0; message.size() >= sizeof word; message = message.subspan(sizeof word)) {
    std::memcpy(&word, message.data(), sizeof word);
    state.absorb(word);
  }
  uint64_t last = 0;
  copy_bytes(&last, message.data(), message.size());
  state.absorb(last | size << 56);
  state.c ^= 0xff;
  state.mix(4);
  return state.a ^ state.b ^ state.c ^ state.d;
}

AuthKey::AuthKey(Bytes bytes) {
  if (!bytes.empty()) words_ = {keyed_hash({0, 0}, bytes), keyed_hash({0, 1}, bytes)};
}

uint64_t AuthKey::proof_of(Bytes msg, const Address& from, const Address& to) const {
  if (!words_) return 0;
  struct {
    uint64_t msg;
    std::array<Address::Ip, 2> hosts;
    std::array<uint32_t, 2> ports;
  } const subject{
      keyed_hash(*words_, msg), {from.as_ipv6(), to.as_ipv6()}, {from.port(), to.port()}};
  return keyed_hash(*words_, bytes_of(subject)) | 1;
}

}  // namespace lazyverbs
