#pragma once

#include "api/data_object.hpp"
#include "cq/completion_queue.hpp"

namespace lazyverbs {

class Cq final : public ObjectWith<fid_cq>, public Waitable, public DataObject {
 public:
  static int open(Domain& domain, fi_cq_attr& attributes, fid_cq** result, void* context);

  CompletionQueue& queue() { return queue_; }
  int try_wait() override;
  bool has_events() override;

 private:
  Cq(Domain& domain, size_t entry_size, void* context);

  int control(int command, void* argument) override;
  static BiasedLock::Gate& gate_of(fid_cq* cq) { return static_cast<Cq&>(*cq).gate(); }
  [[gnu::always_inline]] static ssize_t read(fid_cq* cq, void* entries, size_t count) {
    return static_cast<Cq&>(*cq).queue_.read(entries, count);
  }
  ssize_t read_from(void* entries, size_t count, fi_addr_t* sources);
  ssize_t read_error(fi_cq_err_entry* entry, uint64_t flags);
  ssize_t wait_and_read(void* entries, size_t count, const void* condition, int timeout);
  ssize_t wait_and_read_from(void* entries, size_t count, fi_addr_t* sources, const void* condition,
                             int timeout);
  int signal();

  CompletionQueue queue_;
  // A signal ends the waits under way, or if there is none, the next.
  uint64_t signals_ = 0;
  bool signal_pending_ = false;
  BiasedLock::Gate gate_of_poll_sets_{gate().lock(), domain().callers_through_several()};
  // What the last error entry points at.
  SocketAddress error_address_{};
};

}  // namespace lazyverbs
