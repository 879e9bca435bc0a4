#include "cq/region_counters.hpp"

#include <algorithm>

namespace lazyverbs {

RegionCounters::Target::Target(RegionCounters& counters, std::shared_ptr<BiasedLock> lock)
    : counters_(counters), lock_(std::move(lock)) {
  const std::lock_guard guard(counters.targets_mutex_);
  counters.targets_.push_back(*this);
  if (counters.common_lock_) BiasedLock::merge(counters.common_lock_, lock_);
}

RegionCounters::Target::~Target() {
  const std::lock_guard guard(counters_.targets_mutex_);
  unlink();
}

int RegionCounters::add(Counter& counter, const std::shared_ptr<BiasedLock>& lock) {
  const std::lock_guard no_new_targets(targets_mutex_);
  if (!common_lock_) {
    common_lock_ = lock;
    for (const Target& target : targets_) BiasedLock::merge(lock, target.lock_);
  }
  BiasedLock::merge(common_lock_, lock);

  const BiasedLock::Guard guard(*lock);
  if (std::ranges::count(counters_, &counter) == 0) counters_.push_back(&counter);
  for (ProgressSource* source : sources_) counter.attach(*source);
  // A thread that sleeps on it has armed none of them.
  counter.waiter().keep_awake();
  for (const int fd : descriptors_) {
    if (const int error = counter.waiter().watch(fd)) return error;
  }
  return 0;
}

void RegionCounters::remove(Counter& counter, BiasedLock& lock) {
  const BiasedLock::Guard guard(lock);
  std::erase(counters_, &counter);
}

void RegionCounters::add_source(ProgressSource& source) {
  const std::lock_guard guard(sources_mutex_);
  sources_.push_back(&source);
}

void RegionCounters::remove_source(ProgressSource& source) {
  const std::lock_guard guard(sources_mutex_);
  std::erase(sources_, &source);
}

void RegionCounters::add_descriptor(int fd) {
  const std::lock_guard guard(sources_mutex_);
  descriptors_.push_back(fd);
}

void RegionCounters::remove_descriptor(int fd) {
  const std::lock_guard guard(sources_mutex_);
  std::erase(descriptors_, fd);
}

}  // namespace lazyverbs
