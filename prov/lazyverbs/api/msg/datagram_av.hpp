#pragma once

#include <queue>

#include "api/av.hpp"
#include "msg/datagram_port.hpp"

namespace lazyverbs {

// The address vector of DGRAM endpoints.
class DatagramAv final : public Av {
 public:
  struct Peer {
    msg::DatagramName name;
    // Made at first use, for sends from that GID and in that class.
    ibv_ah* handle = nullptr;
    uint8_t gid_index = 0;
    uint8_t traffic_class = 0;
  };

  DatagramAv(Domain& domain, const fi_av_attr& attributes, void* context)
      : Av(domain, attributes, context) {}
  ~DatagramAv() override;

  // These need the lock.
  Peer* at(fi_addr_t index);
  [[nodiscard]] int make_handle(const PdRef& pd, const msg::DatagramSource& source, Peer& peer);

 private:
  size_t address_size() const override { return sizeof(msg::DatagramName); }
  fi_addr_t insert_one(const void* address) override;
  fi_addr_t insert_service(const Address& address) override;
  bool remove_one(fi_addr_t index) override;
  bool copy_one(fi_addr_t index, void* buffer, size_t* room) const override;
  std::string text_of(const void* address) const override;

  std::vector<std::optional<Peer>> peers_;
  std::priority_queue<fi_addr_t, std::vector<fi_addr_t>, std::greater<>> free_indices_;
  std::unique_ptr<msg::AddressHandles> handles_ = std::make_unique<msg::AddressHandles>();
};

}  // namespace lazyverbs
