#include "fabric/onesided/support/reference.hpp"

#include <complex>
#include <limits>

#include "support/check.hpp"

namespace onesided {
namespace {

using support::fail;

template <typename T>
constexpr Number kNumberOf = std::is_integral_v<T>         ? Number::Integer
                             : std::is_floating_point_v<T> ? Number::Real
                                                           : Number::Complex;

template <typename T>
std::string samples() {
  if constexpr (kNumberOf<T> == Number::Integer) {
    // The one with only its top bit set tells signed from unsigned, and a whole word from its half.
    const uint64_t top = uint64_t{1} << ((8 * sizeof(T)) - 1);
    const T values[] = {0, 1, static_cast<T>(UINT64_MAX), static_cast<T>(top),
                        static_cast<T>(0x5a3c96e187d24b76)};
    return bytes_of(values);
  } else if constexpr (kNumberOf<T> == Number::Real) {
    // The zeros are equal but differ in their bits. The next one is lost in a narrower type.
    const T values[] = {0, -T{0}, 1 + std::numeric_limits<T>::epsilon(), 1, T{-2.25}};
    return bytes_of(values);
  } else {
    // Their products are exact, so that no rounding depends on the order of the terms.
    const T values[] = {{0, 0}, {0, 2}, {1.5, 0}, {1.5, 2}, {-3, 0.25}};
    return bytes_of(values);
  }
}

// In the widest unsigned type, where overflow wraps.
uint64_t integer_result(fi_op op, uint64_t target, uint64_t operand, uint64_t mask) {
  if (op == FI_SUM) return target + operand;
  if (op == FI_PROD) return target * operand;
  if (op == FI_BOR) return target | operand;
  if (op == FI_BAND) return target & operand;
  if (op == FI_BXOR) return target ^ operand;
  CHECK_EQ(op, FI_MSWAP);
  return target ^ ((target ^ operand) & mask);
}

template <typename T>
T result(fi_op op, T target, T operand, T compare) {
  const int true_count = (target != T{} ? 1 : 0) + (operand != T{} ? 1 : 0);
  const auto truth = [](bool is_true) { return is_true ? T{1} : T{}; };
  const auto swap_if = [&](bool does_swap) { return does_swap ? operand : target; };
  if (op == FI_LOR) return truth(true_count >= 1);
  if (op == FI_LXOR) return truth(true_count == 1);
  if (op == FI_LAND) return truth(true_count == 2);
  if (op == FI_ATOMIC_READ) return target;
  if (op == FI_ATOMIC_WRITE) return operand;
  if (op == FI_CSWAP) return swap_if(compare == target);
  if (op == FI_CSWAP_NE) return swap_if(compare != target);
  if constexpr (kNumberOf<T> != Number::Complex) {
    if (op == FI_MIN) return swap_if(operand < target);
    if (op == FI_MAX) return swap_if(operand > target);
    if (op == FI_CSWAP_LE) return swap_if(compare <= target);
    if (op == FI_CSWAP_LT) return swap_if(compare < target);
    if (op == FI_CSWAP_GE) return swap_if(compare >= target);
    if (op == FI_CSWAP_GT) return swap_if(compare > target);
  }
  if constexpr (kNumberOf<T> == Number::Integer) {
    const auto wide = [](T value) { return static_cast<uint64_t>(value); };
    return static_cast<T>(integer_result(op, wide(target), wide(operand), wide(compare)));
  } else {
    CHECK(op == FI_SUM || op == FI_PROD);
    return op == FI_SUM ? target + operand : target * operand;
  }
}

template <typename T>
std::string apply(fi_op op, const std::string& target, const std::string& operands,
                  const std::string& compares) {
  std::string after;
  for (size_t i = 0; i < target.size() / sizeof(T); ++i) {
    const auto element = [i](const std::string& all) {
      return all.empty() ? T{} : value_at<T>(all, i);
    };
    after += bytes_of(result(op, element(target), element(operands), element(compares)));
  }
  return after;
}

template <typename T>
void expect_equal(const std::string& actual, const std::string& expected) {
  CHECK_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size() / sizeof(T); ++i) {
    if (value_at<T>(actual, i) != value_at<T>(expected, i)) {
      fail("element " + std::to_string(i) + " is wrong");
    }
  }
}

template <typename T>
constexpr Datatype describe(fi_datatype id) {
  return {id, kNumberOf<T>, sizeof(T), samples<T>, apply<T>, expect_equal<T>};
}

constexpr Datatype kDatatypes[] = {
    describe<int8_t>(FI_INT8),
    describe<uint8_t>(FI_UINT8),
    describe<int16_t>(FI_INT16),
    describe<uint16_t>(FI_UINT16),
    describe<int32_t>(FI_INT32),
    describe<uint32_t>(FI_UINT32),
    describe<int64_t>(FI_INT64),
    describe<uint64_t>(FI_UINT64),
    describe<float>(FI_FLOAT),
    describe<double>(FI_DOUBLE),
    describe<long double>(FI_LONG_DOUBLE),
    describe<std::complex<float>>(FI_FLOAT_COMPLEX),
    describe<std::complex<double>>(FI_DOUBLE_COMPLEX),
    describe<std::complex<long double>>(FI_LONG_DOUBLE_COMPLEX),
};

}  // namespace

std::span<const Datatype> datatypes() { return kDatatypes; }

const Datatype& datatype(fi_datatype id) {
  for (const Datatype& type : kDatatypes) {
    if (type.id == id) return type;
  }
  fail("no reference for this datatype");
}

bool is_defined(Family family, fi_op op, const Datatype& type) {
  const bool is_ordering = op >= FI_CSWAP_LE && op <= FI_CSWAP_GT;
  const bool compares = op == FI_CSWAP || op == FI_CSWAP_NE || op == FI_MSWAP || is_ordering;
  if (compares != (family == Family::Compare)) return false;
  if (op == FI_ATOMIC_READ) return family == Family::Fetch;
  if (op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP) {
    return type.number == Number::Integer;
  }
  if (op == FI_MIN || op == FI_MAX || is_ordering) return type.number != Number::Complex;
  return true;
}

}  // namespace onesided
