#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

namespace lazyverbs {

// A floating-point format narrower than float. Arithmetic goes through double, which holds every
// sum and product exactly enough to round once.
template <class Bits, int FractionBits, bool HasInfinity>
class SmallFloat {
 public:
  SmallFloat() = default;

  // Rounds to nearest, and ties to even.
  explicit SmallFloat(double value) {
    const double magnitude = std::fabs(value);
    unsigned code = std::isnan(value) ? kNan : kOverflow;
    if (magnitude < std::ldexp(1.0, kBias + 2)) {
      const int exponent = magnitude == 0 ? 1 - kBias : std::max(std::ilogb(magnitude), 1 - kBias);
      const auto digits =
          static_cast<unsigned>(std::nearbyint(std::ldexp(magnitude, FractionBits - exponent)));
      // The leading digit carries into the exponent.
      code = std::min((static_cast<unsigned>(exponent + kBias - 1) << FractionBits) + digits, code);
    }
    bits_ = static_cast<Bits>(code | (std::signbit(value) ? kSign : 0));
  }

  explicit operator double() const {
    const unsigned code = bits_ & ~kSign;
    const auto exponent = static_cast<int>(code >> FractionBits);
    const unsigned digits = (code & (kOne - 1)) | (exponent != 0 ? kOne : 0);
    double magnitude = std::ldexp(digits, std::max(exponent, 1) - kBias - FractionBits);
    if (code >= kOverflow) {
      magnitude = code == kOverflow && HasInfinity ? std::numeric_limits<double>::infinity()
                                                   : std::numeric_limits<double>::quiet_NaN();
    }
    return (bits_ & kSign) != 0 ? -magnitude : magnitude;
  }

 private:
  static constexpr unsigned kSign = 1U << (8 * sizeof(Bits) - 1);
  static constexpr unsigned kOne = 1U << FractionBits;
  static constexpr int kBias = static_cast<int>(kSign >> FractionBits) / 2 - 1;
  static constexpr unsigned kNan = kSign - 1;
  static constexpr unsigned kOverflow = HasInfinity ? kSign - kOne : kNan;

  Bits bits_;
};

using Float16 = SmallFloat<uint16_t, 10, true>;
using BrainFloat16 = SmallFloat<uint16_t, 7, true>;
using Float8E4M3 = SmallFloat<uint8_t, 3, false>;
using Float8E5M2 = SmallFloat<uint8_t, 2, true>;

}  // namespace lazyverbs
