// One Connection between a fake kernel and a fake owner. Each move is checked against the rules.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "cm/connection.hpp"

namespace unit {

enum class Action : uint8_t {
  Create,
  CreateRequest,
  Adopt,
  Link,
  Enqueue,
  DropAlloc,
  DropQp,
  DropQueue,
  Bind,
  Listen,
  Connect,
  Accept,
  Reject,
  Disconnect,
  NoticeTraffic,
  // From here on, the async thread acts.
  EarlyTimer,
  LateTimer,
  Request,
  AddressResolved,
  RouteResolved,
  ResolutionTimedOut,
  ResolutionFailed,
  Response,
  Established,
  Failed,
  Disconnected,
  DeviceRemoved,
  Count,
};

// What the kernel says, if the move calls it.
enum class Answer : uint8_t { Success, Transient, Fatal, Count };
// What the owner does, if the move calls it.
enum class Reaction : uint8_t { Nothing, Disconnect, DropAlloc, DropQp, DropAll, Count };

struct Move {
  Action action;
  Answer answer = Answer::Success;
  Reaction reaction = Reaction::Nothing;
};

std::string describe(const std::vector<Move>& order);

class ConnectionRig final : lazyverbs::ConnectionOwner {
 public:
  using State = lazyverbs::Connection::State;

  // What the last move did.
  struct Effects {
    int fallible_calls = 0;
    // Of those that are tried again if they fail for now.
    int steps = 0;
    int rejections = 0;
    int disconnections = 0;
    int notifications = 0;
    int requests = 0;
    int establishments = 0;
    int endings = 0;
    int error = 0;

    int callbacks() const { return requests + establishments + endings; }
  };

  // Plays `order`, which must outlive the rig.
  ConnectionRig(const lazyverbs::Executor& executor, const std::vector<Move>& order);

  bool allows(Action action) const;
  const Effects& effects() const { return effects_; }
  State state() const { return state_; }
  // Equal for two rigs that should behave alike from now on.
  uint64_t fingerprint() const;
  // Drops what is still held, which must free everything.
  void finish();

 private:
  class FakeId;

  void play(Move move);
  void act();
  int call();
  void serve();
  void deliver(lazyverbs::CmEvent::Kind kind, int error = 0);
  void deliver_request();
  State next_state() const;
  State after_resolving(State success) const;
  void check_effects(State next) const;
  void check_ownership() const;
  void check_timer() const;
  void require(bool holds, const char* rule) const;
  bool is_held() const { return alloc_ || qp_ || queued_ != 0; }

  void on_request(lazyverbs::QueueRef request) override;
  void on_established(lazyverbs::Bytes data) override;
  void on_ended(int error, lazyverbs::Bytes data) override;
  void react();

  const lazyverbs::Executor& executor_;
  const std::vector<Move>& order_;
  Move move_{};
  Effects effects_;

  // What the rules say, as opposed to what the connection does.
  State state_ = State::Idle;
  bool adopted_ = false;
  bool retry_owed_ = false;
  bool has_seen_traffic_ = false;
  bool qp_was_linked_ = false;
  bool device_removed_ = false;
  int ids_freed_ = 0;
  int establishments_ = 0;
  int endings_ = 0;
  lazyverbs::Clock::time_point deadline_;

  lazyverbs::Connection* connection_ = nullptr;
  lazyverbs::AllocRef alloc_;
  lazyverbs::QpRef qp_;
  // A request can be on its listener's list and on an event queue at once.
  std::array<lazyverbs::QueueRef, 2> queues_;
  size_t queued_ = 0;
};

}  // namespace unit
