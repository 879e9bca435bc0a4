#pragma once

#include <mutex>
#include <optional>
#include <unordered_map>

#include "mr/region.hpp"
#include "util/roster.hpp"

namespace lazyverbs {

// A domain's regions. Workers reach them through their views. It is safe from any thread, but what
// changes a region visits the workers that have used it, and so must hold no worker's lock.
class MrMap : Immovable {
 public:
  // A worker that may have a copy of a region.
  class User {
   public:
    // Under its lock: it drops the copy, and takes back what it has told its peers.
    virtual void forget_region(uint64_t handle) noexcept = 0;

   protected:
    ~User() = default;
  };
  using Users = Roster<User>;

  explicit MrMap(MrMode mode) : mode_(mode) {}

  const MrMode& mode() const { return mode_; }
  Users& users() { return users_; }

  // Random, so that neither an old key nor another domain's fits. `bits` are region_key's.
  uint64_t unused_handle(uint64_t bits);
  // False if its key is taken.
  [[nodiscard]] bool insert(const Region& region);
  // No worker touches its memory afterwards.
  void erase(uint64_t handle) noexcept;
  void set_write_counter(uint64_t handle, Counter& counter) noexcept;
  // Its mappings may have changed in ways that nothing reports.
  void refresh(uint64_t handle) noexcept;

  // For a user, under its lock. It hears if the region changes.
  std::optional<Region> copy_by_handle(uint64_t handle, const Users::Member& user);
  std::optional<Region> copy_by_key(uint64_t key, const Users::Member& user);

 private:
  struct Entry {
    Region region;
    Users::Mask users = 0;
    bool is_closing = false;
  };

  static std::optional<Region> copy_of(Entry& entry, const Users::Member& user);
  template <class Change>
  void change(uint64_t handle, Change apply) noexcept;

  const MrMode mode_;
  Users users_;
  std::mutex mutex_;
  std::unordered_map<uint64_t, Entry> by_handle_;
  // Only for the application's own keys.
  std::unordered_map<uint64_t, Entry*> by_key_;
};

}  // namespace lazyverbs
