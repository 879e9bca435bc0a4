#include "link/rc/station.hpp"

#include "base/random.hpp"
#include "base/settings.hpp"

namespace lazyverbs::rc {

Station::Station(const LinkEnvironment& environment, ConnectionManager& manager)
    : environment_(environment),
      manager_(manager),
      incarnation_(random_word() | 1),
      admission_(environment.executor, settings().max_connections) {}

int Station::open_queues() {
  if (queues_) return 0;
  auto created = SharedQueues::create(environment_);
  if (!created) return created.error();
  queues_ = created.take();
  cq_ = queues_->cq().get();
  environment_.events.on_link_opened();
  return 0;
}

Handshake Station::next_request(uint64_t session) {
  ++attempts_;
  return reply(session);
}

Handshake Station::reply(uint64_t session) const {
  return {
      .port = name_.port(), .incarnation = incarnation_, .attempt = attempts_, .session = session};
}

void Station::refuse(const QueueRef& request, Refusal refusal) const {
  Handshake answer = reply(0);
  answer.refusal = refusal;
  request->reject(bytes_of(answer));
}

}  // namespace lazyverbs::rc
