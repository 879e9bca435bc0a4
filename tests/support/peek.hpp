#pragma once

#include "support/transfer.hpp"

namespace support {

// An FI_PEEK, with FI_CLAIM or FI_DISCARD if these are among the wanted flags.
class Peek {
 public:
  Peek(Node& node, const Wanted& wanted);
  Peek(const Peek&) = delete;
  Peek& operator=(const Peek&) = delete;

  [[nodiscard]] bool has_found() const { return result_.error == 0; }
  [[nodiscard]] fi_addr_t source() const { return result_.source; }
  void expect(const Message& message, Where where = Where::current()) const;
  void expect_nothing(Where where = Where::current()) const;

  // What to do with a claimed message: post this as a Receive, or discard it.
  Wanted claim(size_t size);
  void discard();

 private:
  Completion post(const Wanted& wanted, uint64_t flags);

  Node& node_;
  fi_context2 context_{};
  Completion result_;
};

}  // namespace support
