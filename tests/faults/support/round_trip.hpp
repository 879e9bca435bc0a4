#pragma once

#include "faults/support/echo.hpp"
#include "support/buffer.hpp"

namespace faults {

enum class Way : uint8_t {
  Message,  // There and back.
  Rma,      // A write, and a read of the same bytes.
  Atomic,   // A sum, and a fetch that shows it was made once.
};

struct Protocol {
  const char* name;
  Way way;
  size_t size;
};

constexpr Protocol kInline{"inline", Way::Message, 16};
constexpr Protocol kEager{"eager", Way::Message, 3000};
constexpr Protocol kStream{"eager in several packets", Way::Message, 40000};
constexpr Protocol kRendezvous{"rendezvous", Way::Message, 70000};
constexpr Protocol kPieces{"rendezvous in pieces", Way::Message, kLargestMessage};
constexpr Protocol kSmallRma{"small RMA", Way::Rma, 1000};
constexpr Protocol kLargeRma{"large RMA", Way::Rma, kLargestAccess};
constexpr Protocol kAtomic{"atomic", Way::Atomic, sizeof(uint64_t)};
constexpr Protocol kProtocols[] = {kInline, kEager,    kStream,   kRendezvous,
                                   kPieces, kSmallRma, kLargeRma, kAtomic};

// An echo, as one node knows it.
struct Target {
  Target(FaultNode& from, const Contact& to)
      : node(from), index(from.insert(&to.name)), contact(to) {}

  FaultNode& node;
  fi_addr_t index;
  Contact contact;
};

// Two operations with an echo, which go on whenever the thread waits. They may end in an error, but
// a wrong byte fails the test. It must be over, or its endpoint closed, before it is destroyed.
class RoundTrip : public Polled {
 public:
  RoundTrip(const Target& target, const Protocol& protocol, size_t slot = 0);

  [[nodiscard]] bool is_over() const;
  [[nodiscard]] int error() const { return error_; }
  // Stops waiting for an answer that has not begun to arrive. All else must end by itself.
  void give_up();
  bool poll() override;

 private:
  ssize_t post_first(void* context);
  ssize_t post_second(void* context);
  void note(int error);
  void verify(const Outcome& answer) const;

  Target target_;
  Protocol protocol_;
  uint64_t address_;
  uint64_t serial_;
  std::string bytes_;
  Buffer out_;
  Buffer in_;
  uint64_t words_[2] = {};
  Ticket first_ = nullptr;
  Ticket second_ = nullptr;
  int started_ = 0;
  int error_ = 0;
};

// Waits for the round trip to be over, and gives its error. It gives up once `is_hopeless` holds.
int finish(RoundTrip& round_trip, Callback<bool()> is_hopeless, Where where = Where::current());

void expect_success(const Target& target, const Protocol& protocol, Where where = Where::current());
void expect_failure(const Target& target, const Protocol& protocol, Where where = Where::current());

// One round trip with an echo of this thread's.
int attempt(const Target& target, const Echo& echo, const Protocol& protocol,
            Where where = Where::current());

}  // namespace faults
