#include "msg/name_service.hpp"

#include "util/settings.hpp"

namespace lazyverbs::msg {
namespace {

struct Answer {
  // "LZVD", and the version.
  uint32_t magic = 0x44565a4c;
  uint32_t version = 1;
  DatagramName name;
};

}  // namespace

int NameServer::listen(RdmacmConnector& connector, const Executor& executor, const Address& local) {
  auto listener = connector.listen(executor, *this, local, Connector::kBacklog, RDMA_PS_UDP);
  if (listener) listener_ = listener.take();
  return listener.error();
}

void NameServer::on_request(QueueRef request) { request->reject(bytes_of(Answer{.name = name_})); }

Result<DatagramName> NameLookup::advance(RdmacmConnector& connector, const Executor& executor,
                                         const QueuePair& qp, const Address& local,
                                         const Address& remote) {
  if (name_) return *name_;
  if (!ask_at_ || Clock::now() < *ask_at_) return Failure{error_};
  auto connection = connector.create(executor, *this, RDMA_PS_UDP);
  if (!connection) return connection.failure();
  linked_qp_ = (*connection)->link(qp);
  connection_ = connection.take();
  const int error =
      connection_->connect(local.with_port(0), remote, {}, settings().connect_timeout);
  ask_at_.reset();
  return Failure{error != 0 ? error : -FI_EAGAIN};
}

void NameLookup::on_ended(int error, Bytes data) {
  Answer answer;
  const bool is_ours = data.size() >= sizeof answer &&
                       std::memcmp(data.data(), &answer, offsetof(Answer, name)) == 0;
  if (is_ours) std::memcpy(static_cast<void*>(&answer), data.data(), sizeof answer);
  if (answer.name.is_resolved()) name_ = answer.name;
  // Programs that use datagrams do not wait for their peers to start.
  using namespace std::chrono_literals;
  const auto patience = std::min<Clock::duration>(5s, settings().connect_timeout);
  if (error == -FI_ETIMEDOUT || error == -FI_EHOSTUNREACH) {
    error_ = error;
  } else if (Clock::now() - started_ < patience) {
    ask_at_ = Clock::now() + 100ms;
  } else {
    error_ = -FI_ECONNREFUSED;
  }
}

}  // namespace lazyverbs::msg
