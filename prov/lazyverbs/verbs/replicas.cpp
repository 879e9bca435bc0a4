#include "verbs/replicas.hpp"

#include "util/log.hpp"
#include "verbs/rails.hpp"

namespace lazyverbs {

// Pinning can take long, and may end other registrations to make room, so it is outside the mutex.
std::optional<Replicas::Keys> Replicas::on(size_t rail) noexcept try {
  std::unique_lock lock(mutex_);
  if (!by_rail_[rail] && !is_closed_ && Clock::now() >= refused_until_[rail]) {
    lock.unlock();
    Registration fresh = pin(rail);
    lock.lock();
    if (!fresh) refused_until_[rail] = Clock::now() + std::chrono::seconds(1);
    if (!by_rail_[rail] && !is_closed_) by_rail_[rail] = std::move(fresh);
  }
  if (!by_rail_[rail]) return std::nullopt;
  return Keys{by_rail_[rail]->lkey, by_rail_[rail]->rkey};
} catch (const std::bad_alloc&) {
  return std::nullopt;
}

Registration Replicas::pin(size_t rail) {
  auto pd = rails_.protection(rail).acquire();
  if (!pd) return {};
  const bool is_device = is_device_address(memory_.data());
  auto replica = is_device || rails_.makes_room_for(size())
                     ? register_memory(*pd, memory_.data(), size(), access_, iova_)
                     : Failure{-FI_ENOMEM};
  if (replica) return replica.take();
  if (is_device) {
    LV_WARN_SPARSE(
        MR,
        "%s cannot register %zu bytes of device memory as a further rail (%s), so they go by "
        "another or through the host; for full speed, take it out of FI_LAZYVERBS_RAILS",
        pd->context().name(), size(), describe(replica.error()));
    return {};
  }
  LV_WARN_SPARSE(
      MR,
      "%s cannot register %zu bytes as a further rail (%s), so they go by another or are "
      "copied; for full speed, raise ulimit -l, against which each rail counts",
      pd->context().name(), size(), describe(replica.error()));
  return {};
}

void Replicas::close() noexcept {
  const std::lock_guard guard(mutex_);
  is_closed_ = true;
  for (Registration& replica : by_rail_) replica = {};
}

Result<Registration> ReplicaTable::add(const PdRef& pd, const void* base, size_t size,
                                       unsigned access, std::optional<uint64_t> iova) {
  const auto address = reinterpret_cast<uintptr_t>(base);
  const unsigned remote = access & (IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);
  if (!iova)
    iova = remote == IBV_ACCESS_REMOTE_READ ? fragment_iovas_.take(address, size) : address;
  if (!is_device_address(base) && !rails_.makes_room_for(size)) return Failure{-FI_ENOMEM};
  auto registration = register_memory(pd, base, size, access, iova);
  if (!registration) return registration;

  const uint32_t rkey = (*registration)->rkey;
  const auto replicas = std::make_shared<Replicas>(
      rails_, MutableBytes(reinterpret_cast<std::byte*>(address), size), *iova, access);
  registration->attach({replicas.get(), [this, replicas, rkey](Replicas* /*same*/) {
                          replicas->close();
                          const std::lock_guard guard(mutex_);
                          by_rkey_.erase(rkey);
                        }});
  const std::lock_guard guard(mutex_);
  if (remote != 0) by_rkey_[rkey] = replicas;
  return registration;
}

std::shared_ptr<Replicas> ReplicaTable::find(uint32_t rkey) {
  const std::lock_guard guard(mutex_);
  const auto found = by_rkey_.find(rkey);
  return found != by_rkey_.end() ? found->second : nullptr;
}

}  // namespace lazyverbs
