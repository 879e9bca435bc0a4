#include "api/cq.hpp"

namespace lazyverbs {
namespace {

// Beyond the largest, a size is more likely a way to say "plenty". The queue still grows to it.
size_t entries_to_reserve(size_t wanted) {
  constexpr size_t kDefault = 1024;
  constexpr size_t kLargest = 131072;
  return wanted == 0 ? kDefault : std::min(wanted, kLargest);
}

size_t entry_size_of(fi_cq_format format) {
  switch (format) {
    case FI_CQ_FORMAT_CONTEXT:
      return sizeof(fi_cq_entry);
    case FI_CQ_FORMAT_MSG:
      return sizeof(fi_cq_msg_entry);
    case FI_CQ_FORMAT_DATA:
      return sizeof(fi_cq_data_entry);
    case FI_CQ_FORMAT_TAGGED:
      return sizeof(fi_cq_tagged_entry);
    default:
      return 0;
  }
}

// API 1.20 put src_addr at the end of the entry, whichever headers we were built with.
void give_source(const Fabric& fabric, fi_addr_t source, fi_cq_err_entry& entry) {
  constexpr size_t kOffset = offsetof(fi_cq_err_entry, err_data_size) + sizeof entry.err_data_size;
  if (!fabric.has_api(1, 20)) return;
  std::memcpy(reinterpret_cast<std::byte*>(&entry) + kOffset, &source, sizeof source);
}

}  // namespace

Cq::Cq(Domain& domain, size_t entry_size, void* context)
    : ObjectWith(FI_CLASS_CQ, context), DataObject(domain, domain.callers()), queue_(entry_size) {
  static constinit auto operations = make_table<fi_ops_cq>([](fi_ops_cq& table) {
    table.read = [](fid_cq* cq, void* entries, size_t count) {
      return BiasedLock::run_locked<gate_of, read>(cq, entries, count);
    };
    table.readfrom = Entry<&Cq::read_from>::call;
    table.readerr = Entry<&Cq::read_error>::call;
    table.sread = Entry<&Cq::wait_and_read>::blocking_call;
    table.sreadfrom = Entry<&Cq::wait_and_read_from>::blocking_call;
    table.signal = Entry<&Cq::signal>::call;
    // prov_errno is the device's status, or else the error again, negated.
    table.strerror = [](fid_cq*, int code, const void*, char* buffer, size_t room) {
      return copy_text(code > 0 && code <= IBV_WC_GENERAL_ERR
                           ? ibv_wc_status_str(static_cast<ibv_wc_status>(code))
                           : describe(code),
                       buffer, room);
    };
  });
  ops = &operations;
}

int Cq::open(Domain& domain, fi_cq_attr& attributes, fid_cq** result, void* context) {
  if (attributes.format == FI_CQ_FORMAT_UNSPEC) attributes.format = FI_CQ_FORMAT_CONTEXT;
  const size_t entry_size = entry_size_of(attributes.format);
  if (entry_size == 0 || (attributes.flags & ~FI_AFFINITY) != 0) {
    LV_WARN(CQ, "bad format or flags for a completion queue; see fi_cq(3)");
    return entry_size == 0 ? -FI_EINVAL : -FI_EBADFLAGS;
  }
  std::unique_ptr<Cq> queue(new Cq(domain, entry_size, context));
  if (!queue->queue_.reserve(entries_to_reserve(attributes.size))) return -FI_ENOMEM;
  if (const int error = open_waiter(queue->queue_.waiter(), attributes.wait_obj)) return error;
  *result = queue.release();
  return 0;
}

int Cq::control(int command, void* argument) {
  return describe_waiter(queue_.waiter(), command, argument);
}

ssize_t Cq::read_from(void* entries, size_t count, fi_addr_t* sources) {
  const BiasedLock::FastGuard guard(gate());
  return queue_.read_staged(entries, count, sources);
}

ssize_t Cq::read_error(fi_cq_err_entry* entry, uint64_t /*flags*/) {
  const BiasedLock::FastGuard guard(gate());
  const std::optional<CqError> failure = queue_.take_error();
  if (!failure) return -FI_EAGAIN;
  std::memcpy(entry, &failure->entry, sizeof failure->entry);
  entry->olen = failure->overflow;
  entry->err = -failure->error;
  entry->prov_errno = failure->device_status != 0 ? failure->device_status : failure->error;
  const Address& sender = failure->unknown_source;
  error_address_ = sender.socket_address();
  give_error_data(domain().fabric(),
                  bytes_of(error_address_).first(sender.is_set() ? sender.socket_size() : 0),
                  *entry);
  give_source(domain().fabric(), failure->source, *entry);
  return 1;
}

ssize_t Cq::wait_and_read(void* entries, size_t count, const void* condition, int timeout) {
  return wait_and_read_from(entries, count, nullptr, condition, timeout);
}

// The manual makes a threshold a hint, so the first entry ends the wait.
ssize_t Cq::wait_and_read_from(void* entries, size_t count, fi_addr_t* sources,
                               const void* /*condition*/, int timeout) {
  if (!queue_.waiter().is_open()) return refuse_to_wait();
  std::optional<uint64_t> signals_before;
  const auto poll = [&]() -> std::optional<ssize_t> {
    if (queue_.empty()) queue_.prepare_to_sleep();
    if (!queue_.empty()) return queue_.read_staged(entries, count, sources);
    if (std::exchange(signal_pending_, false) || signals_before.value_or(signals_) != signals_) {
      return -FI_EAGAIN;
    }
    signals_before = signals_;
    return std::nullopt;
  };
  return queue_.waiter()
      .block(gate(), Deadline(timeout), Waiter::OnSignal::Return, poll)
      .value_or(-FI_EAGAIN);
}

int Cq::signal() {
  if (!queue_.waiter().is_open()) return refuse_to_wait();
  const BiasedLock::Guard guard(lock());
  ++signals_;
  signal_pending_ = true;
  queue_.waiter().wake();
  return 0;
}

bool Cq::has_events() {
  const BiasedLock::FastGuard guard(gate_of_poll_sets_);
  queue_.progress();
  return !queue_.empty();
}

int Cq::try_wait() {
  if (!queue_.waiter().is_open()) return refuse_to_wait();
  const BiasedLock::Guard guard(lock());
  if (queue_.empty()) queue_.prepare_to_sleep();
  // Arming would swallow a signal that came just before.
  if (!queue_.empty() || std::exchange(signal_pending_, false)) return -FI_EAGAIN;
  queue_.waiter().arm();
  return 0;
}

}  // namespace lazyverbs
