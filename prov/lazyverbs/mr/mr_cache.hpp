#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "mr/mem_monitor.hpp"
#include "mr/mr_cache_key.hpp"
#include "util/async_thread.hpp"
#include "util/list.hpp"

namespace lazyverbs {

class MrCacheView;

// Keeps a domain's registrations for a while, in case the buffers come again. A registration that
// is in use outlives its entry. Workers reach it through their views, and it is safe from any
// thread.
class MrCache : Immovable {
 public:
  struct Counts {
    uint64_t hits = 0;
    uint64_t misses = 0;
    // Entries dropped because their memory changed.
    uint64_t invalidations = 0;
  };

  // Each of the `rails` may pin an entry again.
  MrCache(AsyncThread& async_thread, MemMonitor& monitor, size_t rails = 1);
  ~MrCache();

  // Drops the entries that no transfer uses. False if there were none.
  bool drop_idle();
  Counts counts();

  // With `is_allocated`, the application promises to keep the pages until the region is removed.
  // Transfers that bring the descriptor are then cached without the kernel's help.
  MrDesc add_region(AddressRange range, bool is_allocated);
  void remove_region(MrDesc desc);
  // Its pages may have changed after all.
  void refresh_region(MrDesc desc);

 private:
  friend class MrCacheView;
  using Key = MrCacheKey;
  using Group = Key::Group;
  // A bit for each view that may have a copy.
  using Views = uint64_t;

  // Listed with the least recently used first, as far as that is known here.
  struct Entry : ListNode<> {
    Key key;
    std::shared_ptr<const Registration> registration;
    Views views = 0;
    unsigned idle_sweeps = 0;
  };
  // A registration that is being made, outside the lock.
  struct Pending : ListNode<> {
    explicit Pending(BiasedLock& its_lock) : lock(its_lock) {}
    ~Pending();

    BiasedLock& lock;
    Key key{};
    bool is_wanted = false;
    // Only its own thread's. The links also change with its neighbours.
    bool is_listed = false;
  };
  struct Region {
    AddressRange range;
    bool is_allocated = false;
    Views views = 0;
  };

  struct Budget {
    const size_t limit;
    size_t bytes = 0;
  };

  Budget& budget_for(AddressRange range) {
    return is_device_address(reinterpret_cast<void*>(range.begin)) ? device_ : host_;
  }

  // These are for a view, which holds its worker's lock but not its own mutex.
  size_t add_view(MrCacheView& view);
  void remove_view(MrCacheView& view);
  void copy_region(MrCacheView& view, uintptr_t region);
  // Whether it has that entry, or room for it.
  bool could_take(const Key& wanted);
  // It may throw. The view gets a copy of the entry, if there is one afterwards.
  Result<MemHandle> reg(MrCacheView& view, const PdRef& pd, Key wanted);

  // The rest runs under the lock.
  template <class Visit>
  void for_each_view(Views views, Visit visit);
  template <class Visit>
  void for_each_lease(const Entry& entry, Visit visit);
  MemHandle lend(MrCacheView& view, Entry& entry);
  void note_use(Entry& entry);
  bool forget_changed();
  bool catch_up(MrCacheView& view, bool is_watched);
  AddressRange merge(const Key& key);
  Entry& keep(const Key& key, std::shared_ptr<const Registration> registration);
  bool is_idle(const Entry& entry);
  bool take_use(const Entry& entry);
  void drop(Entry& entry);
  // Those that overlap the key, each of which goes to `visit` first.
  template <class Visit>
  void drop_entries(const Key& key, Visit visit);
  // The same, and what is being registered there is not going to be kept.
  template <class Visit>
  void drop_overlapping(const Key& key, Visit visit);
  template <class Unwanted>
  size_t drop_if(Unwanted unwanted);
  void drop_region(uintptr_t region);
  void sweep();

  const Executor executor_;
  MemMonitor& monitor_;
  uint64_t position_ = 0;
  uint64_t forks_seen_ = 0;
  Budget host_;
  // `ulimit -l` does not count that.
  Budget device_;
  // Of the entries since there were none.
  size_t longest_ = 0;
  std::map<Key, Entry> entries_;
  List<Entry> by_age_;
  List<Pending> pending_;
  std::unordered_map<uintptr_t, Region> regions_;
  const uintptr_t first_region_;
  uintptr_t next_region_;
  // Some are null.
  std::vector<MrCacheView*> views_;
  Counts counts_;
  Timer sweep_;
};

}  // namespace lazyverbs
