#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "cq/counter.hpp"

namespace lazyverbs {

// The counters that have been bound to a domain's regions. An access may come through any endpoint
// that is a target, so from the first counter on, all of those share one lock with the counters.
class RegionCounters : Immovable {
 public:
  // An endpoint that counts in them. It begins and ends outside any worker's lock.
  class Target : public ListNode<> {
   public:
    Target(RegionCounters& counters, std::shared_ptr<BiasedLock> lock);
    ~Target();

   private:
    friend class RegionCounters;

    RegionCounters& counters_;
    const std::shared_ptr<BiasedLock> lock_;
  };

  // `lock` is the counter's. The caller of these two holds no worker's lock.
  [[nodiscard]] int add(Counter& counter, const std::shared_ptr<BiasedLock>& lock);
  void remove(Counter& counter, BiasedLock& lock);

  // The rest is for the Reporters of targets, under their locks. Each counter drives these sources,
  // and waits for these descriptors.
  const std::vector<Counter*>& counters() const { return counters_; }
  void add_source(ProgressSource& source);
  void remove_source(ProgressSource& source);
  void add_descriptor(int fd);
  void remove_descriptor(int fd);

 private:
  // Taken before the workers' locks.
  std::mutex targets_mutex_;
  List<Target> targets_;
  std::shared_ptr<BiasedLock> common_lock_;

  std::vector<Counter*> counters_;
  // For the time before the first counter.
  std::mutex sources_mutex_;
  std::vector<ProgressSource*> sources_;
  std::vector<int> descriptors_;
};

}  // namespace lazyverbs
