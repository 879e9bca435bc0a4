#include "transport/rc/station.hpp"

#include "util/random.hpp"
#include "util/settings.hpp"

namespace lazyverbs::rc {

Station::Station(const IfaceParams& params, ConnectionManager& manager)
    : params_(params),
      manager_(manager),
      incarnation_(random_word() | 1),
      conn_cache_(params.executor, settings().max_connections) {}

int Station::open_queues() {
  if (queues_) return 0;
  auto created = SharedQueues::create(params_);
  if (!created) return created.error();
  queues_ = created.take();
  cq_ = queues_->cq().get();
  params_.events.on_iface_opened();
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
