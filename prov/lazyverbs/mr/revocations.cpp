#include "mr/revocations.hpp"

namespace lazyverbs {

Revocations::Unconfirmed::Unconfirmed(Server& server)
    : server_(server), asked_at_(server.asked_at_) {
  const std::lock_guard guard(server.all_.mutex_);
  server.all_.unconfirmed_.push_back(*this);
}

Revocations::Unconfirmed::~Unconfirmed() {
  const std::lock_guard guard(server_.all_.mutex_);
  unlink();
}

Revocations::Server::Server(Revocations& all, const Executor& executor, Owner& owner)
    : all_(all), owner_(owner), timer_(executor, [this] { on_timer(); }) {
  const std::lock_guard guard(all.mutex_);
  all.servers_.push_back(*this);
  if (all.expects_lookups_) timer_.arm({});
}

Revocations::Server::~Server() {
  const std::lock_guard guard(all_.mutex_);
  unlink();
}

// One revocation empties a peer's whole cache, so it also stands for the orders that come too late
// to be taken here. Those have a later time, and so wait for it.
void Revocations::Server::revoke(uint64_t handle) noexcept {
  if (!has_served_) return;
  const Clock::time_point now = Clock::now();
  take_orders();
  asked_at_ = now;
  owner_.revoke(handle);
}

void Revocations::Server::take_orders() noexcept {
  std::unique_lock lock(all_.mutex_);
  if (!ordered_at_) return;
  asked_at_ = *ordered_at_;
  while (!orders_.empty() || revokes_all_) {
    const std::vector<uint64_t> handles = std::exchange(orders_, {});
    const bool revokes_all = std::exchange(revokes_all_, false);
    lock.unlock();
    if (revokes_all) owner_.revoke(std::nullopt);
    for (const uint64_t handle : handles) owner_.revoke(handle);
    lock.lock();
  }
  ordered_at_.reset();
}

void Revocations::Server::on_timer() noexcept {
  if (all_.expects_lookups_ && !std::exchange(expects_lookups_, true)) owner_.on_lookups_expected();
  take_orders();
  if (has_served_) owner_.confirm_revocations();
}

void Revocations::expect_lookups() {
  if (expects_lookups_) return;
  const std::lock_guard guard(mutex_);
  expects_lookups_ = true;
  for (Server& server : servers_) server.timer_.arm({});
}

Clock::time_point Revocations::revoke_soon(uint64_t handle) noexcept {
  const std::lock_guard guard(mutex_);
  const Clock::time_point now = Clock::now();
  for (Server& server : servers_) {
    if (!server.has_served_) continue;
    if (without_exceptions([&] { return server.orders_.push_back(handle), 0; }) != 0)
      server.revokes_all_ = true;
    if (!server.ordered_at_) server.ordered_at_ = now;
    server.timer_.arm({});
  }
  return now;
}

Revocations::State Revocations::state_at(Clock::time_point time) noexcept {
  const std::lock_guard guard(mutex_);
  const Clock::time_point now = Clock::now();
  State state = State::Confirmed;
  const auto is_awaited = [&](Clock::time_point asked_at, State late = State::Overdue) {
    if (asked_at > time) return false;
    const bool has_time = now < asked_at + kPatience;
    state = std::min(state, has_time ? State::Pending : late);
    return has_time;
  };
  for (const Server& server : servers_) {
    if (server.ordered_at_) is_awaited(*server.ordered_at_, State::Blocked);
  }
  const Server* woken = nullptr;
  for (const Unconfirmed& each : unconfirmed_) {
    if (is_awaited(each.asked_at_) && std::exchange(woken, &each.server_) != &each.server_)
      each.server_.timer_.arm({});
  }
  return state;
}

}  // namespace lazyverbs
