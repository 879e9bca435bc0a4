// Processes on demand. One that has opened a device cannot fork a working child, and starting a
// program takes a second under emulation, so they are forked from an early copy of the test.
#pragma once

#include <sys/types.h>

#include "faults/support/echo.hpp"
#include "faults/wrapper/control.hpp"
#include "support/process.hpp"

namespace faults {

// What a child is told. A pointer must be to something older than the fork server.
struct ChildArgs {
  const void* job = nullptr;
  uint64_t number = 0;
  uint16_t port = 0;
};

// Memory that a child shares with the test.
struct SharedState {
  void (*body)(SharedState&) = nullptr;
  ChildArgs args;
  wrapper::Fault fault;
  Contact contact;
  // For the two to agree on.
  std::atomic<uint64_t> stage = 0;
  std::atomic<uint64_t> tally = 0;
};

// Make it before the test opens anything. It loads the provider.
class ForkServer {
 public:
  ForkServer();
  ForkServer(const ForkServer&) = delete;
  ForkServer& operator=(const ForkServer&) = delete;
  ~ForkServer();

 private:
  friend class Child;
  static constexpr size_t kMostChildren = 8;

  [[noreturn]] void serve(pid_t test) const;

  SharedState* states_;
  int socket_ = -1;
  pid_t pid_ = 0;
};

// Runs a function and exits as a program would. It dies with this object, or with the test.
class Child : public Process {
 public:
  Child(ForkServer& fork_server, void (*body)(SharedState&), const ChildArgs& args = {});
  ~Child();

  [[nodiscard]] SharedState& shared() const { return *shared_; }
  void await_stage(uint64_t stage, Where where = Where::current());

 private:
  SharedState* shared_;
};

// An echo on the second device, which dies at the nth call that it makes once it is ready.
class EchoProcess : public Child {
 public:
  explicit EchoProcess(ForkServer& fork_server, uint16_t port = 0, uint64_t fatal_call = 0);

  [[nodiscard]] Contact contact() const { return shared().contact; }
};

}  // namespace faults
