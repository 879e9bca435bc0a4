// The types and the operation that libfabric 2 added, which an older one cannot ask for.
#include "rdm/arithmetic.hpp"

#include <criterion/criterion.h>
#include <rdma/fi_atomic.h>

#include <array>
#include <bit>
#include <complex>
#include <cstring>

#include "rdm/small_float.hpp"
#include "support/check.hpp"

using namespace lazyverbs;
using namespace support;

namespace {

constexpr uint8_t kDiff = 19;
constexpr uint8_t kFloat16 = 16;
constexpr uint8_t kBrainFloat16 = 17;
constexpr uint8_t kFloat8E4M3 = 18;
constexpr uint8_t kFloat8E5M2 = 19;

struct Format {
  unsigned fraction_bits;
  int bias;
  unsigned largest_code;
  double largest;
  bool has_infinity;

  // By the textbook, as if the exponent had no end.
  double value_of(unsigned code) const {
    const auto exponent = static_cast<int>(code >> fraction_bits);
    const double fraction = code % (1U << fraction_bits) / double(1U << fraction_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias)
                         : std::ldexp(1 + fraction, exponent - bias);
  }
};

template <class T, class Bits>
void check_every_code(const Format& format) {
  constexpr unsigned kSign = 1U << (8 * sizeof(T) - 1);
  const auto decode = [](unsigned code) { return double(std::bit_cast<T>(Bits(code))); };
  const auto encode = [](double value) -> unsigned { return std::bit_cast<Bits>(T(value)); };
  CHECK(format.value_of(format.largest_code) == format.largest);
  for (unsigned code = 0; code <= format.largest_code; ++code) {
    const Note note("code", code);
    const double value = format.value_of(code);
    CHECK(decode(code) == value && decode(code | kSign) == -value);
    CHECK_EQ(encode(value), code);
    CHECK_EQ(encode(-value), code | kSign);
    // Past the largest, the next code is the one for overflow.
    const double tie = (value + format.value_of(code + 1)) / 2;
    CHECK_EQ(encode(std::nextafter(tie, 0.0)), code);
    CHECK_EQ(encode(tie), code + code % 2);
    CHECK_EQ(encode(std::nextafter(tie, HUGE_VAL)), code + 1);
  }
  const unsigned overflow = format.largest_code + 1;
  for (const double huge : {2 * format.largest, 4 * format.largest, 1e300, HUGE_VAL}) {
    CHECK_EQ(encode(huge), overflow);
    CHECK_EQ(encode(-huge), overflow | kSign);
  }
  for (unsigned code = overflow; code < kSign; ++code) {
    const bool is_infinity = format.has_infinity && code == overflow;
    CHECK(is_infinity ? decode(code) == HUGE_VAL : std::isnan(decode(code)));
    CHECK(is_infinity || std::isnan(decode(encode(decode(code)))));
  }
  CHECK_EQ(encode(-1e-300), kSign);
}

// Works on two elements, aligned and not, since those take different paths.
template <class T>
void expect(uint8_t datatype, uint8_t op, T old, T operand, T next, T compare = T()) {
  const Note type_note("datatype", datatype);
  const Note op_note("op", op);
  const bool compares = op >= FI_CSWAP && op <= FI_MSWAP;
  const AtomicOperation operation{compares ? AtomicKind::Compare : AtomicKind::Fetch, op, datatype};
  CHECK_EQ(operation.element_size(), sizeof(T));
  using Pair = std::array<std::byte, 2 * sizeof(T)>;
  const auto twice = [](T value) { return std::bit_cast<Pair>(std::array{value, value}); };
  for (const size_t offset : {size_t{0}, size_t{1}}) {
    alignas(16) std::array<std::byte, sizeof(Pair) + 2> memory{};
    auto right = memory;
    std::memcpy(&memory[offset], twice(old).data(), sizeof(Pair));
    std::memcpy(&right[offset], twice(next).data(), sizeof(Pair));
    Pair result{};
    operation.apply({&memory[offset], twice(operand).data(), twice(compare).data(), result.data()},
                    2);
    CHECK(memory == right);
    CHECK(result == twice(old));
  }
}

// `gapless` is the power of two from which the format counts in twos.
template <class T>
void check_operations(uint8_t datatype, double gapless) {
  const auto is = [datatype](uint8_t op, double old, double operand, double next,
                             double compare = 0) {
    expect(datatype, op, T(old), T(operand), T(next), T(compare));
  };
  is(FI_SUM, 1.5, -4, -2.5);
  is(FI_SUM, gapless, 1, gapless);
  is(FI_SUM, gapless + 2, 1, gapless + 4);
  is(FI_PROD, 1.5, -4, -6);
  is(kDiff, 1.5, 4, -2.5);
  // Compared as bits, negative numbers would come out the wrong way round.
  is(FI_MIN, -1, -2, -2);
  is(FI_MAX, -1, -2, -1);
  is(FI_LOR, -0.0, 0, 0);
  is(FI_LAND, 3, -2, 1);
  is(FI_LXOR, 3, -2, 0);
  is(FI_ATOMIC_READ, 3, 5, 3);
  is(FI_ATOMIC_WRITE, 3, 5, 5);
  is(FI_CSWAP, -0.0, 5, 5, 0);
  is(FI_CSWAP, NAN, 5, NAN, NAN);
  is(FI_CSWAP_NE, 3, 5, 3, 3);
  is(FI_CSWAP_LE, -1, 5, 5, -1);
  is(FI_CSWAP_LT, -1, 5, 5, -2);
  is(FI_CSWAP_GE, -1, 5, -1, -2);
  is(FI_CSWAP_GT, -1, 5, -1, -1);
  CHECK_EQ((AtomicOperation{AtomicKind::Write, FI_BOR, datatype}.element_size()), 0);
  CHECK_EQ((AtomicOperation{AtomicKind::Compare, FI_MSWAP, datatype}.element_size()), 0);
}

}  // namespace

