#include "api/cntr.hpp"
#include "api/endpoint.hpp"

#include <thread>

namespace lazyverbs {

Cntr::Cntr(Domain& domain, void* context)
    : ObjectWith(FI_CLASS_CNTR, context), DataObject(domain, domain.callers()) {
  static constinit auto operations = make_table<fi_ops_cntr>([](fi_ops_cntr& table) {
    table.read = Entry<&Cntr::read>::call;
    table.readerr = Entry<&Cntr::read_errors>::call;
    table.add = Entry<&Cntr::add>::call;
    table.set = Entry<&Cntr::set>::call;
    table.wait = Entry<&Cntr::wait>::blocking_call;
    table.adderr = Entry<&Cntr::add_errors>::call;
    table.seterr = Entry<&Cntr::set_errors>::call;
  });
  ops = &operations;
}

int Cntr::open(Domain& domain, const fi_cntr_attr& attributes, fid_cntr** result, void* context) {
  if (domain.is_direct()) return report_unsupported();
  if (attributes.events != FI_CNTR_EVENTS_COMP || attributes.flags != 0) {
    LV_WARN(CNTR, "a counter counts completions; give FI_CNTR_EVENTS_COMP and no flags");
    return -FI_EINVAL;
  }
  std::unique_ptr<Cntr> counter(new Cntr(domain, context));
  if (const int error = open_waiter(counter->counter_.waiter(), attributes.wait_obj)) return error;
  *result = counter.release();
  return 0;
}

Cntr::~Cntr() {
  if (counts_regions_) domain().region_counters().remove(counter_, lock());
}

int Cntr::count_regions() {
  counts_regions_ = true;
  return domain().region_counters().add(counter_, gate().lock());
}

int Cntr::control(int command, void* argument) {
  // There are no default flags that a counter could have.
  if ((command == FI_GETOPSFLAG || command == FI_SETOPSFLAG) && argument != nullptr) {
    uint64_t& flags = *static_cast<uint64_t*>(argument);
    if (command == FI_GETOPSFLAG) flags = 0;
    return flags == 0 ? 0 : refuse_flags(flags);
  }
  return describe_waiter(counter_.waiter(), command, argument);
}

uint64_t Cntr::read() {
  const BiasedLock::FastGuard guard(gate());
  counter_.progress();
  return successes_seen_ = counter_.successes();
}

uint64_t Cntr::read_errors() {
  const BiasedLock::FastGuard guard(gate());
  counter_.progress();
  return errors_seen_ = counter_.errors();
}

int Cntr::add(uint64_t value) {
  const BiasedLock::Guard guard(lock());
  counter_.set_successes(counter_.successes() + value);
  return 0;
}

int Cntr::set(uint64_t value) {
  const BiasedLock::Guard guard(lock());
  counter_.set_successes(value);
  return 0;
}

int Cntr::add_errors(uint64_t value) {
  const BiasedLock::Guard guard(lock());
  counter_.set_errors(counter_.errors() + value);
  return 0;
}

int Cntr::set_errors(uint64_t value) {
  const BiasedLock::Guard guard(lock());
  counter_.set_errors(errors_seen_ = value);
  return 0;
}

// An error ends the wait if the application has not heard of it, even one from before the call:
// it may be the end of the very operation that is awaited.
int Cntr::wait(uint64_t threshold, int timeout) {
  const bool sleeps = counter_.waiter().is_open() && timeout != 0;
  std::optional<uint64_t> known_errors;
  const auto poll = [&]() -> std::optional<int> {
    if (!known_errors) known_errors = errors_seen_;
    if (counter_.successes() < threshold)
      sleeps ? counter_.prepare_to_sleep() : counter_.progress();
    successes_seen_ = counter_.successes();
    if (successes_seen_ >= threshold) return 0;
    errors_seen_ = counter_.errors();
    return errors_seen_ != *known_errors ? std::optional(-FI_EAVAIL) : std::nullopt;
  };
  const Deadline deadline(timeout);
  if (sleeps) {
    // fi_cntr(3) has no result for a signal, and programs take any but 0 for a failure.
    return counter_.waiter()
        .block(gate(), deadline, Waiter::OnSignal::SleepOn, poll)
        .value_or(-FI_ETIMEDOUT);
  }
  for (;; std::this_thread::yield(), pthread_testcancel()) {
    const BiasedLock::FastGuard guard(gate());
    if (const std::optional<int> result = poll()) return *result;
    if (timeout == 0 || deadline.milliseconds_left() == 0) return -FI_ETIMEDOUT;
  }
}

bool Cntr::has_events() {
  const BiasedLock::FastGuard guard(gate_of_poll_sets_);
  counter_.progress();
  const std::pair now(counter_.successes(), counter_.errors());
  return std::exchange(last_polled_, now) != now;
}

int Cntr::try_wait() {
  if (!counter_.waiter().is_open()) return refuse_to_wait();
  const BiasedLock::Guard guard(lock());
  counter_.prepare_to_sleep();
  const bool has_events =
      std::exchange(successes_seen_, counter_.successes()) != counter_.successes();
  if (std::exchange(errors_seen_, counter_.errors()) != counter_.errors() || has_events) {
    return -FI_EAGAIN;
  }
  counter_.waiter().arm();
  return 0;
}

}  // namespace lazyverbs
