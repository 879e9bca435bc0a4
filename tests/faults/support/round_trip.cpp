#include "faults/support/round_trip.hpp"

#include <rdma/fi_atomic.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include "support/transfer.hpp"

namespace faults {

RoundTrip::RoundTrip(const Target& target, const Protocol& protocol, size_t slot)
    : target_(target),
      protocol_(protocol),
      address_(target.contact.memory + (slot * kSlotBytes) +
               (protocol.way == Way::Atomic ? kLargestAccess : 0)),
      serial_(fresh_seed()),
      bytes_(pattern(serial_, protocol.size)),
      out_(protocol.size, {}, 0),
      in_(protocol.size, {}, 0) {
  out_.write(bytes_);
  for (Buffer* buffer : {&out_, &in_})
    buffer->place(target.node.domain.get(), target.node.options.memory);
}

bool RoundTrip::is_over() const {
  return first_ == nullptr && second_ == nullptr && (started_ == 2 || error_ != 0);
}

void RoundTrip::give_up() {
  if (!is_over()) note(FI_ECANCELED);
}

void RoundTrip::note(int error) {
  if (error == 0 || error_ != 0) return;
  error_ = error;
  if (protocol_.way == Way::Message && first_ != nullptr) {
    CHECK_EQ(fi_cancel(target_.node.endpoint.fid(), first_), 0);
  }
}

ssize_t RoundTrip::post_first(void* context) {
  fid_ep* ep = target_.node.ep();
  const uint64_t key = target_.contact.key;
  if (protocol_.way == Way::Message) {
    return fi_trecv(ep, in_.start(), bytes_.size(), in_.descriptor(), FI_ADDR_UNSPEC, serial_, 0,
                    context);
  }
  if (protocol_.way == Way::Rma) {
    return fi_write(ep, out_.start(), bytes_.size(), out_.descriptor(), target_.index, address_,
                    key, context);
  }
  return fi_fetch_atomic(ep, &serial_, 1, nullptr, &words_[0], nullptr, target_.index, address_,
                         key, FI_UINT64, FI_SUM, context);
}

ssize_t RoundTrip::post_second(void* context) {
  fid_ep* ep = target_.node.ep();
  const uint64_t key = target_.contact.key;
  if (protocol_.way == Way::Message) {
    return fi_tsenddata(ep, out_.start(), bytes_.size(), out_.descriptor(),
                        return_address(target_.node.name()), target_.index, serial_, context);
  }
  if (protocol_.way == Way::Rma) {
    return fi_read(ep, in_.start(), bytes_.size(), in_.descriptor(), target_.index, address_, key,
                   context);
  }
  return fi_fetch_atomic(ep, &serial_, 1, nullptr, &words_[1], nullptr, target_.index, address_,
                         key, FI_UINT64, FI_ATOMIC_READ, context);
}

void RoundTrip::verify(const Outcome& answer) const {
  const Note doing(protocol_.name);
  if (protocol_.way == Way::Message) CHECK_EQ(answer.size, bytes_.size());
  if (protocol_.way == Way::Atomic) return CHECK_EQ(words_[1], words_[0] + serial_);
  in_.expect(bytes_);
}

bool RoundTrip::poll() {
  FaultNode& node = target_.node;
  if (node.ep() == nullptr) return false;
  const bool is_message = protocol_.way == Way::Message;
  if (const std::optional<Outcome> outcome = node.take(first_)) {
    if (is_message && outcome->error == 0) verify(*outcome);
    note(outcome->error);
  }
  if (const std::optional<Outcome> outcome = node.take(second_)) {
    if (!is_message && outcome->error == 0) verify(*outcome);
    note(outcome->error);
  }
  if (error_ != 0 || started_ == 2 || (first_ != nullptr && !is_message)) return false;
  const ssize_t status = node.post(started_ == 0 ? first_ : second_, [this](void* context) {
    return started_ == 0 ? post_first(context) : post_second(context);
  });
  if (status == -FI_EAGAIN) return false;
  if (status == 0) ++started_;
  note(static_cast<int>(-status));
  return true;
}

int finish(RoundTrip& round_trip, Callback<bool()> is_hopeless, Where where) {
  const auto is_over = [&] {
    if (is_hopeless()) round_trip.give_up();
    return round_trip.is_over();
  };
  wait_until("a round trip to end", is_over, where);
  return round_trip.error();
}

void expect_success(const Target& target, const Protocol& protocol, Where where) {
  const Note caller(where);
  const Note note(protocol.name);
  RoundTrip round_trip(target, protocol);
  CHECK_EQ(-finish(round_trip, [] { return false; }), 0);
}

void expect_failure(const Target& target, const Protocol& protocol, Where where) {
  const Note caller(where);
  const Note note(protocol.name);
  RoundTrip round_trip(target, protocol);
  CHECK(finish(round_trip, [] { return false; }) != 0);
}

int attempt(const Target& target, const Echo& echo, const Protocol& protocol, Where where) {
  const Note note(protocol.name);
  const auto count_errors = [&] { return echo.errors() + target.node.drops; };
  const uint64_t before = count_errors();
  RoundTrip round_trip(target, protocol);
  return finish(round_trip, [&] { return count_errors() != before; }, where);
}

}  // namespace faults
