#pragma once

#include <mutex>
#include <vector>

#include "api/domain.hpp"

namespace lazyverbs {

// fi_poll_open: drives several queues and counters, and says which have events.
class PollSet final : public ObjectWith<fid_poll> {
 public:
  static int open(Domain& domain, const fi_poll_attr& attributes, fid_poll** result);

 private:
  struct Member {
    ::fid* face;
    std::weak_ptr<Waitable> waitable;
  };

  explicit PollSet(Domain& domain);

  int poll(void** contexts, int room);
  int add(::fid* member, uint64_t flags);
  int remove(::fid* member, uint64_t flags);

  Use<Domain> domain_;
  // Taken before the members' locks.
  std::mutex mutex_;
  std::vector<Member> members_;
};

}  // namespace lazyverbs
