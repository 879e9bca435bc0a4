// Threads whose endpoints share a domain, but no queue. scripts/test also runs these under
// ThreadSanitizer.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "fabric/onesided/support/counter.hpp"
#include "fabric/onesided/support/pacing.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "faults/support/scale.hpp"
#include "support/contexts.hpp"
#include "support/ports.hpp"
#include "support/random.hpp"
#include "support/wait_object.hpp"

using namespace onesided;

namespace {

// A thread that stops in the middle of a send, and so holds whatever a send holds. Its message is
// on a page that cannot be read yet.
class StuckSend {
 public:
  StuckSend(Node& node, fi_addr_t destination) : pause_(node) {
    page = mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    is_stuck = may_go_on = false;
    std::signal(SIGSEGV, [](int) {
      for (is_stuck = true; !may_go_on;) usleep(1000);
      mprotect(page, 1, PROT_READ);
    });
    thread_ = std::thread(
        [&node, destination] { CHECK_EQ(fi_tinject(node.ep(), page, 8, destination, 7), 0); });
    wait_until("the send to stop", [] { return is_stuck.load(); });
  }

  ~StuckSend() {
    may_go_on = true;
    thread_.join();
    std::signal(SIGSEGV, SIG_DFL);
    munmap(page, 1);
  }

 private:
  static inline void* page = nullptr;
  static inline std::atomic<bool> is_stuck = false;
  static inline std::atomic<bool> may_go_on = false;
  Pause pause_;
  std::thread thread_;
};

// Opens, connects, inserts, registers, sends, writes and closes, all in the host's domain.
void do_everything_beside(Node& host) {
  Node first(beside(host));
  Node second(beside(host));
  const fi_addr_t to_second = first.insert(second.name());
  Region region(second, kRendezvousSize);
  for (int round = 0; round < 10; ++round) {
    for (const size_t size : kSizeOfEachProtocol) {
      const Receive receive(second, {.size = size});
      receive.expect(Send(first, to_second, {.size = size}));
      Write(first, to_second, region.piece(0, size)).expect_done();
    }
  }
  region.await();
}

long times_this_thread_slept() {
  rusage usage{};
  CHECK_EQ(getrusage(RUSAGE_THREAD, &usage), 0);
  return usage.ru_nvcsw;
}

// One thread's part in the stress. Its transmit context and its receive context are each paired
// with one of another thread's.
class Stresser {
 public:
  static constexpr int kCount = 4;

  Stresser(Scalable& host, int index, uint64_t seed)
      : host_(host), index_(index), random_(seed), own_(beside(host)) {}

  [[nodiscard]] Address name() const { return own_.name(); }

  void step(fi_addr_t neighbour, fi_addr_t scalable) {
    const size_t size = kSizeOfEachProtocol[random_.below(std::size(kSizeOfEachProtocol))];
    const uint64_t choice = random_.below(5);
    const Note note("kind of step", choice);
    if (choice == 0) return talk_to_a_new_endpoint(size);
    if (choice == 1) return talk_between_contexts(scalable, size);
    if (choice == 2) return change_addresses();
    use_a_new_region(neighbour, size);
  }

 private:
  // The first try may meet the connection to one that has closed since.
  static void deliver(Node& sender, fi_addr_t destination, Node& receiver, size_t size) {
    const Receive receive(receiver, {.size = size});
    for (int tries = 1;; ++tries) {
      const Send send(sender, destination,
                      {.size = size, .call = Call::Msg, .flags = FI_DELIVERY_COMPLETE});
      if (sender.tx().take(send.context()).error == 0) return void(receive.expect(send.message()));
      CHECK_LE(tries, 1);
    }
  }

  void talk_to_a_new_endpoint(size_t size) {
    Node fresh(beside(host_));
    fi_addr_t there = own_.insert(fresh.name());
    deliver(own_, there, fresh, size);
    CHECK_EQ(fi_av_remove(host_.av.get(), &there, 1, 0), 0);
  }

  void talk_between_contexts(fi_addr_t scalable, size_t size) {
    const int next = (index_ + 1) % kCount;
    if (!sender_) sender_ = std::make_unique<Context>(host_, FI_TRANSMIT, index_);
    if (!receiver_) receiver_ = std::make_unique<Context>(host_, FI_RECV, next);
    deliver(*sender_, context_at(scalable, next), *receiver_, size);
    if (random_.one_in(2)) sender_.reset();
    if (random_.one_in(2)) receiver_.reset();
  }