Test(small_float, converts_every_code_and_rounds_ties_to_even) {
  check_every_code<Float16, uint16_t>({10, 15, 0x7bff, 65504, true});
  check_every_code<BrainFloat16, uint16_t>({7, 127, 0x7f7f, 0x1.fep127, true});
  check_every_code<Float8E4M3, uint8_t>({3, 7, 0x7e, 448, false});
  check_every_code<Float8E5M2, uint8_t>({2, 15, 0x7b, 57344, true});
}

Test(arithmetic, treats_small_floats_as_numbers) {
  check_operations<Float16>(kFloat16, 2048);
  check_operations<BrainFloat16>(kBrainFloat16, 256);
  check_operations<Float8E4M3>(kFloat8E4M3, 16);
  check_operations<Float8E5M2>(kFloat8E5M2, 8);
}

Test(arithmetic, subtracts_the_operand_from_the_target) {
  expect<int8_t>(FI_INT8, kDiff, INT8_MIN, 1, INT8_MAX);
  expect<uint16_t>(FI_UINT16, kDiff, 1, 2, UINT16_MAX);
  expect<int32_t>(FI_INT32, kDiff, 3, -4, 7);
  expect<int64_t>(FI_INT64, kDiff, INT64_MAX, -1, INT64_MIN);
  expect<float>(FI_FLOAT, kDiff, 1.5, 4, -2.5);
  expect<double>(FI_DOUBLE, kDiff, 1.5, 4, -2.5);
  expect<std::complex<float>>(FI_FLOAT_COMPLEX, kDiff, {1, 5}, {3, 1}, {-2, 4});
  expect<std::complex<double>>(FI_DOUBLE_COMPLEX, kDiff, {1, 5}, {3, 1}, {-2, 4});
}

Test(arithmetic, has_no_size_for_unknown_numbers) {
  const auto size_of = [](AtomicKind kind, int op, int datatype) {
    return AtomicOperation{kind, uint8_t(op), uint8_t(datatype)}.element_size();
  };
  CHECK_EQ(size_of(AtomicKind::Write, kDiff, FI_INT32), 4);
  CHECK_EQ(size_of(AtomicKind::Compare, kDiff, FI_INT32), 0);
  CHECK_EQ(size_of(AtomicKind{3}, FI_SUM, FI_INT32), 0);
  for (int unknown = 20; unknown < 256; ++unknown) {
    CHECK_EQ(size_of(AtomicKind::Fetch, unknown, FI_INT32), 0);
    CHECK_EQ(size_of(AtomicKind::Fetch, FI_SUM, unknown), 0);
  }
}
