#pragma once

#include <sys/types.h>
#include <csignal>

#include "support/address.hpp"
#include "support/callback.hpp"
#include "support/check.hpp"
#include "support/process.hpp"

namespace support {

// One end of the socket between a test and its peer process. Waiting on it polls this thread's
// nodes, except those that are paused.
class Channel {
 public:
  explicit Channel(int socket = -1) : socket_(socket) {}
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  // Gives ours, and waits for the other side's.
  Address exchange(const Address& ours, Where where = Where::current());

  // The same for any plain bytes.
  template <typename Plain>
  Plain trade(const Plain& ours, Where where = Where::current()) {
    Plain theirs{};
    exchange_bytes(&ours, &theirs, sizeof ours, where);
    return theirs;
  }

  // Returns when the other side has called this too.
  void meet(Where where = Where::current());

 protected:
  void adopt(int socket) { socket_ = socket; }

 private:
  void exchange_bytes(const void* ours, void* theirs, size_t size, Where where) const;

  int socket_;
};

// Runs a function in a child process, which then exits as a program would. Make it before the
// first libfabric call: verbs state does not survive a fork. The child dies with the test.
class PeerProcess : public Channel, public Process {
 public:
  explicit PeerProcess(Callback<void(Channel&)> body);
  ~PeerProcess();

  // Waits for the child, and fails unless it succeeded.
  void join(Where where = Where::current());
  // Returns once SIGKILL has ended it, and fails if anything else has.
  void kill() { CHECK_EQ(Process::kill(), SIGKILL); }
};

}  // namespace support
