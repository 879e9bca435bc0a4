#include "fabric/onesided/support/pacing.hpp"

#include <unistd.h>

#include "support/transfer.hpp"

namespace onesided {
namespace {

constexpr int kRoundTrips = 20;
constexpr useconds_t kNapMicroseconds = 200;

}  // namespace

void let_traffic_pass(Node& node) {
  Node bystander;
  const fi_addr_t there = node.insert(bystander.name());
  const fi_addr_t back = bystander.insert(node.name());
  for (int i = 0; i < kRoundTrips; ++i) {
    flush(node, there, bystander);
    flush(bystander, back, node);
  }
  // A later bystander may get the same port.
  fi_addr_t gone = there;
  CHECK_EQ(fi_av_remove(node.owner_of(Sharing::Av).av.get(), &gone, 1, 0), 0);
}

Background::Background(Node& node)
    : pause_(node), thread_([this, cq = node.rx().handle().get()] {
        while (!is_over_) {
          fi_cq_read(cq, nullptr, 0);
          usleep(kNapMicroseconds);
        }
      }) {}

Background::~Background() {
  is_over_ = true;
  thread_.join();
}

void run_threads(size_t count, Callback<void(size_t)> body) {
  std::atomic<size_t> running = count;
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (size_t index = 0; index < count; ++index) {
    threads.emplace_back([&, index] {
      const Note note("thread", index);
      body(index);
      --running;
    });
  }
  // No deadline here: each wait in a thread has its own.
  while (running > 0) {
    if (!poll_all()) usleep(kNapMicroseconds);
  }
  for (std::thread& thread : threads) thread.join();
}

void Meeting::attend(Where where) {
  --missing_;
  wait_until("the other threads", [&] { return missing_ == 0; }, where);
}

}  // namespace onesided
