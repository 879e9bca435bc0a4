// The atomic operations as fi_atomic(3) defines them. Arrays of values are strings of bytes.
#pragma once

#include <rdma/fi_atomic.h>

#include <cstring>
#include <span>
#include <string>

namespace onesided {

enum class Family : uint8_t { Base, Fetch, Compare };
constexpr Family kFamilies[] = {Family::Base, Family::Fetch, Family::Compare};

constexpr fi_op kOps[] = {FI_MIN,         FI_MAX,          FI_SUM,      FI_PROD,     FI_LOR,
                          FI_LAND,        FI_BOR,          FI_BAND,     FI_LXOR,     FI_BXOR,
                          FI_ATOMIC_READ, FI_ATOMIC_WRITE, FI_CSWAP,    FI_CSWAP_NE, FI_CSWAP_LE,
                          FI_CSWAP_LT,    FI_CSWAP_GE,     FI_CSWAP_GT, FI_MSWAP};

enum class Number : uint8_t { Integer, Real, Complex };

struct Datatype {
  fi_datatype id;
  Number number;
  size_t size;

  // A few values at which implementations go wrong.
  std::string (*samples)();

  // What the target holds afterwards.
  std::string (*apply)(fi_op op, const std::string& target, const std::string& operands,
                       const std::string& compares);

  // By value: a long double has padding.
  void (*expect_equal)(const std::string& actual, const std::string& expected);
};

// All but the 128-bit integers.
std::span<const Datatype> datatypes();
const Datatype& datatype(fi_datatype id);

// Whether the manual gives this combination a meaning.
bool is_defined(Family family, fi_op op, const Datatype& type);

template <typename Value>
std::string bytes_of(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <typename Value>
Value value_at(const std::string& bytes, size_t index = 0) {
  Value value;
  std::memcpy(static_cast<void*>(&value), &bytes.at(index * sizeof value), sizeof value);
  return value;
}

}  // namespace onesided
