// The threading models and automatic progress. scripts/test also runs these under ThreadSanitizer.
#include <criterion/criterion.h>
#include <rdma/fi_tagged.h>

#include "fabric/onesided/support/contention.hpp"
#include "fabric/onesided/support/counter.hpp"
#include "fabric/onesided/support/pacing.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "support/ports.hpp"

using namespace onesided;

namespace {

constexpr size_t kThreads = 3;
constexpr uint64_t kRounds = 15;

size_t size_in(uint64_t round) {
  return kSizeOfEachProtocol[round % std::size(kSizeOfEachProtocol)];
}

// The context of an operation whose completion any thread may read.
class Ticket {
 public:
  // Posts, and returns at once.
  explicit Ticket(Callback<ssize_t(void*)> post) {
    CHECK_EQ(retry_while_busy([&] { return post(this); }), 0);
  }
  ~Ticket() {
    wait_until("a completion", [&] { return is_done_.load(); });
  }

  void complete() { CHECK(!is_done_.exchange(true)); }

 private:
  std::atomic<bool> is_done_ = false;
};

// Makes this thread read a CQ that other threads read too.
class TicketReader : public Polled {
 public:
  explicit TicketReader(Node& node) : cq_(node.tx().handle().get()) {}

  bool poll() override {
    fi_cq_tagged_entry entries[4];
    const ssize_t count = fi_cq_read(cq_, entries, std::size(entries));
    if (count == -FI_EAGAIN) return false;
    if (count < 0) CHECK_EQ(count, 0);
    for (ssize_t i = 0; i < count; ++i) static_cast<Ticket*>(entries[i].op_context)->complete();
    return true;
  }

 private:
  fid_cq* cq_;
};

// A message, a write, a read and an atomic on endpoints that other threads use meanwhile.
void use_shared_endpoints(Pair& pair, uint64_t tag, size_t size, const fi_rma_iov& word) {
  fid_ep* a = pair.a.ep();
  const fi_addr_t to_b = pair.to_b;
  const std::string bytes = pattern(fresh_seed(), size);
  std::string received(size, '\0');
  std::string written(size, '\0');
  std::string read(size, '\0');
  const Registration registration(pair.b, written.data(), size);
  const fi_rma_iov to = registration.remote(0, size);
  const uint64_t one = 1;
  uint64_t fetched = 0;
  {
    const Ticket send(
        [&](void* ticket) { return fi_tsend(a, bytes.data(), size, nullptr, to_b, tag, ticket); });
    const Ticket receive([&](void* ticket) {
      return fi_trecv(pair.b.ep(), received.data(), size, nullptr, pair.to_a, tag, 0, ticket);
    });
    const Ticket write([&](void* ticket) {
      return fi_write(a, bytes.data(), size, nullptr, to_b, to.addr, to.key, ticket);
    });
    const Ticket read_back([&](void* ticket) {
      return fi_read(a, read.data(), size, nullptr, to_b, to.addr, to.key, ticket);
    });
    const Ticket sum([&](void* ticket) {
      return fi_fetch_atomic(a, &one, 1, nullptr, &fetched, nullptr, to_b, word.addr, word.key,
                             FI_UINT64, FI_SUM, ticket);
    });
  }
  CHECK(received == bytes);
  CHECK(read == bytes);
  CHECK_LE(fetched, (kThreads * kRounds) - 1);
}

// Each thread has an endpoint and a CQ of its own, and talks to the next in a ring. All of them
// serve atomics on the same memory.
void run_ring(const NodeOptions& options) {
  // A thread cannot skip the test.
  require_link();
  Contention contention(kThreads, kRounds);
  struct Station {
    Address name;
    const Registration* contended = nullptr;
    Region* region = nullptr;
  } stations[kThreads];
  Meeting opened(kThreads);
  Meeting finished(kThreads);

  run_threads(kThreads, [&](size_t index) {
    Node node(options);
    CHECK_EQ(node.info->domain_attr->threading, options.threading);
    const Registration contended(node, contention.memory(), sizeof(Contention::Memory));
    Region region(node, kRendezvousSize);
    stations[index] = {node.name(), &contended, &region};
    opened.attend();

    const Station& next = stations[(index + 1) % kThreads];
    const fi_addr_t to_next = node.insert(next.name);
    const fi_addr_t to_previous = node.insert(stations[(index + kThreads - 1) % kThreads].name);
    for (uint64_t round = 0; round < kRounds; ++round) {
      const Message message{.size = size_in(round), .tag = round, .seed = round};
      const Send send(node, to_next, message);
      const Receive receive(node, {.size = message.size, .tag = round});
      CHECK_EQ(receive.expect(send).source, to_previous);
      const Piece piece = next.region->piece(0, message.size);
      Write(node, to_next, flagged(piece, FI_DELIVERY_COMPLETE)).expect_done();
      Read(node, to_next, piece).expect_done();
      contention.play(round, index, {{&node, to_next, next.contended}});
    }
    finished.attend();
    region.expect();
  });
  contention.expect_outcome();
}

}  // namespace

