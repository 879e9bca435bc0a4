#include "faults/support/audit.hpp"

#include "faults/support/fault_node.hpp"
#include "faults/wrapper/control.hpp"
#include "support/files.hpp"
#include "support/shared_memory.hpp"

namespace faults {
namespace {

size_t thread_count() { return find_paths("/proc/self/task/*").size(); }

}  // namespace

size_t open_descriptors() { return find_paths("/proc/self/fd/*").size() - (2 * open_contexts()); }

Audit::Audit() {
  load_provider();
  wrapper::watch_heap();
  descriptors_ = open_descriptors();
  threads_ = thread_count();
}

void Audit::expect_nothing_held(Where where) const {
  const Note note(where);
  CHECK_EQ(wrapper::held_objects(), "");
  CHECK_EQ(open_descriptors(), descriptors_);
  CHECK_EQ(pinned_bytes(), 0);
  CHECK_EQ(count_shared_mappings(), 0);
}

void Audit::expect_no_trace(Where where) const {
  const Note note(where);
  expect_nothing_held();
  wait_until("the provider's threads to end", [&] { return thread_count() <= threads_; });
  ResourceCounter().count().expect_none();
}

}  // namespace faults
