// Sends and receives that post themselves, own their buffers and check their outcome.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "support/buffer.hpp"
#include "support/node.hpp"

namespace support {

// One size for each way that a message can travel.
constexpr size_t kInlineSize = 16;
constexpr size_t kEagerSize = 3000;
constexpr size_t kRendezvousSize = 70000;
constexpr size_t kSizeOfEachProtocol[] = {kInlineSize, kEagerSize, kRendezvousSize};

// Without a tag, an operation uses the FI_MSG calls.
using Tag = std::optional<uint64_t>;
constexpr Tag kUntaggedAndTagged[] = {Tag(), Tag(7)};

// With remote CQ data, Plain means senddata and Inject means injectdata.
enum class Call : uint8_t { Plain, Vector, Msg, Inject };

uint64_t fresh_seed();

struct Message {
  size_t size = 0;
  Tag tag{};
  std::optional<uint64_t> data{};
  Call call = Call::Plain;
  uint64_t flags = 0;          // For Call::Msg.
  std::vector<size_t> cuts{};  // For Call::Vector and Call::Msg.
  size_t misalignment = 0;
  uint64_t seed = fresh_seed();  // Set it where two processes must agree on the bytes.
};

struct Wanted {
  size_t size = 0;
  Tag tag{};
  uint64_t ignore = 0;
  fi_addr_t source = FI_ADDR_UNSPEC;
  Call call = Call::Plain;
  uint64_t flags = 0;
  std::vector<size_t> cuts{};
  size_t misalignment = 0;
  void* context = nullptr;  // To claim a message; otherwise the receive has its own.
};

class Send {
 public:
  Send(Node& node, fi_addr_t destination, Message message, Where where = Where::current());

  [[nodiscard]] const Message& message() const { return message_; }
  [[nodiscard]] const void* context() const { return &context_; }
  [[nodiscard]] bool has_completed() const { return node_.tx().has(context()); }

  // Spoils the buffer, as an application may once the provider has let go of it.
  void overwrite();

  // These wait. An inject has no completion, and a NULL context in its error.
  void expect_done(Where where = Where::current()) const;
  void expect_error(Where where = Where::current()) const;

 private:
  ssize_t post_untagged(fi_addr_t destination);
  ssize_t post_tagged(fi_addr_t destination, uint64_t tag);

  Node& node_;
  Message message_;
  Buffer buffer_;
  fi_context2 context_{};
};

class Receive {
 public:
  Receive(Node& node, Wanted wanted, Where where = Where::current());

  [[nodiscard]] const Wanted& wanted() const { return wanted_; }
  [[nodiscard]] const Buffer& buffer() const { return buffer_; }
  [[nodiscard]] void* context() const { return wanted_.context; }
  [[nodiscard]] bool has_completed() const { return node_.rx().has(context()); }

  // Waits for the completion, and checks nothing.
  [[nodiscard]] Completion await() const { return node_.rx().take(context()); }

  // Waits, and checks the completion and the bytes. A longer message must end in FI_ETRUNC.
  Completion expect(const Message& message, Where where = Where::current()) const;

  // The same, and that the send has succeeded.
  Completion expect(const Send& send, Where where = Where::current()) const;

  // Cancels, and checks that this worked and left the buffer alone.
  void cancel(Where where = Where::current()) const;

 private:
  ssize_t post_untagged();
  ssize_t post_tagged(uint64_t tag);

  Node& node_;
  Wanted wanted_;
  Buffer buffer_;
  fi_context2 own_context_{};
};

// Checks the flags, tag and remote CQ data that a receive or a peek reports.
void expect_envelope(const Completion& completion, const Message& message);

// Checks that the first receive got the first send, and so on.
void expect_in_order(const std::list<Receive>& receives, const std::list<Send>& sends,
                     Where where = Where::current());

enum class Arrival : uint8_t { Expected, Unexpected };
constexpr Arrival kBothArrivals[] = {Arrival::Expected, Arrival::Unexpected};

// One checked message from a to b. An unexpected one arrives before its receive is posted.
Completion transfer(Pair& pair, const Message& message, const Wanted& wanted, Arrival arrival,
                    Where where = Where::current());

// The same, into a plain receive that fits.
Completion transfer(Pair& pair, const Message& message, Arrival arrival = Arrival::Expected,
                    Where where = Where::current());

}  // namespace support
