// More operations than any queue has room for, and more threads than one.
#include <criterion/criterion.h>

#include <atomic>
#include <thread>

#include "support/transfer.hpp"

using namespace support;

Test(pressure, a_tiny_cq_loses_nothing) {
  constexpr size_t kCount = 300;
  for (const size_t cq_size : {1U, 4U}) {
    const Note note("CQ size", cq_size);
    Pair pair({.cq_size = cq_size});
    pair.a.set_polling(Polling::ProgressOnly);
    pair.b.set_polling(Polling::ProgressOnly);
    std::list<Send> sends;
    std::list<Receive> receives;
    for (size_t i = 0; i < kCount; ++i) {
      const size_t size = i % 50 == 7 ? kRendezvousSize : 8 + i;
      // Every tenth is truncated: errors need room as well.
      receives.emplace_back(pair.b, Wanted{.size = i % 10 == 3 ? 4 : size, .tag = i});
      sends.emplace_back(pair.a, pair.to_b, Message{.size = size, .tag = i});
    }
    const Message& last = sends.back().message();
    const std::string bytes = pattern(last.seed, last.size);
    wait_until("the last message", [&] { return receives.back().buffer().holds(bytes); });

    pair.a.set_polling(Polling::Read);
    pair.b.set_polling(Polling::Read);
    expect_in_order(receives, sends);
  }
}

Test(pressure, a_receiver_that_does_not_poll_loses_nothing) {
  constexpr uint64_t kCount = 3000;
  Pair pair;
  const auto message = [](uint64_t index) -> Message {
    return {.size = index % 64, .data = index, .call = Call::Inject, .seed = index};
  };
  uint64_t sent = 0;
  const auto send_what_fits = [&] {
    for (; sent < kCount; ++sent) {
      const std::string bytes = pattern(sent, message(sent).size);
      const ssize_t status =
          fi_injectdata(pair.a.ep(), bytes.data(), bytes.size(), sent, pair.to_b);
      if (status == -FI_EAGAIN) return false;
      CHECK_EQ(status, 0);
    }
    return true;
  };

  // The receiver sleeps until all is sent, or the sender has been pushed back for a while.
  pair.b.set_polling(Polling::Paused);
  const double wake_up = seconds_now() + 2;
  wait_until("the receiver to wake", [&] { return send_what_fits() || seconds_now() > wake_up; });
  CHECK(sent > 0);
  pair.b.set_polling(Polling::Read);
  wait_until("room for the rest", send_what_fits);

  for (uint64_t i = 0; i < kCount; ++i) {
    const Note note("message", i);
    Receive(pair.b, {.size = 64}).expect(message(i));
  }
}

Test(pressure, threads_share_an_endpoint_by_default) {
  constexpr uint64_t kThreads = 3;
  constexpr size_t kEach = 60;
  Pair pair({.threading = FI_THREAD_UNSPEC});
  CHECK_EQ(pair.a.info->domain_attr->threading, FI_THREAD_SAFE);

  std::list<Send> sends[kThreads];
  std::list<Receive> receives[kThreads];
  std::atomic<uint64_t> finished = 0;
  const auto post = [&](uint64_t tag) {
    for (size_t i = 0; i < kEach; ++i) {
      const size_t size = kSizeOfEachProtocol[i % std::size(kSizeOfEachProtocol)];
      sends[tag].emplace_back(pair.a, pair.to_b, Message{.size = size, .tag = tag});
      receives[tag].emplace_back(pair.b, Wanted{.size = size, .tag = tag});
    }
    ++finished;
  };
  std::thread threads[kThreads];
  for (uint64_t tag = 0; tag < kThreads; ++tag) threads[tag] = std::thread(post, tag);
  // This thread reads the CQs meanwhile.
  wait_until("the threads to post", [&] { return finished == kThreads; });
  for (std::thread& thread : threads) thread.join();
  for (uint64_t tag = 0; tag < kThreads; ++tag) expect_in_order(receives[tag], sends[tag]);
}
