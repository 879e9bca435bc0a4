// Wait objects, for every type of endpoint.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <set>
#include <thread>

#include "fabric/connected/endpoints.hpp"
#include "fabric/connected/unconnected.hpp"
#include "support/kernel_counts.hpp"
#include "support/random.hpp"
#include "support/wait_object.hpp"

using namespace connected;

namespace {

constexpr fi_ep_type kTypes[] = {FI_EP_MSG, FI_EP_RDM, FI_EP_DGRAM};

// One turn of the loop in fi_poll(3). The caller reads the queue next.
void sleep_on_descriptor(const Node& host, fid_t queue) {
  const int status = fi_trywait(host.fabric.get(), &queue, 1);
  if (status == -FI_EAGAIN) return;
  CHECK_EQ(status, 0);
  if (!becomes_readable(queue, kPatienceMilliseconds)) fail("a wake-up was missed");
}

// A descriptor that stayed readable would make an application's loop spin.
void expect_quiet(const Node& host, fid_t queue) {
  wait_until("a quiet descriptor", [&] {
    return fi_trywait(host.fabric.get(), &queue, 1) == 0 && !becomes_readable(queue, 100);
  });
}

// Blocks until the EQ has given one event: on the descriptor if the node asked for one.
void await_event(Node& host) {
  if (host.options.wait != FI_WAIT_FD) return host.events.read_blocking();
  while (!host.events.poll()) sleep_on_descriptor(host, host.events.handle().fid());
}

// One side of a conversation, which never reads its CQ except to block on it.
class Sleeper {
 public:
  Sleeper(Node& owner, fid_ep* endpoint, fi_addr_t peer) : host(owner), ep(endpoint), to(peer) {}

  void await(const void* context) {
    while (!completed_.contains(context)) {
      fi_cq_data_entry entry{};
      const ssize_t status = read(entry);
      if (status == -FI_EAGAIN && host.options.wait == FI_WAIT_FD) {
        sleep_on_descriptor(host, &cq()->fid);
        continue;
      }
      CHECK_EQ(status, 1);
      CHECK(completed_.insert(entry.op_context).second);
    }
    completed_.erase(context);
  }

  [[nodiscard]] fid_cq* cq() const { return host.tx().handle().get(); }

  Node& host;
  fid_ep* ep;
  fi_addr_t to;

 private:
  ssize_t read(fi_cq_data_entry& entry) const {
    if (host.options.wait == FI_WAIT_FD) return fi_cq_read(cq(), &entry, 1);
    const double start = seconds_now();
    const ssize_t status = fi_cq_sread(cq(), &entry, 1, nullptr, 2 * kPatienceMilliseconds);
    // A last look after the timeout would hide this.
    if (seconds_now() - start >= kPatienceSeconds) fail("a wake-up was missed");
    return status;
  }

  std::set<const void*> completed_;
};

// Two endpoints that can reach each other. RDM ones have not met yet.
void with_two_sides(const NodeOptions& options, Callback<void(Sleeper&, Sleeper&)> body) {
  const Note type(fi_tostr(&options.type, FI_TYPE_EP_TYPE));
  const Note wait("wait object", options.wait);
  const auto run = [&](Sleeper one, Sleeper other) {
    one.host.tx().set_polling(Polling::ProgressOnly);
    other.host.tx().set_polling(Polling::ProgressOnly);
    body(one, other);
  };
  if (options.type == FI_EP_MSG) {
    Network network(options);
    const Connection connection(network);
    run({network.a, connection.client.ep(), 0}, {network.b, connection.server.ep(), 0});
  } else {
    Unconnected a(options);
    Unconnected b(on_port(1, options));
    run({a.host, a.ep(), a.insert(b.name())}, {b.host, b.ep(), b.insert(a.name())});
  }
}

// The pauses move a message's arrival around the moment at which its receiver goes to sleep.
void rally(Sleeper& side, Region& in, bool serves, uint64_t rounds) {
  Random random(serves ? 1 : 2);
  Region small(side.host, 8);
  Region large(side.host, in.size());
  const auto send = [&](uint64_t round) {
    if (random.one_in(2)) usleep(static_cast<useconds_t>(random.below(2000)));
    Region& out = round % 8 == 0 ? large : small;
    out.write(pattern(round, out.size()));
    out.post_send(side.ep, side.to);
    side.await(&out);
  };
  for (uint64_t round = 0; round < rounds; ++round) {
    if (serves) send(round);
    side.await(&in);
    CHECK(std::string(static_cast<const char*>(in.start()), 8) == pattern(round, 8));
    if (round + 1 < rounds) in.post_receive(side.ep);
    if (!serves) send(round);
  }
}

void play(Sleeper& one, Sleeper& other, uint64_t rounds) {
  // On RDM this takes a rendezvous, whose steps must wake both sides without a completion.
  const size_t size = one.host.options.type == FI_EP_DGRAM ? 256 : 70000;
  Region at_one(one.host, size);
  Region at_other(other.host, size);
  at_one.post_receive(one.ep);
  at_other.post_receive(other.ep);
  std::atomic<bool> has_finished = false;
  std::thread thread([&] {
    rally(other, at_other, false, rounds);
    has_finished = true;
  });
  rally(one, at_one, true, rounds);
  // The last send may need this side's progress.
  while (!has_finished) {
    one.host.tx().poll();
    usleep(1000);
  }
  thread.join();
}

struct Usage {
  uint64_t microseconds;
  uint64_t wake_ups;
};

// Of all threads, so that the provider's own count too.
Usage usage_so_far() {
  rusage usage{};
  CHECK_EQ(getrusage(RUSAGE_SELF, &usage), 0);
  const auto seconds = usage.ru_utime.tv_sec + usage.ru_stime.tv_sec;
  const auto rest = usage.ru_utime.tv_usec + usage.ru_stime.tv_usec;
  return {static_cast<uint64_t>((seconds * 1000000) + rest), static_cast<uint64_t>(usage.ru_nvcsw)};
}

// Spinning shows in the processor time, and waking on a timer in the switches. A first, short wait
// lets the last traffic die down and has an emulator translate the code.
void expect_rest(Callback<void(int)> block_for_milliseconds) {
  block_for_milliseconds(200);
  const Usage before = usage_so_far();
  block_for_milliseconds(1000);
  const Usage after = usage_so_far();
  CHECK_LE(after.microseconds - before.microseconds, 200000);
  CHECK_LE(1, after.wake_ups - before.wake_ups);
  // Without a shared receive queue, each of the two RDM endpoints looks in four times a second.
  CHECK_LE(after.wake_ups - before.wake_ups, is_under_irdma_profile() ? 16 : 8);
}

}  // namespace

