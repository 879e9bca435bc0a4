#include "support/process.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "support/progress.hpp"

namespace support {

bool Process::has_ended() {
  int status = 0;
  if (!status_ && waitpid(pid_, &status, WNOHANG) == pid_) status_ = status;
  return status_.has_value();
}

int Process::wait() {
  int status = status_.value_or(0);
  if (!status_) CHECK_EQ(waitpid(pid_, &status, 0), pid_);
  status_ = status;
  return status;
}

int Process::kill() {
  if (!status_) CHECK_EQ(::kill(pid_, SIGKILL), 0);
  return wait();
}

void Process::await_stop() const {
  int status = 0;
  wait_until("the peer to stop",
             [&] { return waitpid(pid_, &status, WNOHANG | WUNTRACED) == pid_; });
  CHECK(WIFSTOPPED(status));
}

void Process::stop() const {
  CHECK_EQ(::kill(pid_, SIGSTOP), 0);
  await_stop();
}

void Process::resume() const { CHECK_EQ(::kill(pid_, SIGCONT), 0); }

void become_child_of(pid_t parent) {
  report_failures_on_stderr();
  CHECK_EQ(prctl(PR_SET_PDEATHSIG, SIGKILL), 0);
  CHECK_EQ(getppid(), parent);
}

}  // namespace support
