#include "faults/support/stream.hpp"

#include <rdma/fi_errno.h>
#include <algorithm>

#include "support/buffer.hpp"

namespace faults {
namespace {

constexpr size_t kLargestInStream = 70000;

// Those of 8 and 200 bytes are injects.
size_t size_in_stream(uint64_t number) {
  constexpr size_t kSizes[] = {8, 16, 200, 8, 3000, 0, 8, 20000, 16, 8, kLargestInStream};
  return kSizes[number % std::size(kSizes)];
}

}  // namespace

bool Stream::send() {
  for (Slot& each : out_) {
    if (const std::optional<Outcome> sent = from_.take(each.ticket)) CHECK_EQ(-sent->error, 0);
  }
  Slot& slot = out_[sent_ % kWindow];
  if (sent_ == end_ || sent_ - received_ == 2 * kWindow || slot.ticket != nullptr) return false;
  slot.bytes = pattern(sent_, size_in_stream(sent_));
  const std::string& bytes = slot.bytes;
  const ssize_t status = bytes.size() == 8 || bytes.size() == 200
                             ? fi_injectdata(from_.ep(), bytes.data(), bytes.size(), sent_, index_)
                             : from_.post(slot.ticket, [&](void* context) {
                                 return fi_senddata(from_.ep(), bytes.data(), bytes.size(), nullptr,
                                                    sent_, index_, context);
                               });
  if (status == -FI_EAGAIN) return false;
  CHECK_EQ(status, 0);
  ++sent_;
  return true;
}

bool Stream::receive() {
  if (awaited_ - received_ < kWindow) {
    Slot& slot = in_[awaited_++ % kWindow];
    slot.bytes.resize(kLargestInStream);
    CHECK_EQ(to_.post(slot.ticket,
                      [&](void* context) {
                        return fi_recv(to_.ep(), slot.bytes.data(), slot.bytes.size(), nullptr,
                                       FI_ADDR_UNSPEC, context);
                      }),
             0);
    return true;
  }
  Slot& slot = in_[received_ % kWindow];
  const std::optional<Outcome> outcome = to_.take(slot.ticket);
  if (!outcome) return false;
  CHECK_EQ(-outcome->error, 0);
  CHECK_EQ(outcome->data, received_);
  CHECK(std::string_view(slot.bytes).substr(0, outcome->size) ==
        pattern(received_, size_in_stream(received_)));
  ++received_;
  return true;
}

bool Stream::poll() {
  bool happened = false;
  while (received_ != end_ && (receive() || send())) happened = true;
  return send() || happened;
}

void Stream::await_more(uint64_t count, Where where) {
  const uint64_t wanted = sent_ + count;
  wait_until("the stream to go on", [&] { return received_ >= wanted; }, where);
}

void Stream::finish(Where where) {
  // Whatever was repeated would come before the last.
  end_ = sent_ + 1;
  wait_until(
      "the stream to end",
      [&] {
        return received_ == end_ &&
               std::ranges::all_of(out_, [](const Slot& slot) { return slot.ticket == nullptr; });
      },
      where);
  for (Slot& slot : in_) {
    if (slot.ticket == nullptr) continue;
    CHECK_EQ(fi_cancel(to_.endpoint.fid(), slot.ticket), 0);
    CHECK_EQ(to_.await(std::exchange(slot.ticket, nullptr)).error, FI_ECANCELED);
  }
}

}  // namespace faults