  void change_addresses() {
    Address unused = name();
    fi_addr_t indices[16];
    for (fi_addr_t& index : indices) {
      unused.v4.sin_port = htons(static_cast<uint16_t>(1 + random_.below(64)));
      index = own_.insert(unused);
    }
    CHECK_EQ(fi_av_remove(host_.av.get(), indices, std::size(indices), 0), 0);
  }

  // The neighbour's worker serves it, and must let go of it again.
  void use_a_new_region(fi_addr_t neighbour, size_t size) {
    Region region(own_, size, kRemoteAccess, static_cast<uint64_t>(index_));
    Write(own_, neighbour, flagged(region.whole(), FI_DELIVERY_COMPLETE)).expect_done();
    Read(own_, neighbour, region.whole()).expect_done();
    region.close();
    region.expect();
  }

  Scalable& host_;
  const int index_;
  Random random_;
  Node own_;
  std::unique_ptr<Context> sender_;
  std::unique_ptr<Context> receiver_;
};

void run_stress(const NodeOptions& options) {
  const uint64_t steps =
      faults::number_from("LAZYVERBS_STRESS_STEPS", is_testing_shared_memory() ? 150 : 20);
  const Note note("seed", faults::seed());
  Scalable host(Stresser::kCount, options);
  const fi_addr_t scalable = host.insert(host.name());
  fi_addr_t addresses[Stresser::kCount];
  Meeting opened(Stresser::kCount);
  Meeting finished(Stresser::kCount);
  run_threads(Stresser::kCount, [&](size_t index) {
    Stresser stresser(host, static_cast<int>(index), (faults::seed() * Stresser::kCount) + index);
    addresses[index] = host.insert(stresser.name());
    opened.attend();
    for (uint64_t step = 0; step < steps; ++step)
      stresser.step(addresses[(index + 1) % Stresser::kCount], scalable);
    finished.attend();
  });
}

}  // namespace

Test(threads, one_that_is_stuck_in_a_call_holds_up_neither_the_others_nor_the_async_thread) {
  for (const fi_threading threading : {FI_THREAD_SAFE, FI_THREAD_COMPLETION, FI_THREAD_ENDPOINT}) {
    const Note note("threading", threading);
    Pair pair(with_rma({.threading = threading}));
    Node caller({.port = 1});
    pair.flush();
    std::optional<StuckSend> stuck(std::in_place, pair.a, pair.to_b);
    // The async thread now has a request for the worker that is stuck.
    const Send waiting(caller, caller.insert(pair.a.name()), {.size = 8});
    do_everything_beside(pair.a);
    CHECK(!waiting.has_completed());
    stuck.reset();
    Receive(pair.a, {.size = 8}).expect(waiting);
    CHECK_EQ(Receive(pair.b, {.size = 8, .tag = 7}).await().len, 8);
  }
}

Test(threads, one_that_blocks_is_woken_only_by_its_own_work) {
  CountedNode node(with_rma({.threading = FI_THREAD_SAFE, .wait = FI_WAIT_FD}), FI_WAIT_FD);
  Node far({.port = 1});
  const fi_addr_t back = far.insert(node.name());
  flush(far, back, node);
  fid_t queue = node.rx().handle().fid();
  wait_until("a quiet queue", [&] {
    return fi_trywait(node.fabric.get(), &queue, 1) == 0 && !becomes_readable(queue, 100);
  });
  const Pause pause(node);
  do_everything_beside(node);
  CHECK(!becomes_readable(queue, 0));

  for (const bool uses_counter : {false, true}) {
    const Note note("with a counter", uses_counter);
    const Receive receive(node, {.size = 8});
    const uint64_t threshold = node.receives.value() + 1;
    fi_cq_tagged_entry entry{};
    std::thread sleeper([&] {
      const long before = times_this_thread_slept();
      if (uses_counter) CHECK_EQ(fi_cntr_wait(node.receives.get(), threshold, -1), 0);
      CHECK_EQ(fi_cq_sread(node.rx().handle().get(), &entry, 1, nullptr, -1), 1);
      // It may also wait for a page, or for its own worker's lock. The others did 60 transfers.
      CHECK_LE(times_this_thread_slept() - before, 8);
    });
    do_everything_beside(node);
    Send(far, back, {.size = 8}).expect_done();
    sleeper.join();
    CHECK(entry.op_context == receive.context());
  }
}

Test(threads, send_register_insert_and_close_at_once) {
  run_stress(in_mode(kBasicMode, {.threading = FI_THREAD_COMPLETION}));
}

Test(threads, send_register_insert_and_close_at_once_with_their_own_keys) {
  run_stress(in_mode(0, {.threading = FI_THREAD_SAFE}));
}
