// One receive buffer for many messages.
#include <criterion/criterion.h>

#include "fabric/onesided/support/region.hpp"
#include "support/transfer.hpp"

using namespace onesided;

namespace {

constexpr uint64_t kCaps = FI_MSG | FI_TAGGED | FI_SOURCE | FI_MULTI_RECV;

// After enabling, as MPICH does.
void set_minimum(Node& node, size_t minimum) {
  fid_t ep = node.endpoint.fid();
  CHECK_EQ(fi_setopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, sizeof minimum), 0);
  size_t reported = 0;
  size_t length = sizeof reported;
  CHECK_EQ(fi_getopt(ep, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &reported, &length), 0);
  CHECK_EQ(reported, minimum);
}

// Makes no assumption that the manual leaves open: messages may be padded to a word, and the
// release may come on the last message or after it.
class MultiReceive {
 public:
  MultiReceive(Node& node, size_t size)
      : receive_(node, {.size = size, .call = Call::Msg, .flags = FI_MULTI_RECV}) {}

  // Waits for the next entry, which must be for one of these messages, and returns which.
  const Send& expect_one_of(const std::list<Send>& sends) {
    const Completion received = receive_.await();
    CHECK_EQ(-received.error, 0);
    CHECK(!is_released_);
    auto send = sends.begin();
    while (send != sends.end() && send->message().data != received.data) ++send;
    CHECK(send != sends.end());
    expect_envelope(received, send->message());
    CHECK_EQ(received.len, send->message().size);

    const auto offset = static_cast<size_t>(static_cast<char*>(received.buf) -
                                            static_cast<char*>(receive_.buffer().start()));
    CHECK_LE(offset, receive_.wanted().size - received.len);
    const std::string bytes = pattern(send->message().seed, received.len);
    CHECK(receive_.buffer().contents().substr(offset, received.len) == bytes);
    offsets_.push_back(offset);
    expected_.push_back(bytes);
    is_released_ = (received.flags & FI_MULTI_RECV) != 0;
    return *send;
  }

  // Also that no message has overwritten an earlier one.
  void expect_release() {
    if (!is_released_) {
      const Completion released = receive_.await();
      CHECK_EQ(-released.error, 0);
      CHECK_EQ(released.flags, FI_MULTI_RECV);
    }
    const std::string contents = receive_.buffer().contents();
    for (size_t i = 0; i < offsets_.size(); ++i)
      CHECK(contents.substr(offsets_[i], expected_[i].size()) == expected_[i]);
  }

  [[nodiscard]] const Receive& receive() const { return receive_; }

 private:
  Receive receive_;
  std::vector<size_t> offsets_;
  std::vector<std::string> expected_;
  bool is_released_ = false;
};

// Multiples of a word, so that padding changes nothing.
constexpr size_t kBatch[] = {kInlineSize, kRendezvousSize, 0, kEagerSize, kRendezvousSize, 8};
constexpr size_t kMinimum = 128 * kKiB;

// Falls below the minimum with the last message of a batch, and not before.
constexpr size_t batch_buffer_size() {
  size_t size = kMinimum - 1;
  for (const size_t each : kBatch) size += each;
  return size;
}

}  // namespace

Test(multi_recv, a_buffer_fills_to_the_minimum_and_the_next_takes_over) {
  constexpr size_t kBuffers = 3;
  Pair pair({.caps = kCaps});
  set_minimum(pair.b, kMinimum);
  for (const Arrival arrival : kBothArrivals) {
    const Note note(arrival == Arrival::Expected ? "expected" : "unexpected");
    std::list<MultiReceive> buffers;
    const auto post_buffers = [&] {
      while (buffers.size() < kBuffers) buffers.emplace_back(pair.b, batch_buffer_size());
    };
    if (arrival == Arrival::Expected) post_buffers();
    const Send tagged(pair.a, pair.to_b, {.size = 8, .tag = 1});
    std::list<Send> batches[kBuffers];
    for (std::list<Send>& batch : batches) {
      for (const size_t size : kBatch) {
        batch.emplace_back(pair.a, pair.to_b, Message{.size = size, .data = fresh_seed()});
      }
    }
    pair.flush();
    post_buffers();

    for (const std::list<Send>& batch : batches) {
      for (size_t i = 0; i < batch.size(); ++i) buffers.front().expect_one_of(batch).expect_done();
      buffers.front().expect_release();
      buffers.pop_front();
    }
    Receive(pair.b, {.size = 8, .tag = 1}).expect(tagged);
  }
}

Test(multi_recv, the_last_entry_always_says_that_the_buffer_is_free) {
  Pair pair({.caps = kCaps, .bind_flags = FI_SELECTIVE_COMPLETION});
  set_minimum(pair.b, 64);
  const auto inject = [&](size_t size) {
    return Send(pair.a, pair.to_b, {.size = size, .call = Call::Inject}).message().seed;
  };

  // Even where the messages themselves go unreported.
  const MultiReceive silent(pair.b, 160);
  std::string bytes = pattern(inject(64), 64);
  bytes += pattern(inject(64), 64);
  const Completion released = silent.receive().await();
  CHECK_EQ(-released.error, 0);
  CHECK((released.flags & FI_MULTI_RECV) != 0);
  silent.receive().buffer().expect(bytes);

  const MultiReceive cancelled(pair.b, 160);
  bytes = pattern(inject(64), 64);
  pair.flush();
  CHECK_EQ(fi_cancel(pair.b.endpoint.fid(), cancelled.receive().context()), 0);
  const Completion cancellation = cancelled.receive().await();
  CHECK_EQ(cancellation.error, FI_ECANCELED);
  CHECK((cancellation.flags & FI_MULTI_RECV) != 0);
  cancelled.receive().buffer().expect(bytes);

  const MultiReceive too_short(pair.b, 160);
  bytes = pattern(inject(200), 160);
  const Completion truncation = too_short.receive().await();
  CHECK_EQ(truncation.error, FI_ETRUNC);
  CHECK_EQ(truncation.overflow, 40);
  if ((truncation.flags & FI_MULTI_RECV) == 0) {
    CHECK_EQ(too_short.receive().await().flags, FI_MULTI_RECV);
  }
  too_short.receive().buffer().expect(bytes);
}
