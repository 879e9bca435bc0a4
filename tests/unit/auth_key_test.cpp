// The proof of a key in a greeting, and the hash under it.
#include "cm/auth_key.hpp"

#include <criterion/criterion.h>

#include <vector>

#include "support/check.hpp"
#include "transport/rc/handshake.hpp"

using namespace lazyverbs;
using namespace support;

namespace {

AuthKey key_of(std::string_view text) { return AuthKey(std::as_bytes(std::span(text))); }

Address name_at(uint8_t host, uint16_t port) {
  return Address::from_ipv6({0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 192, 0, 2, host})
      .with_port(port);
}

}  // namespace

// Aumasson and Bernstein's vectors: the key is the bytes 0 to 15, and message n the bytes below n.
Test(auth_key, the_hash_is_siphash_2_4) {
  constexpr uint64_t kPublished[] = {
      0x726fdb47dd0e0e31, 0x74f839c593dc67fd, 0x0d6c8009d9a94f5a, 0x85676696d7fb7e2d,
      0xcf2794e0277187b7, 0x18765564cd99a68d, 0xcbc9466e58fee3ce, 0xab0200f58b01d137,
      0x93f5f5799a932462, 0x9e0082df0ba9e4b0, 0x7a5dbbc594ddb9f3, 0xf4b32f46226bada7,
      0x751e8fbc860ee5fb, 0x14ea5627c0843d90, 0xf723ca908e7af2ee, 0xa129ca6149be45e5};
  const auto hash_of_first = [](size_t size) {
    std::vector<std::byte> message(size);
    for (size_t i = 0; i < size; ++i) message[i] = static_cast<std::byte>(i);
    return keyed_hash({0x0706050403020100, 0x0f0e0d0c0b0a0908}, message);
  };
  for (size_t size = 0; size < std::size(kPublished); ++size) {
    const Note note("bytes", size);
    CHECK_EQ(hash_of_first(size), kPublished[size]);
  }
  CHECK_EQ(hash_of_first(63), 0x958a324ceb064572);
}

Test(auth_key, only_the_same_key_admits) {
  const Address from = name_at(1, 7000);
  const Address to = name_at(2, 7001);
  using namespace std::string_view_literals;
  const std::string_view keys[] = {""sv, "\0"sv, "a"sv, "a\0"sv, "A"sv};
  for (const std::string_view& theirs : keys) {
    const rc::Handshake greeting = key_of(theirs).sign(rc::Handshake{}, from, to);
    CHECK_EQ(greeting.proof == 0, theirs.empty());
    for (const std::string_view& ours : keys) {
      CHECK_EQ(key_of(ours).admits(greeting, from, to), &ours == &theirs);
    }
  }
}

Test(auth_key, a_proof_covers_both_names_and_every_byte) {
  const AuthKey key = key_of("job 17");
  const Address from = name_at(1, 7000);
  const Address to = name_at(2, 7001);
  const rc::Handshake greeting = key.sign(rc::Handshake{.incarnation = 5}, from, to);
  CHECK(key.admits(greeting, from, to));
  CHECK(!key.admits(greeting, to, from));
  CHECK(!key.admits(greeting, name_at(3, 7000), to));
  CHECK(!key.admits(greeting, name_at(1, 7002), to));
  CHECK(!key.admits(greeting, from, name_at(3, 7001)));
  CHECK(!key.admits(greeting, from, name_at(2, 7002)));
  for (size_t i = 0; i < sizeof greeting; ++i) {
    const Note note("byte", i);
    rc::Handshake changed = greeting;
    reinterpret_cast<uint8_t*>(&changed)[i] ^= 1;
    CHECK(!key.admits(changed, from, to));
  }
}
