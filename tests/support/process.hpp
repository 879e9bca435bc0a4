#pragma once

#include <sys/types.h>

#include <optional>

#include "support/check.hpp"

namespace support {

// A child of the test. PeerProcess and faults::Child are the two ways to get one.
class Process {
 public:
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;

  [[nodiscard]] pid_t pid() const { return pid_; }
  bool has_ended();
  // Gives the wait status. It blocks, without polling and without a limit.
  int wait();
  // Sends SIGKILL unless it has ended, and gives the wait status.
  int kill();
  void stop() const;
  // For a child that stops itself.
  void await_stop() const;
  void resume() const;

 protected:
  Process() = default;
  ~Process() = default;

  pid_t pid_ = 0;
  std::optional<int> status_;
};

// For a child, which then reports its failures itself, and dies with its parent.
void become_child_of(pid_t parent);

}  // namespace support
