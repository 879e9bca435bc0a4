// A sleeper is woken through its doorbell, also after it has polled a ring and had no use for the
// doorbell.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>
#include <unistd.h>

#include "fabric/local/wire.hpp"
#include "fabric/onesided/support/counter.hpp"
#include "fabric/onesided/support/pacing.hpp"
#include "support/files.hpp"
#include "support/ports.hpp"
#include "support/shared_memory.hpp"
#include "support/transfer.hpp"
#include "support/wait_object.hpp"

using namespace onesided;

namespace {

constexpr size_t kSizes[] = {kInlineSize, kEagerSize, kRendezvousSize, 3 * kMiB};

enum class Way : uint8_t { QueueCall, QueueDescriptor, CounterCall, CounterDescriptor };

// Blocks in a thread of its own, with no timeout that could make up for a lost wake-up.
class Sleeper {
 public:
  explicit Sleeper(Callback<void()> block)
      : thread_([this, block] {
          id_ = gettid();
          block();
          is_awake_ = true;
        }) {
    wait_until("the thread to sleep", [&] { return is_awake_ || (id_ != 0 && is_asleep()); });
    CHECK(!is_awake_);
  }

  ~Sleeper() {
    wait_until("the sleeper to wake", [&] { return is_awake_.load(); });
    thread_.join();
  }

 private:
  [[nodiscard]] bool is_asleep() const {
    const std::string path = "/proc/self/task/" + std::to_string(id_) + "/stat";
    return read_file(path).find(") S ") != std::string::npos;
  }

  std::atomic<pid_t> id_ = 0;
  std::atomic<bool> is_awake_ = false;
  std::thread thread_;
};

bool is_any_ring_polled() {
  for (const MappedSegment& segment : mapped_segments()) {
    const auto* ctls = static_cast<const local::FifoCtl*>(segment.start);
    if (ctls[0].polling != 0 || ctls[1].polling != 0) return true;
  }
  return false;
}

// The waker never blocks, and polls only from the test's own thread.
class Scene {
 public:
  explicit Scene(Way way, fi_progress progress = FI_PROGRESS_MANUAL)
      : node({.wait = way <= Way::QueueDescriptor ? FI_WAIT_FD : FI_WAIT_NONE,
              .data_progress = progress},
             way <= Way::QueueDescriptor ? FI_WAIT_NONE : FI_WAIT_FD),
        way_(way) {}

  void spin_until_the_ring_is_polled() {
    wait_until("the ring to be polled directly", [&] {
      flush(waker, to_node, node);
      return is_any_ring_polled();
    });
  }

  void wake_a_receiver(size_t size) {
    const Message message{.size = size};
    const Receive receive(node, {.size = size});
    std::optional<Send> send;
    sleep_through(node.receives, receive.context(), [&] { send.emplace(waker, to_node, message); });
    receive.buffer().expect(pattern(message.seed, size));
    if (send) send->expect_done();
  }

  void wake_a_sender(size_t size) {
    std::optional<Pause> pause(waker);
    const Send send(node, to_waker, {.size = size, .call = Call::Msg, .flags = FI_MATCH_COMPLETE});
    std::optional<Receive> receive;
    sleep_through(node.sends, send.context(), [&] {
      pause.reset();
      receive.emplace(waker, Wanted{.size = size});
    });
    if (receive) receive->expect(send.message());
  }

  // A descriptor that stayed readable would make an application's loop spin.
  void expect_quiet() {
    fid_t object =
        way_ <= Way::QueueDescriptor ? node.rx().handle().fid() : &node.receives.get()->fid;
    wait_until("a quiet descriptor", [&] {
      return fi_trywait(node.fabric.get(), &object, 1) == 0 && !becomes_readable(object, 20);
    });
  }

  CountedNode node;
  Node waker;
  fi_addr_t to_node = waker.insert(node.name());
  fi_addr_t to_waker = node.insert(waker.name());

 private:
  void sleep_through(const Counter& counter, const void* context, Callback<void()> wake) {
    const uint64_t count = counter.value() + 1;
    {
      const Pause pause(node);
      const auto block = [&] {
        way_ <= Way::QueueDescriptor ? block_on_queue(context) : block_on(counter, count);
      };
      const Sleeper sleeper(block);
      wake();
    }
    if (way_ > Way::QueueDescriptor) CHECK_EQ(node.rx().take(context).error, 0);
    CHECK_EQ(counter.value(), count);
  }

