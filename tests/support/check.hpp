// Assertions that work where Criterion's cannot: in a forked peer and in a second thread. They
// also show the values compared, and cost one call to compile.
#pragma once

#include <cstdint>
#include <source_location>
#include <string>
#include <string_view>
#include <type_traits>

#define CHECK(condition) ((condition) ? void() : ::support::fail("not true: " #condition))
#define CHECK_EQ(actual, expected) ::support::check_equal((actual), (expected), #actual)
#define CHECK_LE(smaller, larger) \
  ::support::check_at_most((smaller), (larger), #smaller " <= " #larger)

namespace support {

using Where = std::source_location;

// Ends the test, or the peer process, without unwinding: operations may still use its buffers.
[[noreturn]] void fail(const std::string& message, Where where = Where::current());
[[noreturn]] void skip(const char* reason);

// While it lives, every failure in this thread also says what the test was doing.
class Note {
 public:
  explicit Note(std::string text);
  explicit Note(Where caller);
  Note(const char* name, uint64_t value);
  Note(const Note&) = delete;
  Note& operator=(const Note&) = delete;
  ~Note();

  static std::string describe_all();

 private:
  std::string text_;
  Where caller_;
  const Note* outer_;
};

void check_equal_numbers(int64_t actual, int64_t expected, const char* text, Where where);
void check_equal_strings(std::string_view actual, std::string_view expected, const char* text,
                         Where where);
void check_at_most(uint64_t smaller, uint64_t larger, const char* text,
                   Where where = Where::current());

template <typename Actual, typename Expected>
void check_equal(const Actual& actual, const Expected& expected, const char* text,
                 Where where = Where::current()) {
  if constexpr (std::is_convertible_v<Actual, std::string_view>) {
    check_equal_strings(actual, expected, text, where);
  } else {
    check_equal_numbers(static_cast<int64_t>(actual), static_cast<int64_t>(expected), text, where);
  }
}

// A forked process shares Criterion's connection to its runner, and must stay off it.
void report_failures_on_stderr();

}  // namespace support