Test(waiting, descriptors_exist_before_any_device_is_open) {
  for (const fi_ep_type type : kTypes) {
    const Note note(fi_tostr(&type, FI_TYPE_EP_TYPE));
    Node host(for_verbs(type, {.wait = FI_WAIT_FD}));
    fid_t queues[] = {host.tx().handle().fid(), host.events.handle().fid()};
    CHECK_EQ(fi_trywait(host.fabric.get(), queues, 2), 0);
    for (fid_t queue : queues) CHECK(!becomes_readable(queue, 0));
    fi_cq_data_entry entry{};
    CHECK_EQ(fi_cq_sread(host.tx().handle().get(), &entry, 1, nullptr, 1), -FI_EAGAIN);
    CHECK_EQ(open_contexts(), 0);
  }

  // An application puts the descriptor into its epoll set once.
  Network network(for_verbs(FI_EP_MSG, {.wait = FI_WAIT_FD}));
  fid_t cq = network.a.tx().handle().fid();
  const int descriptor = descriptor_of(cq);
  Connection(network).expect_working();
  CHECK_EQ(descriptor_of(cq), descriptor);
}

Test(waiting, other_wait_objects_work_or_are_refused) {
  Node yielding(for_verbs(FI_EP_MSG, {.wait = FI_WAIT_YIELD}));
  fi_cq_data_entry entry{};
  uint32_t type = 0;
  EventBuffer event{};
  CHECK_EQ(fi_cq_sread(yielding.tx().handle().get(), &entry, 1, nullptr, 5), -FI_EAGAIN);
  CHECK_EQ(fi_eq_sread(yielding.events.get(), &type, &event, sizeof event, 5, 0), -FI_EAGAIN);

  Node plain(for_verbs(FI_EP_MSG, {.wait = FI_WAIT_NONE}));
  int descriptor = -1;
  expect_refusal(fi_control(plain.tx().handle().fid(), FI_GETWAIT, &descriptor));
  expect_refusal(fi_cq_sread(plain.tx().handle().get(), &entry, 1, nullptr, 5));

  Owned<fid_cq> cq;
  fi_cq_attr cq_attributes{};
  cq_attributes.wait_obj = FI_WAIT_SET;
  expect_refusal(fi_cq_open(plain.domain.get(), &cq_attributes, cq.out(), nullptr));
  Owned<fid_eq> eq;
  fi_eq_attr eq_attributes{};
  eq_attributes.wait_obj = FI_WAIT_SET;
  expect_refusal(fi_eq_open(plain.fabric.get(), &eq_attributes, eq.out(), nullptr));
}

Test(waiting, no_wake_up_is_missed_in_sread) {
  for (const fi_ep_type type : kTypes) {
    with_two_sides(for_verbs(type, {.wait = FI_WAIT_UNSPEC}),
                   [](Sleeper& one, Sleeper& other) { play(one, other, 100); });
  }
}

