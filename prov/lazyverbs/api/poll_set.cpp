#include "api/poll_set.hpp"

namespace lazyverbs {

PollSet::PollSet(Domain& domain) : ObjectWith(FI_CLASS_POLL, nullptr), domain_(domain) {
  static constinit auto operations = make_table<fi_ops_poll>([](fi_ops_poll& table) {
    table.poll = Entry<&PollSet::poll>::call;
    table.poll_add = Entry<&PollSet::add>::call;
    table.poll_del = Entry<&PollSet::remove>::call;
  });
  ops = &operations;
}

int PollSet::open(Domain& domain, const fi_poll_attr& attributes, fid_poll** result) {
  if (attributes.flags != 0) {
    LV_WARN(DOMAIN, "a poll set takes no flags; pass 0");
    return -FI_EBADFLAGS;
  }
  *result = new PollSet(domain);
  return 0;
}

int PollSet::poll(void** contexts, int room) {
  const std::lock_guard guard(mutex_);
  int found = 0;
  for (const Member& member : members_) {
    const std::shared_ptr<Waitable> waitable = member.waitable.lock();
    if (found < room && waitable && waitable->has_events())
      contexts[found++] = member.face->context;
  }
  return found;
}

int PollSet::add(::fid* member, uint64_t /*flags*/) {
  auto* waitable = as<Waitable>(member);
  if (waitable == nullptr) {
    LV_WARN(DOMAIN, "cannot poll that object; give queues and counters of this provider");
    return -FI_EINVAL;
  }
  const std::lock_guard guard(mutex_);
  std::erase_if(members_, [&](const Member& each) { return each.face == member; });
  members_.push_back({member, waitable->while_open()});
  return 0;
}

int PollSet::remove(::fid* member, uint64_t /*flags*/) {
  const std::lock_guard guard(mutex_);
  std::erase_if(members_, [&](const Member& each) { return each.face == member; });
  return 0;
}

}  // namespace lazyverbs
