#pragma once

#include "api/data_object.hpp"
#include "cq/counter.hpp"

namespace lazyverbs {

class Cntr final : public ObjectWith<fid_cntr>, public Waitable, public DataObject {
 public:
  static int open(Domain& domain, const fi_cntr_attr& attributes, fid_cntr** result, void* context);

  ~Cntr() override;

  Counter& counter() { return counter_; }
  // It is being bound to a region. The caller holds no lock.
  [[nodiscard]] int count_regions();

  int try_wait() override;
  bool has_events() override;

 private:
  Cntr(Domain& domain, void* context);

  int control(int command, void* argument) override;
  uint64_t read();
  uint64_t read_errors();
  int add(uint64_t value);
  int set(uint64_t value);
  int add_errors(uint64_t value);
  int set_errors(uint64_t value);
  int wait(uint64_t threshold, int timeout);

  Counter counter_;
  std::atomic<bool> counts_regions_ = false;
  // What the application last saw.
  uint64_t successes_seen_ = 0;
  uint64_t errors_seen_ = 0;
  std::pair<uint64_t, uint64_t> last_polled_;
  BiasedLock::Gate gate_of_poll_sets_{gate().lock(), domain().callers_through_several()};
};

}  // namespace lazyverbs
