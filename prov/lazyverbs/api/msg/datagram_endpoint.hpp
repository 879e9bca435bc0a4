#pragma once

#include <map>

#include "api/msg/datagram_av.hpp"
#include "api/msg/shared_receive_context.hpp"
#include "msg/name_service.hpp"

namespace lazyverbs {

// FI_EP_DGRAM. Its name is its queue pair's, so enabling it opens the device.
class DatagramEndpoint final : public DirectEndpoint {
 public:
  static int open(Domain& domain, const fi_info& info, fid_ep** result, void* context);
  ~DatagramEndpoint() override;

 private:
  struct Destination {
    ibv_ah* handle = nullptr;
    uint32_t qp_number = 0;
  };

  // All that exists only once it is enabled.
  struct Opened {
    explicit Opened(const Executor& executor) : wake(executor, [] {}) {}

    Timer wake;
    std::unique_ptr<msg::Qp> qp;
    msg::DatagramSource source;
    std::unique_ptr<msg::NameServer> name_server;
    std::map<Address, msg::NameLookup> lookups;
    // By index, for those that it has sent to since the address vector's last removal.
    std::vector<Destination> destinations;
    uint64_t removals_seen = 0;
  };

  DatagramEndpoint(Domain& domain, const fi_info& info, const Address& local, void* context);

  int on_enable() override;
  // Nothing tells a sender of a datagram's fate.
  uint64_t unkept_flags() const override {
    return DirectEndpoint::unkept_flags() | FI_DELIVERY_COMPLETE | FI_FENCE;
  }
  int bind_other(Object& other) override;
  int get_name(void* buffer, size_t* room);
  int send(ibv_send_wr& request, const msg::Buffer& buffer, fi_addr_t destination,
           Completion comp) override;
  int receive(const msg::Buffer& buffer, void* context, uint64_t flags) override;
  Result<Destination> destination_at(fi_addr_t index);
  Result<msg::DatagramName> look_up(const Address& remote);

  // Unset on a port without an IP address.
  Address local_;
  DatagramAv* av_ = nullptr;
  SharedReceiveContext* shared_context_ = nullptr;
  std::unique_ptr<Opened> opened_;
};

}  // namespace lazyverbs
