// Keys differ by adapter. The provider and its peers name memory by its registration on a domain's
// own port, and other rails get a replica of that when they first need one.
#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "util/async_thread.hpp"
#include "util/bytes.hpp"
#include "util/settings.hpp"
#include "verbs/iova_space.hpp"
#include "verbs/registration.hpp"

namespace lazyverbs {

class Rails;

// Those of one registration. They end with it. It is safe from any thread.
class Replicas : Immovable {
 public:
  struct Keys {
    uint32_t local;
    uint32_t remote;
  };

  Replicas(Rails& rails, MutableBytes memory, uint64_t iova, unsigned access)
      : rails_(rails), memory_(memory), iova_(iova), access_(access) {}

  uint64_t iova() const { return iova_; }
  size_t size() const { return memory_.size(); }

  // Nothing if the memory cannot be pinned on that rail, which is logged now and then.
  std::optional<Keys> on(size_t rail) noexcept;

  // For a peer's access that no adapter can serve. If the registration allows it, this gives what
  // `use` says of those bytes, and the registration lasts until then.
  template <class Use>
  bool with_bytes(uint64_t address, size_t size, bool is_write, Use use) {
    const std::lock_guard guard(mutex_);
    const uint64_t offset = address - iova_;
    return !is_closed_ &&
           (access_ & (is_write ? IBV_ACCESS_REMOTE_WRITE : IBV_ACCESS_REMOTE_READ)) != 0 &&
           size <= memory_.size() && offset <= memory_.size() - size &&
           use(memory_.subspan(offset, size));
  }

  void close() noexcept;

 private:
  Registration pin(size_t rail);

  Rails& rails_;
  const MutableBytes memory_;
  const uint64_t iova_;
  const unsigned access_;
  std::mutex mutex_;
  bool is_closed_ = false;
  std::array<Registration, kMaxRails> by_rail_;
  std::array<Clock::time_point, kMaxRails> refused_until_{};
};

// Nothing if the memory cannot be pinned on that rail.
inline std::optional<uint32_t> local_key_on(const Registration& memory, size_t rail) {
  if (rail == 0) return memory->lkey;
  const std::optional<Replicas::Keys> keys = memory.replicas()->on(rail);
  return keys ? std::optional(keys->local) : std::nullopt;
}

// Finds the replicas of a domain's registrations by the rkeys that peers know.
class ReplicaTable : Immovable {
 public:
  explicit ReplicaTable(Rails& rails) : rails_(rails) {}

  Rails& rails() const { return rails_; }
  // As register_memory().
  Result<Registration> add(const PdRef& pd, const void* base, size_t size, unsigned access,
                           std::optional<uint64_t> iova);
  // Null unless peers have access under that key.
  std::shared_ptr<Replicas> find(uint32_t rkey);

 private:
  Rails& rails_;
  // Peers keep the keys of replicas, and tell by the address whether one is still that of an rkey.
  IovaSpace fragment_iovas_{IovaSpace::kOfFragments};
  std::mutex mutex_;
  std::unordered_map<uint32_t, std::shared_ptr<Replicas>> by_rkey_;
};

// As register_memory(), for memory that transfers may use on any rail. It may throw. Without an
// `iova`, what peers can only read may get one.
inline Result<Registration> register_for_rails(const PdRef& pd, const void* base, size_t size,
                                               unsigned access, std::optional<uint64_t> iova = {}) {
  ReplicaTable* table = pd.replica_table();
  return table != nullptr ? table->add(pd, base, size, access, iova)
                          : register_memory(pd, base, size, access, iova);
}

}  // namespace lazyverbs
