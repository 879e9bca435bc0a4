// The handshake's parser against docs/wire-protocol.md.
#include "transport/rc/handshake.hpp"

#include <cstdio>
#include <cstdlib>

#include "fuzz/targets.hpp"

void fuzz::give_up(const char* condition) {
  std::fprintf(stderr, "fuzz: not true: %s\n", condition);
  std::abort();
}

int fuzz_handshake(const uint8_t* bytes, size_t size) {
  const auto parsed = lazyverbs::rc::parse_handshake(std::as_bytes(std::span(bytes, size)));
  const bool is_ours = size >= 6 && std::memcmp(bytes, "LZVR", 4) == 0;
  const bool is_current = is_ours && bytes[4] == lazyverbs::kWireVersion;
  REQUIRE(parsed.has_value() == (is_current ? size >= 48 : is_ours));
  if (parsed) REQUIRE(std::memcmp(&*parsed, bytes, is_current ? 48 : 6) == 0);
  return 0;
}
