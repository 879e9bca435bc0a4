// What reads, writes and atomics have in common. Like Send, each posts itself and owns its buffers.
#pragma once

#include "fabric/onesided/support/region.hpp"
#include "support/transfer.hpp"

namespace onesided {

constexpr Call kEveryCall[] = {Call::Plain, Call::Vector, Call::Msg, Call::Inject};

struct Access {
  std::vector<Piece> pieces;  // Several only for Call::Msg.
  Call call = Call::Plain;
  uint64_t flags = 0;              // For Call::Msg.
  std::vector<size_t> cuts{};      // In bytes, of the local buffers.
  std::optional<uint64_t> data{};  // For writes.
  size_t misalignment = 0;

  [[nodiscard]] size_t size() const;
  [[nodiscard]] const fi_rma_iov& first() const { return pieces.front().remote; }

  // Those of the pieces' regions, across all pieces in turn.
  void record(const std::string& bytes) const;
  [[nodiscard]] std::string recorded() const;
};

// The msg call, with these flags.
Access flagged(const Piece& piece, uint64_t flags);

class Operation {
 public:
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;

  [[nodiscard]] bool has_completed() const { return node_.tx().has(&context_); }

  // Spoils the source, as an application may once the provider has let go of it.
  void overwrite();

  // Waits, checks the completion's flags, and returns its error. An inject reports only failure.
  [[nodiscard]] int await(Where where = Where::current()) const;

 protected:
  // The kind is the flags that the completion must have.
  Operation(Node& node, Access access, uint64_t kind);
  ~Operation() = default;

  void place(Buffer& buffer);
  void post(Callback<ssize_t()> call, Where where);
  [[nodiscard]] bool is_injected() const;

  Node& node_;
  Access access_;
  Buffer buffer_;
  fi_context2 context_{};

 private:
  uint64_t kind_;
};

}  // namespace onesided
