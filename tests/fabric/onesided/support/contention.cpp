#include "fabric/onesided/support/contention.hpp"

#include <cstddef>

namespace onesided {
namespace {

// The word's fields, from its low end: tickets drawn by FI_SUM, a count kept by FI_CSWAP, and a
// nibble for each contender. One bit of that is for FI_BXOR, and the others for FI_MSWAP.
constexpr uint64_t kTicketMask = 0xffff;
constexpr uint64_t kSwapUnit = 0x10000;
constexpr uint64_t kFirstNibble = 32;

constexpr std::complex<long double> kWideTerm{1, -2};

uint64_t in_nibble(uint64_t contender, uint64_t value) {
  return (value & 0xfU) << (kFirstNibble + (4 * contender));
}

// What a contender's nibble holds after so many rounds.
uint64_t nibble_after(uint64_t contender, uint64_t rounds) {
  return in_nibble(contender, (rounds << 1U) | (rounds & 1U));
}

Piece word_of(const Contention::Route& route) {
  return {route.registration->remote(0, sizeof(uint64_t))};
}

void count_by_swapping(const Contention::Route& route, uint64_t guess) {
  wait_until("a compare-and-swap to win", [&] {
    const Update swap = word_update(Family::Compare, FI_CSWAP, guess + kSwapUnit, guess);
    const Atomic attempt(*route.node, route.target, word_of(route), swap);
    const uint64_t expected = guess;
    guess = value_at<uint64_t>(attempt.fetch());
    return guess == expected;
  });
}

// What a contender has in flight.
struct Turn {
  Turn(const Contention::Route& route, uint64_t contender, uint64_t round)
      : flip(*route.node, route.target, flagged(word_of(route), FI_DELIVERY_COMPLETE),
             word_update(Family::Base, FI_BXOR, in_nibble(contender, 1))),
        draw(*route.node, route.target, word_of(route), fetch_add(1)),
        mark(*route.node, route.target, word_of(route),
             word_update(Family::Compare, FI_MSWAP, nibble_after(contender, round + 1),
                         in_nibble(contender, 0xe))),
        sum(*route.node, route.target,
            Piece{route.registration->remote(alignof(long double), sizeof kWideTerm)},
            {Family::Fetch, FI_SUM, FI_LONG_DOUBLE_COMPLEX, bytes_of(kWideTerm)}) {}

  Atomic flip, draw, mark, sum;
};

}  // namespace

Contention::Contention(uint64_t contenders, uint64_t rounds)
    : rounds_(rounds), tickets_(contenders) {
  static_assert(offsetof(Memory, wide) == alignof(long double));
  CHECK_LE(contenders, kMaxContenders);
  CHECK_LE(contenders * rounds, kTicketMask);
}

void Contention::play(uint64_t round, uint64_t first, const std::vector<Route>& routes) {
  const Note note("round", round);
  std::list<Turn> turns;
  for (const Route& route : routes) turns.emplace_back(route, first + turns.size(), round);
  uint64_t contender = first;
  for (const Turn& turn : turns) {
    const auto drawn = value_at<uint64_t>(turn.draw.fetch());
    tickets_[contender].push_back(drawn & kTicketMask);
    const auto marked = value_at<uint64_t>(turn.mark.fetch());
    CHECK_EQ(marked & in_nibble(contender, 0xe),
             nibble_after(contender, round) & in_nibble(contender, 0xe));
    turn.flip.expect_done();
    const auto wide = value_at<std::complex<long double>>(turn.sum.fetch());
    CHECK(wide == wide.real() * kWideTerm);
    count_by_swapping(routes[contender - first], marked);
    ++contender;
  }
}

void Contention::expect_outcome() const {
  const uint64_t turns = tickets_.size() * rounds_;
  uint64_t word = turns + (turns * kSwapUnit);
  std::vector<bool> is_drawn(turns);
  for (uint64_t contender = 0; contender < tickets_.size(); ++contender) {
    word |= nibble_after(contender, rounds_);
    CHECK_EQ(tickets_[contender].size(), rounds_);
    for (const uint64_t ticket : tickets_[contender]) {
      CHECK(ticket < turns && !is_drawn[ticket]);
      is_drawn[ticket] = true;
    }
  }
  CHECK_EQ(memory_.word, word);
  CHECK(memory_.wide == static_cast<long double>(turns) * kWideTerm);
}

}  // namespace onesided