Test(waiting, no_wake_up_is_missed_on_a_descriptor) {
  for (const fi_ep_type type : kTypes) {
    with_two_sides(for_verbs(type, {.wait = FI_WAIT_FD}),
                   [](Sleeper& one, Sleeper& other) { play(one, other, 100); });
  }
}

Test(waiting, trywait_notices_what_came_before_it) {
  Network network(for_verbs(FI_EP_MSG, {.wait = FI_WAIT_FD}));
  Connection connection(network);
  Node& host = network.b;
  Region in(host, 8);
  Region out(network.a, 8);
  const std::string bytes = out.fill();
  host.tx().set_polling(Polling::Paused);
  host.events.set_paused(true);

  in.post_receive(connection.server.ep());
  out.post_send(connection.client.ep());
  out.expect_sent();
  sleep_on_descriptor(host, host.tx().handle().fid());
  host.tx().set_polling(Polling::Read);
  in.expect_received(bytes);
  expect_quiet(host, host.tx().handle().fid());

  connection.client.close();
  wait_until("an event", [&] {
    uint32_t type = 0;
    EventBuffer event{};
    return fi_eq_read(host.events.get(), &type, &event, sizeof event, FI_PEEK) > 0;
  });
  fid_t eq = host.events.handle().fid();
  CHECK_EQ(fi_trywait(host.fabric.get(), &eq, 1), -FI_EAGAIN);
  host.events.set_paused(false);
  connection.server.expect_shutdown();
  expect_quiet(host, eq);
}

Test(waiting, connection_events_wake_a_blocked_reader) {
  for (const fi_wait_obj wait : {FI_WAIT_UNSPEC, FI_WAIT_FD}) {
    const Note note("wait object", wait);
    Network network(for_verbs(FI_EP_MSG, {.wait = wait}));
    const Address destination = network.listener.name();
    std::thread caller([&] {
      Endpoint refused(network.a, destination);
      CHECK_EQ(refused.connect(), 0);
      await_event(network.a);
      refused.expect_refused();
      Endpoint client(network.a, destination);
      CHECK_EQ(client.connect(), 0);
      await_event(network.a);
      client.expect_connected();
      await_event(network.a);
      client.expect_shutdown();
    });

    await_event(network.b);
    CHECK_EQ(network.listener.reject(network.listener.next_request()), 0);
    await_event(network.b);
    Endpoint server(network.b, network.listener.next_request());
    CHECK_EQ(server.accept(), 0);
    await_event(network.b);
    server.expect_connected();
    server.close();
    caller.join();
  }
}

Test(waiting, a_signal_or_a_written_event_ends_a_blocking_read) {
  for (const fi_ep_type type : kTypes) {
    Node host(for_verbs(type, {.threading = FI_THREAD_SAFE, .wait = FI_WAIT_UNSPEC}));
    fid_cq* cq = host.tx().handle().get();
    std::atomic<ssize_t> status = 0;
    std::thread reader([&] {
      fi_cq_data_entry entry{};
      status = fi_cq_sread(cq, &entry, 1, nullptr, -1);
    });
    // The manual does not say that a signal waits for a reader who comes later.
    wait_until("the reader", [&] {
      CHECK_EQ(fi_cq_signal(cq), 0);
      return status != 0;
    });
    reader.join();
    CHECK_EQ(status.load(), -FI_EAGAIN);
  }

  const Node host(for_verbs());
  EventQueue events;
  events.open(host.fabric.get(), FI_WAIT_UNSPEC, FI_WRITE);
  std::thread reader([&] { events.read_blocking(); });
  // Either order must work; this makes the harder one likely.
  usleep(100000);
  const fi_eq_entry entry{host.fabric.fid(), nullptr, 0};
  CHECK_EQ(fi_eq_write(events.get(), FI_NOTIFY, &entry, sizeof entry, 0), sizeof entry);
  reader.join();
  events.expect(FI_NOTIFY, entry.fid);
}

Test(waiting, a_blocked_process_uses_no_processor) {
  for (const fi_ep_type type : kTypes) {
    with_two_sides(for_verbs(type, {.wait = FI_WAIT_FD}), [](Sleeper& one, Sleeper& other) {
      play(one, other, 2);
      fi_cq_data_entry entry{};
      expect_rest([&](int milliseconds) {
        CHECK_EQ(fi_cq_sread(one.cq(), &entry, 1, nullptr, milliseconds), -FI_EAGAIN);
      });
      expect_quiet(other.host, &other.cq()->fid);
    });
  }

  Network network(for_verbs(FI_EP_MSG, {.wait = FI_WAIT_UNSPEC}));
  const Connection connection(network);
  expect_rest([&](int milliseconds) {
    uint32_t type = 0;
    EventBuffer event{};
    CHECK_EQ(fi_eq_sread(network.b.events.get(), &type, &event, sizeof event, milliseconds, 0),
             -FI_EAGAIN);
  });
}
