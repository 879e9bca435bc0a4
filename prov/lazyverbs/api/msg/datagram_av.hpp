#pragma once

#include <atomic>
#include <queue>

#include "api/av.hpp"
#include "msg/datagram_port.hpp"

namespace lazyverbs {

// The address vector of DGRAM endpoints.
class DatagramAv final : public Av {
 public:
  DatagramAv(Domain& domain, const fi_av_attr& attributes, void* context)
      : Av(domain, attributes, context) {}
  // These are for endpoints, which keep what they learn until the count of removals changes.
  uint64_t removals() const { return removals_.load(std::memory_order_acquire); }
  std::optional<msg::DatagramName> at(fi_addr_t index) const;
  // Puts in the whole name of the endpoint that has answered for `service`.
  void resolve(fi_addr_t index, const Address& service, const msg::DatagramName& name);
  Result<ibv_ah*> handle_to(const PdRef& pd, const msg::DatagramSource& source,
                            const msg::DatagramName& peer);

 private:
  size_t address_size() const override { return sizeof(msg::DatagramName); }
  fi_addr_t insert_one(const void* address) override;
  fi_addr_t insert_service(const Address& address) override;
  bool remove_one(fi_addr_t index) override;
  bool copy_one(fi_addr_t index, void* buffer, size_t* room) const override;
  std::string text_of(const void* address) const override;

  std::optional<msg::DatagramName> entry_at(fi_addr_t index) const {
    return index < peers_.size() ? peers_[index] : std::nullopt;
  }

  std::vector<std::optional<msg::DatagramName>> peers_;
  std::priority_queue<fi_addr_t, std::vector<fi_addr_t>, std::greater<>> free_indices_;
  msg::AddressHandles handles_;
  alignas(kCacheLine) std::atomic<uint64_t> removals_ = 0;
};

}  // namespace lazyverbs
