// Each takes any bytes, and aborts if the provider breaks a promise over them. scripts/fuzz
// transports one as libFuzzer's entry point.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {
int fuzz_handshake(const uint8_t* bytes, size_t size);
int fuzz_tcp(const uint8_t* bytes, size_t size);
int fuzz_packets(const uint8_t* bytes, size_t size);
}

#define REQUIRE(condition) ((condition) ? void() : ::fuzz::give_up(#condition))

namespace fuzz {

[[noreturn]] void give_up(const char* condition);

}  // namespace fuzz
