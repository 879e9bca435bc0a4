// Passive and active FI_EP_MSG endpoints, and connections between them.
#pragma once

#include <rdma/fi_cm.h>

#include <optional>

#include "fabric/connected/region.hpp"

namespace connected {

constexpr size_t kCmDataSize = 55;

class Listener {
 public:
  // Listens on the node's source address, or else on this one.
  explicit Listener(Node& owner, std::optional<Address> address = {});

  [[nodiscard]] fid_pep* pep() const { return pep_.get(); }
  Owned<fid_pep>& handle() { return pep_; }
  [[nodiscard]] Address name() const { return name_of(pep_.fid()); }

  Event next_request(Where where = Where::current());
  int reject(const Event& request, const std::string& data = {}) const;

  Node& host;

 private:
  Owned<fid_pep> pep_;
};

struct EndpointOptions {
  fid_ep* receive_context = nullptr;
  uint64_t transmit_flags = 0;  // For binding the CQ.
};

// Bound to its node's queues, and enabled.
class Endpoint {
 public:
  Endpoint(Node& owner, const Address& destination, const EndpointOptions& options = {});
  Endpoint(Node& owner, const Event& request, const EndpointOptions& options = {});

  [[nodiscard]] fid_ep* ep() const { return endpoint_.get(); }
  [[nodiscard]] fid_t fid() const { return endpoint_.fid(); }
  void close() { endpoint_.close(); }
  [[nodiscard]] Address name() const { return name_of(fid()); }
  [[nodiscard]] Address peer() const;

  [[nodiscard]] int connect(const std::string& data = {}) const;
  [[nodiscard]] int accept(const std::string& data = {}) const;

  // These wait for the endpoint's next event, and return its data.
  std::string expect_connected(Where where = Where::current());
  std::string expect_refused(Where where = Where::current());
  void expect_shutdown(Where where = Where::current());

  Node& host;

 private:
  void open(fi_info* info, const EndpointOptions& options);

  Address destination_;
  Owned<fid_ep> endpoint_;
};

// The entry for connecting from a node to an address.
Info info_towards(const Node& host, const Address& destination);

// Connects, and waits for the request.
Event request_from(const Endpoint& client, Listener& listener);

// Accepts, and waits until both are connected.
void establish(Endpoint& client, Endpoint& server, Where where = Where::current());

// One checked message each way.
void exchange_messages(Endpoint& one, Endpoint& other, Where where = Where::current());

// Two nodes, on two devices if there are two. The second listens.
struct Network {
  explicit Network(const NodeOptions& options = for_verbs())
      : a(options), b(on_port(1, options)), listener(b) {}

  Node a;
  Node b;
  Listener listener;
};

struct Connection {
  Connection(Node& from, Listener& listener, const EndpointOptions& client_options = {},
             const EndpointOptions& server_options = {});
  explicit Connection(Network& network) : Connection(network.a, network.listener) {}

  void expect_working(Where where = Where::current()) { exchange_messages(client, server, where); }
  void expect_ended(Where where = Where::current());

  Endpoint client;
  Endpoint server;
};

}  // namespace connected
