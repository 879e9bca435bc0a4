#include "cm/tcp_connector.hpp"

#include <algorithm>

#include "util/limits.hpp"
#include "verbs/inventory.hpp"

namespace lazyverbs {

Result<AllocRef> TcpConnector::create(const Executor& executor, ConnectionOwner& owner) {
  AllocRef connection = Connection::create(executor, owner);
  connection->join(shared_.connections);
  connection->attach(std::make_unique<TcpId>(shared_, *connection));
  return connection;
}

Result<AllocRef> TcpConnector::listen(const Executor& executor, ConnectionOwner& owner,
                                      const Address& local, int backlog) {
  auto listener = create(executor, owner);
  int error = bind_within_range(**listener, local);
  if (error == 0) error = (*listener)->listen(backlog);
  if (error == 0) return listener;
  LV_WARN(EP_CTRL, "cannot listen on %s: %s; %s", local.text().c_str(), describe(error),
          remedy_for_resource(error, "choose a free TCP port").c_str());
  return Failure{error};
}

void TcpConnector::log_unanswered(const Port& port, const Address& local, const Address& remote,
                                  int error) const {
  if (error == -FI_ECONNREFUSED) {
    LV_WARN(EP_CTRL,
            "no endpoint takes TCP connections at %s; check that it is still open, or if that rank "
            "connects through librdmacm, give all ranks the same FI_LAZYVERBS_WIREUP",
            remote.text().c_str());
    return;
  }
  const auto own = std::ranges::find_if(
      port.rdm_addresses, [&](const PortAddress& each) { return each.address.same_host(local); });
  LV_WARN(
      EP_CTRL,
      "cannot reach %s by TCP from %s on the interface %s: %s; set FI_LAZYVERBS_INTERFACE on all "
      "ranks to a network that they share, and the same FI_LAZYVERBS_WIREUP",
      remote.text().c_str(), local.host_text().c_str(),
      own != port.rdm_addresses.end() ? own->interface.c_str() : "that has it", describe(error));
}

}  // namespace lazyverbs