  void sleep_on(fid_t object) const {
    const int status = fi_trywait(node.fabric.get(), &object, 1);
    status == 0 ? CHECK(becomes_readable(object, -1)) : CHECK_EQ(status, -FI_EAGAIN);
  }

  void block_on_queue(const void* context) {
    fid_cq* queue = node.rx().handle().get();
    fi_cq_tagged_entry entry{};
    if (way_ == Way::QueueCall) {
      CHECK_EQ(fi_cq_sread(queue, &entry, 1, nullptr, -1), 1);
    } else {
      while (fi_cq_read(queue, &entry, 1) == -FI_EAGAIN) sleep_on(&queue->fid);
    }
    CHECK(entry.op_context == context);
  }

  void block_on(const Counter& counter, uint64_t count) const {
    if (way_ == Way::CounterCall) return CHECK_EQ(fi_cntr_wait(counter.get(), count, -1), 0);
    while (counter.value() < count) sleep_on(&counter.get()->fid);
  }

  Way way_;
};

void wake_in_every_state(Way way) {
  require_shared_memory();
  for (const size_t size : kSizes) {
    const Note note("size", size);
    Scene scene(way);
    // The first goes to sleep before there is a doorbell.
    scene.wake_a_receiver(size);
    scene.wake_a_receiver(size);
    scene.wake_a_sender(size);
    scene.spin_until_the_ring_is_polled();
    scene.wake_a_receiver(size);
    scene.spin_until_the_ring_is_polled();
    scene.wake_a_sender(size);
    scene.expect_quiet();
    Scene(way, FI_PROGRESS_AUTO).wake_a_receiver(size);
  }
}

}  // namespace

Test(shm_waiting, in_fi_cq_sread) { wake_in_every_state(Way::QueueCall); }
Test(shm_waiting, on_a_queues_descriptor) { wake_in_every_state(Way::QueueDescriptor); }
Test(shm_waiting, in_fi_cntr_wait) { wake_in_every_state(Way::CounterCall); }
Test(shm_waiting, on_a_counters_descriptor) { wake_in_every_state(Way::CounterDescriptor); }

Test(shm_waiting, automatic_progress_needs_no_call_even_after_spinning) {
  require_shared_memory();
  Scene scene(Way::QueueCall, FI_PROGRESS_AUTO);
  for (const size_t size : kSizes) {
    const Note note("size", size);
    const Receive receive(scene.node, {.size = size});
    std::optional<Pause> pause(scene.node);
    const Send send(scene.waker, scene.to_node,
                    {.size = size, .call = Call::Msg, .flags = FI_DELIVERY_COMPLETE});
    send.expect_done();
    pause.reset();
    receive.expect(send.message());
    for (int i = 0; i < 200; ++i) flush(scene.waker, scene.to_node, scene.node);
  }
}

// Each side goes to sleep just as the other writes, which is where a wake-up would be lost.
Test(threads, sleepers_that_take_turns_miss_no_wake_up) {
  const uint64_t rounds = is_testing_shared_memory() ? 5000 : 50;
  Pair pair({.wait = FI_WAIT_UNSPEC});
  const Pause pauses[] = {Pause(pair.a), Pause(pair.b)};
  run_threads(2, [&](size_t side) {
    Node& node = side == 0 ? pair.a : pair.b;
    const fi_addr_t peer = side == 0 ? pair.to_b : pair.to_a;
    for (uint64_t turn = 0; turn < 2 * rounds; ++turn) {
      if (turn % 2 == side) {
        CHECK_EQ(fi_inject(node.ep(), &turn, sizeof turn, peer), 0);
        continue;
      }
      uint64_t received = 0;
      fi_cq_tagged_entry entry{};
      CHECK_EQ(fi_recv(node.ep(), &received, sizeof received, nullptr, peer, &received), 0);
      CHECK_EQ(fi_cq_sread(node.rx().handle().get(), &entry, 1, nullptr, -1), 1);
      CHECK_EQ(received, turn);
    }
  });
}