Test(threads, safe_lets_all_threads_use_every_object) {
  Pair pair(with_rma({.threading = FI_THREAD_SAFE, .order = FI_ORDER_SAS | FI_ORDER_RMA_RAW}));
  uint64_t total = 0;
  const Registration word(pair.b, &total, sizeof total);
  const Pause initiator(pair.a);
  const Pause target(pair.b);
  // They also race to make the connection, and to grow the AV under each other's sends.
  run_threads(kThreads, [&](size_t index) {
    TicketReader readers[] = {TicketReader(pair.a), TicketReader(pair.b)};
    Address unused = pair.b.name();
    for (uint64_t round = 0; round < kRounds; ++round) {
      unused.v4.sin_port = htons(static_cast<uint16_t>(1 + (index * kRounds) + round));
      fi_addr_t extra = pair.a.insert(unused);
      use_shared_endpoints(pair, index, size_in(round + index), word.remote(0, sizeof total));
      if (round % 2 == 0) CHECK_EQ(fi_av_remove(pair.a.av.get(), &extra, 1, 0), 0);
    }
  });
  CHECK_EQ(total, kThreads * kRounds);
}

Test(threads, completion_lets_each_thread_drive_its_own_cq_in_one_domain) {
  NodeOptions options = with_rma({.threading = FI_THREAD_COMPLETION});
  Node host(options);
  const Pause pause(host);
  options.sharing = Sharing::Av;
  options.owner = &host;
  run_ring(options);
}

// All are on one device, which makes them one actor in the terms of fi_atomic(3).
Test(threads, domain_lets_each_thread_drive_its_own_domain) {
  run_ring(with_rma({.threading = FI_THREAD_DOMAIN}));
}

Test(threads, a_blocked_counter_wait_holds_up_no_other_thread) {
  for (const fi_wait_obj wait : {FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD}) {
    const Note note("wait object", wait);
    CountedNode node(with_rma({.threading = FI_THREAD_SAFE, .bind_flags = FI_SELECTIVE_COMPLETION}),
                     wait);
    Node target(with_rma({.port = 1}));
    const fi_addr_t to_target = node.insert(target.name());
    Region word(target, 8);
    fid_cntr* counter = node.writes.get();
    const Pause pause(node);

    // Two threads sleep for different thresholds. The last step is not an operation's.
    run_threads(3, [&](size_t index) {
      if (index > 0) {
        CHECK_EQ(fi_cntr_wait(counter, kRounds + index - 1, -1), 0);
        CHECK_LE(kRounds + index - 1, fi_cntr_read(counter));
        return;
      }
      const Access access{.pieces = {word.whole()}, .call = Call::Inject};
      for (uint64_t round = 1; round <= kRounds; ++round) {
        const Atomic inject(node, to_target, access, add(round));
        CHECK_EQ(fi_cntr_wait(counter, round, -1), 0);
      }
      CHECK_EQ(fi_cntr_add(counter, 1), 0);
    });
    node.writes.expect(kRounds + 1);
    word.expect();
  }
}

Test(threads, automatic_progress_works_while_the_application_computes) {
  for (const fi_threading threading : {FI_THREAD_DOMAIN, FI_THREAD_SAFE}) {
    const Note note("threading", threading);
    Node manual(with_rma());
    Node automatic(
        with_rma({.port = 1, .threading = threading, .data_progress = FI_PROGRESS_AUTO}));
    CHECK_EQ(automatic.info->domain_attr->data_progress, FI_PROGRESS_AUTO);
    const fi_addr_t there = manual.insert(automatic.name());
    const fi_addr_t back = automatic.insert(manual.name());
    Region word(automatic, 8);

    // The second round finds the provider's thread asleep on an open connection.
    for (uint64_t round = 0; round < 2; ++round) {
      const Receive incoming(automatic, {.size = 2 * kMiB});
      const Message large{.size = 2 * kMiB, .call = Call::Msg, .flags = FI_DELIVERY_COMPLETE};
      {
        const Pause computing(automatic);
        Send(manual, there, large).expect_done();
        // More than any receive queue holds.
        std::list<Atomic> sums;
        while (sums.size() < 600) sums.emplace_back(manual, there, word.whole(), fetch_add(1));
        for (const Atomic& sum : sums) sum.expect_done();
      }
      incoming.expect(large);
      word.expect();

      const Send outgoing(automatic, back, {.size = 2 * kMiB});
      {
        const Pause computing(automatic);
        Receive(manual, {.size = 2 * kMiB}).expect(outgoing.message());
      }
      outgoing.expect_done();
    }
  }
}
