#include "link/direct/name_service.hpp"

#include "base/settings.hpp"

namespace lazyverbs::direct {
namespace {

struct Answer {
  // "LZVD", and the version.
  uint32_t magic = 0x44565a4c;
  uint32_t version = 1;
  DatagramName name;
};

}  // namespace

int NameServer::listen(ConnectionManager& manager, const Executor& executor, const Address& local) {
  auto listener = manager.listen(executor, *this, local, ConnectionManager::kBacklog, RDMA_PS_UDP);
  if (listener) listener_ = listener.take();
  return listener.error();
}

void NameServer::on_request(QueueRef request) { request->reject(bytes_of(Answer{.name = name_})); }

int NameLookup::start(ConnectionManager& manager, const Executor& executor, const QueuePair& qp,
                      const Address& local, const Address& remote) {
  auto connection = manager.create(executor, *this, RDMA_PS_UDP);
  if (!connection) return connection.error();
  connection_ = connection.take();
  linked_qp_ = connection_->link(qp);
  return connection_->connect(local.with_port(0), remote, {}, settings().connect_timeout);
}

void NameLookup::on_ended(int error, Bytes data) {
  Answer answer;
  const bool is_ours = data.size() >= sizeof answer &&
                       std::memcmp(data.data(), &answer, offsetof(Answer, name)) == 0;
  if (is_ours) std::memcpy(static_cast<void*>(&answer), data.data(), sizeof answer);
  if (answer.name.is_resolved()) name_ = answer.name;
  error_ = error == -FI_ETIMEDOUT || error == -FI_EHOSTUNREACH ? error : -FI_ECONNREFUSED;
}

Result<DatagramName> NameLookup::result() const {
  if (name_) return *name_;
  return Failure{error_};
}

}  // namespace lazyverbs::direct
