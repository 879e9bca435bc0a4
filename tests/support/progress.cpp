#include "support/progress.hpp"

#include <rdma/fi_errno.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <vector>

namespace support {
namespace {

constexpr int kIdleRoundsBeforeSleep = 8;
constexpr int kSleepStepMicroseconds = 200;
constexpr int kLongestSleepMicroseconds = 5000;

thread_local std::vector<Polled*> polled_here;

}  // namespace

Polled::Polled() { polled_here.push_back(this); }

Polled::~Polled() { std::erase(polled_here, this); }

double seconds_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return static_cast<double>(now.tv_sec) + (static_cast<double>(now.tv_nsec) / 1e9);
}

bool poll_all() {
  bool happened = false;
  for (Polled* polled : polled_here) happened |= polled->poll();
  return happened;
}

void wait_until(const char* what, Callback<bool()> is_done, Where where) {
  const double deadline = seconds_now() + kPatienceSeconds;
  int idle_rounds = 0;
  while (!is_done()) {
    if (seconds_now() > deadline) fail(std::string("gave up waiting for ") + what, where);
    idle_rounds = poll_all() ? 0 : idle_rounds + 1;
    // A software device needs the processor that spinning would take.
    const int sleep = (idle_rounds - kIdleRoundsBeforeSleep) * kSleepStepMicroseconds;
    if (sleep > 0) usleep(static_cast<useconds_t>(std::min(sleep, kLongestSleepMicroseconds)));
  }
}

ssize_t retry_while_busy(Callback<ssize_t()> call, Where where) {
  ssize_t result = 0;
  const auto is_answered = [&] {
    result = call();
    return result != -FI_EAGAIN;
  };
  wait_until("an end to -FI_EAGAIN", is_answered, where);
  return result;
}

void insist(const char* what, Callback<ssize_t()> call, Where where) {
  const Note caller(where);
  const Note note(what);
  ssize_t status = retry_while_busy(call);
  if (status < 0 && has_injected_failure != nullptr && has_injected_failure())
    status = retry_while_busy(call);
  CHECK_EQ(status, 0);
}

}  // namespace support
