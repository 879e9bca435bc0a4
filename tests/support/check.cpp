#include "support/check.hpp"

#include <criterion/criterion.h>
#include <rdma/fi_errno.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <utility>

namespace support {
namespace {

thread_local const Note* innermost_note = nullptr;
bool is_forked = false;

std::string describe(Where where) {
  return std::string(where.file_name()) + ":" + std::to_string(where.line());
}

std::string describe(int64_t number) {
  std::string text = std::to_string(number);
  if (number < -1 && number > -FI_ERRNO_MAX) {
    return text + " (" + fi_strerror(static_cast<int>(-number)) + ")";
  }
  char hexadecimal[32];
  std::snprintf(hexadecimal, sizeof hexadecimal, " (%#" PRIx64 ")", static_cast<uint64_t>(number));
  return number < 0 || number > 9 ? text + hexadecimal : text;
}

}  // namespace

void report_failures_on_stderr() { is_forked = true; }

void fail(const std::string& message, Where where) {
  const std::string text = message + Note::describe_all();
  if (is_forked || gettid() != getpid()) {
    std::fprintf(stderr, "%s/%s, in a %s: %s: %s\n", criterion_current_suite->name,
                 criterion_current_test->name, is_forked ? "peer process" : "thread",
                 describe(where).c_str(), text.c_str());
    _exit(EXIT_FAILURE);
  }
  criterion_assert_stats failure{};
  failure.message = text.c_str();
  failure.file = where.file_name();
  failure.line = where.line();
  criterion_send_assert(&failure);
  criterion_abort_test();
}

void skip(const char* reason) { criterion_skip_test("%s", reason); }

Note::Note(std::string text)
    : text_(std::move(text)), outer_(std::exchange(innermost_note, this)) {}

Note::Note(Where caller) : caller_(caller), outer_(std::exchange(innermost_note, this)) {}

Note::Note(const char* name, uint64_t value) : Note(name + (" " + std::to_string(value))) {}

Note::~Note() { innermost_note = outer_; }

std::string Note::describe_all() {
  std::string text;
  for (const Note* note = innermost_note; note != nullptr; note = note->outer_) {
    text += "\n  ";
    text += note->text_.empty() ? "called from " + describe(note->caller_) : note->text_;
  }
  return text;
}

void check_equal_numbers(int64_t actual, int64_t expected, const char* text, Where where) {
  if (actual == expected) return;
  fail(text + (" is " + describe(actual)) + ", not " + describe(expected), where);
}

void check_equal_strings(std::string_view actual, std::string_view expected, const char* text,
                         Where where) {
  if (actual == expected) return;
  fail(text + (" is '" + std::string(actual)) + "', not '" + std::string(expected) + "'", where);
}

void check_at_most(uint64_t smaller, uint64_t larger, const char* text, Where where) {
  if (smaller <= larger) return;
  fail(text + (" fails: " + std::to_string(smaller)) + " > " + std::to_string(larger), where);
}

}  // namespace support
