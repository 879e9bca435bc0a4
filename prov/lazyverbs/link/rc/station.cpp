#include "link/rc/station.hpp"

#include "base/random.hpp"

namespace lazyverbs::rc {

Station::Station(const LinkEnvironment& environment, ConnectionManager& manager)
    : environment_(environment), manager_(manager), incarnation_(random_word()) {}

int Station::open_queues() {
  if (queues_) return 0;
  auto created = SharedQueues::create(environment_);
  if (!created) return created.error();
  queues_ = created.take();
  cq_ = queues_->cq().get();
  environment_.events.on_link_opened();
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
