#include "rdm/arithmetic.hpp"

#include <rdma/fi_atomic.h>

#include <array>
#include <bit>
#include <complex>
#include <cstring>
#include <mutex>
#include <type_traits>

#include "rdm/small_float.hpp"

namespace lazyverbs {
namespace {

// FI_DIFF, which came with libfabric 2.
constexpr unsigned kDifference = 19;

constexpr uint32_t set_of(std::initializer_list<unsigned> ops) {
  uint32_t set = 0;
  for (const unsigned op : ops) set |= 1U << op;
  return set;
}

constexpr uint32_t kComparing =
    set_of({FI_CSWAP, FI_CSWAP_NE, FI_CSWAP_LE, FI_CSWAP_LT, FI_CSWAP_GE, FI_CSWAP_GT, FI_MSWAP});
constexpr uint32_t kComplexOps = set_of({FI_SUM, FI_PROD, kDifference, FI_LOR, FI_LAND, FI_LXOR,
                                         FI_ATOMIC_READ, FI_ATOMIC_WRITE, FI_CSWAP, FI_CSWAP_NE});
constexpr uint32_t kRealOps =
    kComplexOps | set_of({FI_MIN, FI_MAX, FI_CSWAP_LE, FI_CSWAP_LT, FI_CSWAP_GE, FI_CSWAP_GT});
constexpr uint32_t kIntegerOps = kRealOps | set_of({FI_BOR, FI_BAND, FI_BXOR, FI_MSWAP});

// What T is compared in, and what it is added in without overflowing.
template <class T>
using Value = std::conditional_t<std::is_class_v<T> && sizeof(T) <= 2, double, T>;
template <class T>
using Accumulator = std::conditional_t<std::is_integral_v<T>, uint64_t, Value<T>>;

template <class V>
bool takes_operand(unsigned op, V old, V operand, V compare) {
  if (op == FI_ATOMIC_WRITE) return true;
  if (op == FI_CSWAP) return compare == old;
  if (op == FI_CSWAP_NE) return compare != old;
  if constexpr (std::is_arithmetic_v<V>) {
    if (op == FI_MIN) return operand < old;
    if (op == FI_MAX) return operand > old;
    if (op == FI_CSWAP_LE) return compare <= old;
    if (op == FI_CSWAP_LT) return compare < old;
    if (op == FI_CSWAP_GE) return compare >= old;
    if (op == FI_CSWAP_GT) return compare > old;
  }
  return false;
}

template <class T>
T combine(unsigned op, T old, T operand, T compare) {
  using A = Accumulator<T>;
  const auto a = static_cast<A>(old);      // NOLINT(bugprone-signed-char-misuse): they are numbers.
  const auto b = static_cast<A>(operand);  // NOLINT(bugprone-signed-char-misuse)
  const auto truth = [](bool value) { return static_cast<T>(A(value ? 1 : 0)); };
  if (op == FI_SUM) return static_cast<T>(a + b);
  if (op == FI_PROD) return static_cast<T>(a * b);
  if (op == kDifference) return static_cast<T>(a - b);
  if (op == FI_LOR) return truth(a != A() || b != A());
  if (op == FI_LAND) return truth(a != A() && b != A());
  if (op == FI_LXOR) return truth((a != A()) != (b != A()));
  if constexpr (std::is_integral_v<T>) {
    if (op == FI_BOR) return static_cast<T>(a | b);
    if (op == FI_BAND) return static_cast<T>(a & b);
    if (op == FI_BXOR) return static_cast<T>(a ^ b);
    if (op == FI_MSWAP) return static_cast<T>((b & A(compare)) | (a & ~A(compare)));
  }
  return takes_operand(op, Value<T>(old), Value<T>(operand), Value<T>(compare)) ? operand : old;
}

template <class T>
T load(const std::byte* array, size_t offset) {
  T value{};
  if (array != nullptr) std::memcpy(static_cast<void*>(&value), array + offset, sizeof value);
  return value;
}

template <size_t Size>
using Word = std::conditional_t<Size <= 2, std::conditional_t<Size == 1, uint8_t, uint16_t>,
                                std::conditional_t<Size == 4, uint32_t, uint64_t>>;

// Other domains and processes may work on the same word, so the domain's lock is not enough.
template <class T>
T update_word(unsigned op, std::byte* target, T operand, T compare) {
  auto* word = reinterpret_cast<Word<sizeof(T)>*>(target);
  auto old = __atomic_load_n(word, __ATOMIC_ACQUIRE);
  for (;;) {
    const auto next =
        std::bit_cast<decltype(old)>(combine(op, std::bit_cast<T>(old), operand, compare));
    if (next == old ||
        __atomic_compare_exchange_n(word, &old, next, true, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
      return std::bit_cast<T>(old);
    }
  }
}

// For elements that are wider than a word, or misaligned.
constinit std::mutex wide_elements;

template <class T>
void apply_to(unsigned op, const AtomicOperation::Arrays& arrays, size_t count) {
  for (size_t offset = 0; offset < count * sizeof(T); offset += sizeof(T)) {
    std::byte* target = arrays.target + offset;
    const T operand = load<T>(arrays.operand, offset);
    const T compare = load<T>(arrays.compare, offset);
    if constexpr (sizeof(T) <= sizeof(uint64_t)) {
      if (reinterpret_cast<uintptr_t>(target) % sizeof(T) == 0) {
        const T old = update_word(op, target, operand, compare);
        if (arrays.result != nullptr) std::memcpy(arrays.result + offset, &old, sizeof old);
        continue;
      }
    }
    const std::lock_guard guard(wide_elements);
    if (arrays.result != nullptr) std::memcpy(arrays.result + offset, target, sizeof(T));
    if (op == FI_ATOMIC_READ) continue;
    const T next = combine(op, load<T>(target, 0), operand, compare);
    std::memcpy(target, &next, sizeof next);
    // x87's long double has padding, which would otherwise show our stack to the next reader.
    if constexpr (sizeof(T) >= sizeof(long double) && !std::is_same_v<T, std::complex<double>> &&
                  std::numeric_limits<long double>::digits == 64) {
      for (size_t part = 0; part < sizeof(T); part += sizeof(long double)) {
        std::memset(target + part + 10, 0, sizeof(long double) - 10);
      }
    }
  }
}

struct Datatype {
  size_t size = 0;
  uint32_t ops = 0;
  void (*apply)(unsigned, const AtomicOperation::Arrays&, size_t) = nullptr;
};

template <class T>
constexpr Datatype datatype_of() {
  const uint32_t ops = std::is_integral_v<T>            ? kIntegerOps
                       : std::is_arithmetic_v<Value<T>> ? kRealOps
                                                        : kComplexOps;
  return {sizeof(T), ops, apply_to<T>};
}

// In the order of enum fi_datatype. The gap is for the 128-bit integers.
constexpr std::array kDatatypes = {datatype_of<int8_t>(),
                                   datatype_of<uint8_t>(),
                                   datatype_of<int16_t>(),
                                   datatype_of<uint16_t>(),
                                   datatype_of<int32_t>(),
                                   datatype_of<uint32_t>(),
                                   datatype_of<int64_t>(),
                                   datatype_of<uint64_t>(),
                                   datatype_of<float>(),
                                   datatype_of<double>(),
                                   datatype_of<std::complex<float>>(),
                                   datatype_of<std::complex<double>>(),
                                   datatype_of<long double>(),
                                   datatype_of<std::complex<long double>>(),
                                   Datatype(),
                                   Datatype(),
                                   datatype_of<Float16>(),
                                   datatype_of<BrainFloat16>(),
                                   datatype_of<Float8E4M3>(),
                                   datatype_of<Float8E5M2>()};

}  // namespace

size_t AtomicOperation::element_size() const {
  if (datatype >= kDatatypes.size() || op > kDifference) return 0;
  uint32_t allowed = 0;
  if (kind == AtomicKind::Write) allowed = ~kComparing & ~set_of({FI_ATOMIC_READ});
  if (kind == AtomicKind::Fetch) allowed = ~kComparing;
  if (kind == AtomicKind::Compare) allowed = kComparing;
  return (kDatatypes[datatype].ops & allowed & 1U << op) != 0 ? kDatatypes[datatype].size : 0;
}

bool AtomicOperation::has_operand() const { return op != FI_ATOMIC_READ; }

uint64_t AtomicOperation::needed_access() const {
  return (kind != AtomicKind::Write ? FI_REMOTE_READ : 0) | (has_operand() ? FI_REMOTE_WRITE : 0);
}

void AtomicOperation::apply(const Arrays& arrays, size_t count) const {
  kDatatypes[datatype].apply(op, arrays, count);
}

}  // namespace lazyverbs
