#pragma once

#include <rdma/fi_endpoint.h>

#include "api/eq.hpp"

namespace lazyverbs {

// A listener. It opens no device until a request comes, and then only that request's.
class PassiveEndpoint final : public ObjectWith<fid_pep>, ConnectionOwner {
 public:
  static int open(Fabric& fabric, const fi_info& info, fid_pep** result, void* context);
  ~PassiveEndpoint() override;

  // Gives up its address and port, for an active endpoint to connect from.
  Result<Address> surrender_name();

 private:
  PassiveEndpoint(Fabric& fabric, const fi_info& info, const Address& name, void* context);

  int bind(::fid* other, uint64_t flags) override;
  int control(int command, void* argument) override;
  int listen();
  int reject(::fid* handle, const void* data, size_t size);
  int get_name(void* buffer, size_t* room);
  int set_name(void* name, size_t size);
  int get_option(int level, int name, void* value, size_t* room);
  int reserve_port();
  std::optional<Placement> placement_of(const Address& local, const Connection* request = nullptr);

  void on_request(QueueRef request) override;
  void on_ended(int error, Bytes data) override;

  Use<Fabric> fabric_;
  Executor executor_;
  Use<Eq> events_;
  OwnedInfo info_;
  Address name_;
  int backlog_ = Connector::kBacklog;
  std::vector<Port> ports_;
  // Bound, or listening.
  AllocRef listener_;
  bool listening_ = false;
};

}  // namespace lazyverbs
