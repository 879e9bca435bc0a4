// The calls of an event queue.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include <cstring>

#include "fabric/connected/endpoints.hpp"

using namespace connected;

namespace {

void expect_notice(fid_eq* eq, uint64_t flags, uint64_t data) {
  const Note note("notice", data);
  uint32_t type = 0;
  fi_eq_entry entry{};
  CHECK_EQ(fi_eq_read(eq, &type, &entry, sizeof entry, flags), sizeof entry);
  CHECK_EQ(type, FI_NOTIFY);
  CHECK(entry.fid == &eq->fid);
  CHECK_EQ(entry.data, data);
}

ssize_t read_when_ready(EventQueue& events, uint32_t& type, EventBuffer& buffer, uint64_t flags) {
  return retry_while_busy(
      [&] { return fi_eq_read(events.get(), &type, &buffer, sizeof buffer, flags); });
}

}  // namespace

Test(events, written_events_come_back_in_order_and_peeking_keeps_them) {
  constexpr uint64_t kCount = 40;
  const Node host(for_verbs());
  EventQueue events;
  events.open(host.fabric.get(), FI_WAIT_UNSPEC, FI_WRITE);
  fid_eq* eq = events.get();
  uint32_t type = 0;
  fi_eq_entry entry{&eq->fid, nullptr, 0};
  fi_eq_err_entry error{};
  CHECK_EQ(fi_eq_read(eq, &type, &entry, sizeof entry, FI_PEEK), -FI_EAGAIN);

  for (entry.data = 0; entry.data < kCount; ++entry.data) {
    CHECK_EQ(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof entry, 0), sizeof entry);
  }
  CHECK_EQ(fi_eq_readerr(eq, &error, 0), -FI_EAGAIN);
  for (uint64_t i = 0; i + 1 < kCount; ++i) {
    expect_notice(eq, FI_PEEK, i);
    expect_notice(eq, 0, i);
  }
  for (const uint64_t flags : {uint64_t{FI_PEEK}, uint64_t{0}}) {
    entry = {};
    CHECK_EQ(fi_eq_sread(eq, &type, &entry, sizeof entry, -1, flags), sizeof entry);
    CHECK_EQ(entry.data, kCount - 1);
  }
  CHECK_EQ(fi_eq_sread(eq, &type, &entry, sizeof entry, 0, 0), -FI_EAGAIN);
}

Test(events, a_request_can_be_peeked_and_read_without_room_for_its_data) {
  Network network;
  EventQueue& events = network.b.events;
  events.set_paused(true);
  Endpoint client(network.a, network.listener.name());
  CHECK_EQ(client.connect("0123456789"), 0);

  uint32_t type = 0;
  EventBuffer buffer{};
  for (int i = 0; i < 2; ++i) {
    CHECK_EQ(read_when_ready(events, type, buffer, FI_PEEK), sizeof(fi_eq_cm_entry) + 10);
    CHECK_EQ(type, FI_CONNREQ);
    CHECK(buffer.entry().fid == network.listener.handle().fid());
  }
  CHECK_EQ(fi_eq_read(events.get(), &type, &buffer, sizeof(fid_t), 0), -FI_ETOOSMALL);

  constexpr size_t kRoom = sizeof(fi_eq_cm_entry) + 4;
  buffer = {};
  CHECK_EQ(fi_eq_read(events.get(), &type, &buffer, kRoom, 0), kRoom);
  CHECK_EQ(buffer.bytes + sizeof(fi_eq_cm_entry), "0123");
  CHECK_EQ(network.listener.reject({.info = Info(buffer.entry().info)}), 0);
  client.expect_refused();
  events.set_paused(false);
  CHECK(!events.poll());
}

Test(events, error_data_goes_to_the_callers_buffer_or_stays_in_the_providers) {
  Network network;
  fid_eq* eq = network.a.events.get();
  for (const size_t room : {size_t{0}, size_t{4}}) {
    const Note note("room", room);
    Endpoint client(network.a, network.listener.name());
    const Event request = request_from(client, network.listener);
    network.a.events.set_paused(true);
    CHECK_EQ(network.listener.reject(request, "not today"), 0);
    uint32_t type = 0;
    EventBuffer unused{};
    CHECK_EQ(read_when_ready(network.a.events, type, unused, 0), -FI_EAVAIL);
    CHECK_EQ(fi_eq_read(eq, &type, &unused, sizeof unused, 0), -FI_EAVAIL);

    const Buffer ours(room, {}, 0);
    fi_eq_err_entry entry{};
    entry.err_data = ours.start();
    entry.err_data_size = room;
    CHECK_EQ(fi_eq_readerr(eq, &entry, 0), sizeof entry);
    CHECK(entry.fid == client.fid() && entry.fid->context == &client);
    CHECK_EQ(-entry.err, -FI_ECONNREFUSED);
    const std::string data(static_cast<const char*>(entry.err_data), entry.err_data_size);
    CHECK_EQ(data, room == 0 ? "not today" : "not ");
    ours.expect(data.substr(0, room));

    char text[128] = "";
    CHECK(std::strlen(fi_eq_strerror(eq, entry.prov_errno, entry.err_data, text, sizeof text)) > 0);
    CHECK_EQ(fi_eq_readerr(eq, &entry, 0), -FI_EAGAIN);
    network.a.events.set_paused(false);
  }
}
