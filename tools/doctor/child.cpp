#include "tools/doctor/child.hpp"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>
#include <system_error>

#include "util/fd.hpp"

namespace lazyverbs::doctor {
namespace {

constexpr int kProbeSeconds = 30;

[[noreturn]] void be_the_child(const std::function<std::string()>& probe, const Fd& out) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Whatever a library prints must stay out of the report.
  dup2(STDERR_FILENO, STDOUT_FILENO);
  Outcome outcome;
  try {
    outcome = {true, probe()};
  } catch (const std::exception& failure) {
    outcome.text = failure.what();
  }
  const ssize_t written = write(out.get(), outcome.text.data(), outcome.text.size());
  _exit(outcome.succeeded && written >= 0 ? EXIT_SUCCESS : EXIT_FAILURE);
}

// False if the writer falls silent without ending.
bool read_to_end(const Fd& in, std::string& text) {
  std::array<char, 4096> buffer{};
  pollfd readable{in.get(), POLLIN, 0};
  while (poll(&readable, 1, kProbeSeconds * 1000) > 0) {
    const ssize_t size = read(in.get(), buffer.data(), buffer.size());
    if (size <= 0) return true;
    text.append(buffer.data(), static_cast<size_t>(size));
  }
  return false;
}

}  // namespace

Outcome run_in_child(const std::function<std::string()>& probe) {
  // A scheduler may have left it ignored, and then no status is kept.
  std::signal(SIGCHLD, SIG_DFL);
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  }
  const Fd in(ends[0]);
  Fd out(ends[1]);
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot fork");
  if (child == 0) be_the_child(probe, out);
  out = {};

  Outcome outcome;
  if (!read_to_end(in, outcome.text)) {
    // It is not waited for: one that is stuck in a driver may never end.
    kill(child, SIGKILL);
    return {false, "no answer in " + std::to_string(kProbeSeconds) + " s"};
  }
  int status = 0;
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status)) return {false, std::string("killed: ") + strsignal(WTERMSIG(status))};
  outcome.succeeded = status == 0;
  return outcome;
}

}  // namespace lazyverbs::doctor
