// Processes on demand. One that has opened a device cannot fork a working child, and starting a
// program takes a second under emulation, so they are forked from an early copy of the test.
#pragma once

#include <sys/types.h>

#include "faults/support/echo.hpp"
#include "faults/wrapper/control.hpp"

namespace faults {

// What a child is told. A pointer must be to something older than the nursery.
struct Order {
  const void* job = nullptr;
  uint64_t number = 0;
  uint16_t port = 0;
};

// Memory that a child shares with the test.
struct Board {
  void (*body)(Board&) = nullptr;
  Order order;
  wrapper::Fault fault;
  Contact contact;
  // For the two to agree on.
  std::atomic<uint64_t> stage = 0;
  std::atomic<uint64_t> tally = 0;
};

// Make it before the test opens anything. It loads the provider.
class Nursery {
 public:
  Nursery();
  Nursery(const Nursery&) = delete;
  Nursery& operator=(const Nursery&) = delete;
  ~Nursery();

 private:
  friend class Child;
  static constexpr size_t kBoards = 8;

  [[noreturn]] void serve(pid_t test) const;

  Board* boards_;
  int socket_ = -1;
  pid_t pid_ = 0;
};

// Runs a function and exits as a program would. It dies with this object, or with the test.
class Child {
 public:
  Child(Nursery& nursery, void (*body)(Board&), const Order& order = {});
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] Board& board() const { return *board_; }
  bool has_ended();
  // Gives the wait status. It blocks, without polling and without a limit.
  int wait();
  void kill();
  void await_stage(uint64_t stage, Where where = Where::current());

 private:
  Board* board_;
  pid_t pid_ = 0;
  std::optional<int> status_;
};

// An echo on the second device, which dies at the nth call that it makes once it is ready.
class EchoProcess : public Child {
 public:
  explicit EchoProcess(Nursery& nursery, uint16_t port = 0, uint64_t fatal_call = 0);

  [[nodiscard]] Contact contact() const { return board().contact; }
};

}  // namespace faults
