#include "support/event_queue.hpp"

#include <rdma/fi_errno.h>

#include <utility>

namespace support {

EventQueue::~EventQueue() {
  if (untaken_.empty()) return;
  const Event& first = untaken_.front();
  fail(std::to_string(untaken_.size()) + " unexpected events; the first is " +
       (first.error != 0 ? fi_strerror(first.error) : fi_tostr(&first.type, FI_TYPE_EQ_EVENT)));
}

void EventQueue::open(fid_fabric* fabric, fi_wait_obj wait, uint64_t flags) {
  fi_eq_attr attributes{};
  attributes.wait_obj = wait;
  attributes.flags = flags;
  insist("fi_eq_open", [&] { return fi_eq_open(fabric, &attributes, eq_.out(), nullptr); });
}

bool EventQueue::poll() {
  if (get() == nullptr || is_paused_) return false;
  uint32_t type = 0;
  EventBuffer buffer{};
  const ssize_t status = fi_eq_read(get(), &type, &buffer, sizeof buffer, 0);
  return keep(status, type, buffer);
}

void EventQueue::read_blocking() {
  const double start = seconds_now();
  uint32_t type = 0;
  EventBuffer buffer{};
  const int timeout = 2 * kPatienceSeconds * 1000;
  const ssize_t status = fi_eq_sread(get(), &type, &buffer, sizeof buffer, timeout, 0);
  // A last look after the timeout would hide a missed wake-up.
  CHECK(seconds_now() - start < kPatienceSeconds);
  CHECK(keep(status, type, buffer));
}

bool EventQueue::keep(ssize_t status, uint32_t type, const EventBuffer& buffer) {
  if (status == -FI_EAGAIN) return false;
  if (status == -FI_EAVAIL) {
    keep_error();
    return true;
  }
  constexpr size_t kHeader = sizeof(fi_eq_cm_entry);
  if (status < ssize_t{kHeader}) fail("reading the EQ gave " + std::to_string(status));
  CHECK_LE(static_cast<size_t>(status), sizeof buffer);
  untaken_.push_back({.fid = buffer.entry().fid,
                      .type = type,
                      .info = Info(type == FI_CONNREQ ? buffer.entry().info : nullptr),
                      .data = {buffer.bytes + kHeader, buffer.bytes + status}});
  return true;
}

void EventQueue::keep_error() {
  char data[256];
  fi_eq_err_entry entry{};
  entry.err_data = data;
  entry.err_data_size = sizeof data;
  CHECK_EQ(fi_eq_readerr(get(), &entry, 0), sizeof entry);
  CHECK(entry.err > 0);
  CHECK_LE(entry.err_data_size, sizeof data);
  untaken_.push_back({.fid = entry.fid, .error = entry.err, .data = {data, entry.err_data_size}});
}

std::optional<Event> EventQueue::try_take(fid_t fid) {
  for (auto next = untaken_.begin(); next != untaken_.end(); ++next) {
    if (next->fid != fid) continue;
    Event event = std::move(*next);
    untaken_.erase(next);
    return event;
  }
  return {};
}

Event EventQueue::take(fid_t fid) {
  return wait_for("an event", [&] { return try_take(fid); });
}

Event EventQueue::expect(uint32_t type, fid_t fid, Where where) {
  const Note note(where);
  Event event = take(fid);
  CHECK_EQ(-event.error, 0);
  CHECK_EQ(event.type, type);
  return event;
}

Event EventQueue::expect_error(int error, fid_t fid, Where where) {
  const Note note(where);
  Event event = take(fid);
  CHECK_EQ(-event.error, -error);
  return event;
}

}  // namespace support
