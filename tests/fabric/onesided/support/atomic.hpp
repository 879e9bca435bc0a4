#pragma once

#include "fabric/onesided/support/operation.hpp"
#include "fabric/onesided/support/reference.hpp"

namespace onesided {

struct Update {
  Family family = Family::Base;
  fi_op op = FI_SUM;
  fi_datatype type = FI_UINT64;
  std::string operands{};  // Empty for FI_ATOMIC_READ, which then gets a null buffer.
  std::string compares{};
};

// On one FI_UINT64.
Update word_update(Family family, fi_op op, uint64_t operand, uint64_t compare = 0);
inline Update add(uint64_t term) { return word_update(Family::Base, FI_SUM, term); }
inline Update fetch_add(uint64_t term) { return word_update(Family::Fetch, FI_SUM, term); }

// Records in the target's regions what the reference makes of the update. Where several updates
// race, give it a piece without a region.
class Atomic : public Operation {
 public:
  Atomic(Node& node, fi_addr_t target, Access access, Update update,
         Where where = Where::current());
  Atomic(Node& node, fi_addr_t target, const Piece& piece, const Update& update,
         Where where = Where::current())
      : Atomic(node, target, Access{.pieces = {piece}}, update, where) {}

  // Waits, and checks that any values fetched are those that were on record.
  void expect_done(Where where = Where::current()) const;

  // Waits for success, and returns what was fetched.
  [[nodiscard]] std::string fetch(Where where = Where::current()) const;

  void expect_nothing_fetched() const { results_.expect(""); }

 private:
  ssize_t call(fi_addr_t target);
  ssize_t call_plain(fi_addr_t target);

  Update update_;
  std::string before_;
  Buffer compares_;
  Buffer results_;
};

}  // namespace onesided
