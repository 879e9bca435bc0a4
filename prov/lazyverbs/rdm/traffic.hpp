#pragma once

#include <array>

#include "transport/ep.hpp"
#include "util/roster.hpp"

namespace lazyverbs {

enum class Protocol : uint8_t { Eager, Rendezvous, Rma, Atomic };

inline std::optional<Protocol> if_accepted(bool accepted, Protocol protocol) {
  return accepted ? std::optional(protocol) : std::nullopt;
}

// The operations that an endpoint has taken on, by transport and protocol.
class Traffic {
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
  // It begins and ends under the worker's lock.
  class Account : Immovable {
   public:
    Account(TrafficLedger& ledger, const Traffic& traffic, std::shared_ptr<BiasedLock> lock)
        : ledger_(ledger), traffic_(traffic), member_(ledger.open_, traffic, std::move(lock)) {}
    ~Account() {
      const std::lock_guard guard(ledger_.mutex_);
      traffic_.add_to(ledger_.closed_);
      ++ledger_.closings_;
    }

   private:
    TrafficLedger& ledger_;
    const Traffic& traffic_;
    const Roster<const Traffic>::Member member_;
  };

  // The caller holds no worker's lock.
  Traffic::Counts total() {
    // An account that closes meanwhile might be missed.
    for (std::unique_lock lock(mutex_);;) {
      Traffic::Counts counts = closed_;
      const uint64_t closings = closings_;
      lock.unlock();
      open_.visit_all([&](const Traffic& traffic) { traffic.add_to(counts); });
      lock.lock();
      if (closings == closings_) return counts;
    }
  }

 private:
  Roster<const Traffic> open_;
  std::mutex mutex_;
  Traffic::Counts closed_{};
  uint64_t closings_ = 0;
};

}  // namespace lazyverbs
