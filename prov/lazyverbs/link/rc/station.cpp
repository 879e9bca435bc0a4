#include "link/rc/station.hpp"

#include <sys/random.h>

namespace lazyverbs::rc {
namespace {

uint64_t new_incarnation() {
  // The clock stands in where the kernel has no entropy yet: it too differs after a restart.
  auto value = static_cast<uint64_t>(std::chrono::system_clock::now().time_since_epoch().count());
  [[maybe_unused]] const ssize_t size = getrandom(&value, sizeof value, GRND_NONBLOCK);
  return value;
}

}  // namespace

Station::Station(LinkEnvironment environment, ConnectionManager& manager)
    : environment_(std::move(environment)), manager_(manager), incarnation_(new_incarnation()) {}

int Station::open_queues() {
  if (queues_) return 0;
  auto created = SharedQueues::create(environment_);
  if (!created) return created.error();
  queues_ = created.take();
  cq_ = queues_->cq().get();
  return 0;
}

Handshake Station::next_request() {
  ++attempts_;
  return reply();
}

Handshake Station::reply(Refusal refusal) const {
  return {
      .refusal = refusal, .port = name_.port(), .incarnation = incarnation_, .attempt = attempts_};
}

void Station::refuse(const QueueRef& request, Refusal refusal) const {
  request->reject(bytes_of(reply(refusal)));
}

}  // namespace lazyverbs::rc
