#include "api/eq.hpp"

namespace lazyverbs {
namespace {

bool is_about_connection(uint32_t type) {
  return type == FI_CONNREQ || type == FI_CONNECTED || type == FI_SHUTDOWN;
}

ssize_t too_small(size_t needed) {
  LV_WARN(EQ, "the next event does not fit; give a buffer of at least %zu bytes", needed);
  return -FI_ETOOSMALL;
}

ssize_t copy_event(const Event& event, void* buffer, size_t room) {
  // fi_eq_cm_entry, without its flexible array.
  const std::array<const void*, 2> connection = {event.source, event.info.get()};
  const fi_eq_entry plain{event.source, event.context, event.value};
  const Bytes head = event.written                     ? Bytes(*event.written)
                     : is_about_connection(event.type) ? bytes_of(connection)
                                                       : bytes_of(plain);
  if (room < head.size()) return too_small(head.size());
  const size_t tail = std::min(event.data.bytes().size(), room - head.size());
  copy_bytes(buffer, head.data(), head.size());
  copy_bytes(static_cast<std::byte*>(buffer) + head.size(), event.data.bytes().data(), tail);
  return static_cast<ssize_t>(head.size() + tail);
}

}  // namespace

Eq::Eq(Fabric& fabric, bool writable, void* context)
    : ObjectWith(FI_CLASS_EQ, context), fabric_(fabric), writable_(writable) {
  static constinit auto operations = make_table<fi_ops_eq>([](fi_ops_eq& table) {
    table.read = Entry<&Eq::read>::call;
    table.readerr = Entry<&Eq::read_error>::call;
    table.write = Entry<&Eq::write>::call;
    table.sread = Entry<&Eq::wait_and_read>::blocking_call;
    table.strerror = [](fid_eq*, int code, const void*, char* buffer, size_t room) {
      return copy_text(describe(code), buffer, room);
    };
  });
  ops = &operations;
}

int Eq::open(Fabric& fabric, const fi_eq_attr& attributes, fid_eq** result, void* context) {
  std::unique_ptr<Eq> queue(new Eq(fabric, (attributes.flags & FI_WRITE) != 0, context));
  if (const int error = open_waiter(queue->waiter_, attributes.wait_obj)) return error;
  *result = queue.release();
  return 0;
}

Eq::~Eq() {
  for (const Event& event : events_) {
    if (event.info) fi_close(event.info->handle);
  }
}

int Eq::control(int command, void* argument) { return describe_waiter(waiter_, command, argument); }

void Eq::push(Event event) {
  Events one;
  one.push_back(std::move(event));
  push_first_of(one);
}

void Eq::push_first_of(Events& prepared) noexcept {
  const BiasedLock::Guard guard(lock_);
  events_.splice(events_.end(), prepared, prepared.begin());
  waiter_.notify();
}

void Eq::forget(const ::fid* source) {
  const BiasedLock::Guard guard(lock_);
  for (Event& event : events_) {
    if (event.source == source && event.info) event.source = event.info->handle;
  }
  events_.remove_if([&](const Event& event) { return event.source == source; });
  if (events_.empty() && waiter_.is_open()) waiter_.arm();
}

void Eq::pop() {
  events_.pop_front();
  // So the descriptor is right even for a caller that skips fi_trywait.
  if (events_.empty() && waiter_.is_open()) waiter_.arm();
}

bool Eq::has_events() {
  const BiasedLock::Guard guard(lock_);
  return !events_.empty();
}

int Eq::try_wait() {
  const BiasedLock::Guard guard(lock_);
  if (!waiter_.is_open()) return refuse_to_wait();
  if (!events_.empty()) return -FI_EAGAIN;
  waiter_.arm();
  return 0;
}

ssize_t Eq::take(uint32_t* type, void* buffer, size_t room, uint64_t flags) {
  if (events_.empty()) return -FI_EAGAIN;
  Event& event = events_.front();
  if (event.error != 0) return -FI_EAVAIL;
  const ssize_t size = copy_event(event, buffer, room);
  if (size < 0) return size;
  if (type != nullptr) *type = event.type;
  if ((flags & FI_PEEK) == 0) {
    [[maybe_unused]] const fi_info* now_the_callers = event.info.release();
    pop();
  }
  return size;
}

ssize_t Eq::read(uint32_t* type, void* buffer, size_t room, uint64_t flags) {
  const BiasedLock::Guard guard(lock_);
  return take(type, buffer, room, flags);
}

ssize_t Eq::wait_and_read(uint32_t* type, void* buffer, size_t room, int timeout, uint64_t flags) {
  if (!waiter_.is_open()) return refuse_to_wait();
  const auto poll = [&]() -> std::optional<ssize_t> {
    if (events_.empty()) return std::nullopt;
    return take(type, buffer, room, flags);
  };
  return waiter_.block(gate_, Deadline(timeout), Waiter::OnSignal::Return, poll)
      .value_or(-FI_EAGAIN);
}

ssize_t Eq::read_error(fi_eq_err_entry* entry, uint64_t flags) {
  const BiasedLock::Guard guard(lock_);
  if (events_.empty() || events_.front().error == 0) return -FI_EAGAIN;
  const Event& event = events_.front();
  entry->fid = event.source;
  entry->context = event.context;
  entry->data = event.value;
  entry->err = entry->prov_errno = -event.error;
  error_data_ = event.data;
  give_error_data(*fabric_, error_data_.bytes(), *entry);
  if ((flags & FI_PEEK) == 0) pop();
  return sizeof *entry;
}

ssize_t Eq::write(uint32_t type, const void* buffer, size_t size, uint64_t /*flags*/) {
  if (!writable_) {
    LV_WARN(EQ, "this queue takes no events from the application; open it with FI_WRITE");
    return -FI_EINVAL;
  }
  const auto* bytes = static_cast<const std::byte*>(buffer);
  push({.type = type, .written = std::vector(bytes, bytes + size)});
  return static_cast<ssize_t>(size);
}

}  // namespace lazyverbs
