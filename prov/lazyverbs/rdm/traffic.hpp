#pragma once

#include <array>

#include "transport/ep.hpp"
#include "util/list.hpp"

namespace lazyverbs {

enum class Protocol : uint8_t { Eager, Rendezvous, Rma, Atomic };

inline std::optional<Protocol> if_accepted(bool accepted, Protocol protocol) {
  return accepted ? std::optional(protocol) : std::nullopt;
}

// The operations that an endpoint has taken on, by transport and protocol.
class Traffic : public ListNode<> {
 public:
  static constexpr size_t kProtocols = 4;
  struct Count {
    uint64_t operations = 0;
    uint64_t bytes = 0;
  };
  using Counts = std::array<std::array<Count, kProtocols>, kMaxTransports>;

  [[gnu::always_inline]] void add(TransportId transport, Protocol protocol, size_t bytes) {
    Count& count = counts_[transport][static_cast<size_t>(protocol)];
    ++count.operations;
    count.bytes += bytes;
  }

  void add_to(Counts& total) const {
    for (size_t transport = 0; transport < kMaxTransports; ++transport) {
      for (size_t protocol = 0; protocol < kProtocols; ++protocol) {
        total[transport][protocol].operations += counts_[transport][protocol].operations;
        total[transport][protocol].bytes += counts_[transport][protocol].bytes;
      }
    }
  }

 private:
  Counts counts_{};
};

// That of a domain's endpoints, open and closed.
class TrafficLedger : Immovable {
 public:
  void open(Traffic& traffic) { open_.push_back(traffic); }
  void close(Traffic& traffic) {
    traffic.detach();
    traffic.add_to(closed_);
  }
  Traffic::Counts total() {
    Traffic::Counts counts = closed_;
    for (const Traffic& traffic : open_) traffic.add_to(counts);
    return counts;
  }

 private:
  List<Traffic> open_;
  Traffic::Counts closed_{};
};

}  // namespace lazyverbs
