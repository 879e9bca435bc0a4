// Every order of calls, events, timers and failures that a connection can meet.
#include <criterion/criterion.h>

#include <cstdio>
#include <deque>
#include <set>

#include "support/check.hpp"
#include "unit/connection_rig.hpp"

using namespace lazyverbs;
using namespace unit;

namespace {

using Order = std::vector<Move>;

// Breadth first, to a fixed point: orders that reach the same fingerprint are merged. A difference
// that the fingerprint misses would hide there, so each order goes on for a move after merging.
class Explorer {
 public:
  void run() {
    for (frontier_.emplace_back(); !frontier_.empty(); frontier_.pop_front()) {
      Order order = frontier_.front();
      depth_ = order.size();
      extend(order);
    }
    std::printf(
        "connection: %zu states, all within %zu moves; %zu transitions; %zu orders played\n",
        fingerprints_.size(), depth_, transitions_, orders_);
    std::fflush(stdout);
  }

  size_t named_states_reached() const { return named_states_.size(); }

 private:
  static constexpr size_t kLookahead = 2;

  void extend(Order& order) {
    std::vector<Action> actions;
    ConnectionRig rig(executor_, order);
    for (uint8_t i = 0; i < static_cast<uint8_t>(Action::Count); ++i) {
      if (rig.allows(Action{i})) actions.push_back(Action{i});
    }
    rig.finish();
    for (const Action action : actions) try_variants(order, action);
  }

  // Answers and reactions are varied only where the move calls the kernel or the owner.
  void try_variants(Order& order, Action action) {
    for (uint8_t answer = 0; answer < static_cast<uint8_t>(Answer::Count); ++answer) {
      const auto effects = play(order, {action, Answer{answer}});
      const uint8_t reactions =
          effects.callbacks() != 0 ? static_cast<uint8_t>(Reaction::Count) : 1;
      for (uint8_t reaction = 1; reaction < reactions; ++reaction) {
        play(order, {action, Answer{answer}, Reaction{reaction}});
      }
      if (effects.fallible_calls == 0) break;
    }
  }

  ConnectionRig::Effects play(Order& order, Move move) {
    order.push_back(move);
    ++orders_;
    ConnectionRig rig(executor_, order);
    const auto effects = rig.effects();
    if (order.size() == depth_ + 1) {
      ++transitions_;
      named_states_.insert(rig.state());
      if (fingerprints_.insert(rig.fingerprint()).second) frontier_.push_back(order);
    }
    rig.finish();
    if (order.size() < depth_ + kLookahead) extend(order);
    order.pop_back();
    return effects;
  }

  // Never started: the rig fires the timer itself.
  AsyncThread async_thread_;
  Executor executor_{async_thread_};
  std::deque<Order> frontier_;
  std::set<uint64_t> fingerprints_;
  std::set<Connection::State> named_states_;
  size_t depth_ = 0;
  size_t transitions_ = 0;
  size_t orders_ = 0;
};

}  // namespace

Test(connection, keeps_its_rules_in_every_order) {
  Explorer explorer;
  explorer.run();
  CHECK_EQ(explorer.named_states_reached(), static_cast<int>(Connection::State::Destroyed) + 1);
}
