// Data progress is manual, so whoever waits must poll every queue that the thread owns.
#pragma once

#include <sys/types.h>

#include <utility>

#include "support/callback.hpp"
#include "support/check.hpp"

namespace support {

// Only a guard against hangs: an emulated, sanitized and busy machine must stay well inside it.
constexpr int kPatienceSeconds = 60;
// The documented half second, less the coarse clock's error. Load can only lengthen it.
constexpr double kLeastWaitForRefusedPeer = 0.45;

// Something that wait_until polls, on the thread that made it, for as long as it lives.
class Polled {
 public:
  Polled();
  Polled(const Polled&) = delete;
  Polled& operator=(const Polled&) = delete;
  virtual ~Polled();

  // Returns whether anything happened.
  virtual bool poll() = 0;
};

double seconds_now();

// Polls everything once, and returns whether anything happened.
bool poll_all();

void wait_until(const char* what, Callback<bool()> is_done, Where where = Where::current());

// Waits until `take` gives an optional with a value, and returns that value.
template <class Take>
auto wait_for(const char* what, Take take, Where where = Where::current()) {
  decltype(take()) taken;
  wait_until(what, [&] { return (taken = take()).has_value(); }, where);
  return std::move(taken).value_or(typename decltype(taken)::value_type());
}

// Repeats a call, polling in between, until it returns something other than -FI_EAGAIN.
ssize_t retry_while_busy(Callback<ssize_t()> call, Where where = Where::current());

// For a call that must give 0. It may fail once if `has_injected_failure` is set, and says so.
void insist(const char* what, Callback<ssize_t()> call, Where where = Where::current());
inline bool (*has_injected_failure)() = nullptr;

}  // namespace support
