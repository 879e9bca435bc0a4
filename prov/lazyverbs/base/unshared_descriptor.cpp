#include "base/unshared_descriptor.hpp"

#include <pthread.h>

namespace lazyverbs {
namespace {

List<UnsharedDescriptor>& unshared_descriptors() {
  static List<UnsharedDescriptor> list;
  return list;
}

}  // namespace

std::mutex& UnsharedDescriptor::mutex() {
  static constinit std::mutex instance;
  return instance;
}

void UnsharedDescriptor::handle_forks() {
  pthread_atfork([] { mutex().lock(); }, [] { mutex().unlock(); },
                 [] {
                   while (!unshared_descriptors().empty()) unshared_descriptors().front().note({});
                   mutex().unlock();
                 });
}

// The caller holds the mutex.
void UnsharedDescriptor::note(Descriptor descriptor) {
  detach();
  descriptor_ = std::move(descriptor);
  if (descriptor_) unshared_descriptors().push_back(*this);
}

UnsharedDescriptor& UnsharedDescriptor::operator=(UnsharedDescriptor&& other) noexcept {
  const std::lock_guard lock(mutex());
  other.detach();
  note(std::move(other.descriptor_));
  return *this;
}

UnsharedDescriptor::~UnsharedDescriptor() {
  if (!descriptor_) return;
  const std::lock_guard lock(mutex());
  note({});
}

}  // namespace lazyverbs
