#include "support/transfer.hpp"

#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include <atomic>
#include <utility>

namespace support {
namespace {

constexpr uint64_t kKindFlags = FI_SEND | FI_RECV | FI_MSG | FI_TAGGED;

uint64_t interface_flag(const Tag& tag) { return tag ? FI_TAGGED : FI_MSG; }

std::string describe(size_t size, const Tag& tag, Call call, size_t cuts) {
  constexpr const char* kCallNames[] = {"plain", "vector", "msg", "inject"};
  return std::to_string(size) + " bytes in " + std::to_string(cuts + 1) + " segments, " +
         (tag ? "tag " + std::to_string(*tag) : "untagged") + ", " +
         kCallNames[static_cast<size_t>(call)] + " call";
}

}  // namespace

uint64_t fresh_seed() {
  static std::atomic<uint64_t> last = 1000;
  return ++last;
}

Send::Send(Node& node, fi_addr_t destination, Message message, Where where)
    : node_(node),
      message_(std::move(message)),
      buffer_(message_.size, message_.cuts, message_.misalignment) {
  const Note note(where);
  // Each call would silently drop what it has no argument for.
  CHECK(message_.call == Call::Msg || message_.flags == 0);
  CHECK(message_.call == Call::Msg || message_.call == Call::Vector || message_.cuts.empty());
  CHECK(message_.call != Call::Vector || !message_.data);

  if (message_.call != Call::Inject) buffer_.place(node.its_domain(), node.options.memory);
  buffer_.write(pattern(message_.seed, message_.size));
  if (message_.data) message_.flags |= FI_REMOTE_CQ_DATA;
  const auto post = [&] {
    return message_.tag ? post_tagged(destination, *message_.tag) : post_untagged(destination);
  };
  CHECK_EQ(retry_while_busy(post), 0);
  if (message_.call == Call::Inject || (message_.flags & FI_INJECT) != 0) overwrite();
}

ssize_t Send::post_untagged(fi_addr_t destination) {
  fid_ep* ep = node_.ep();
  const void* start = buffer_.start();
  const size_t size = message_.size;
  const std::vector<iovec>& iov = buffer_.segments();
  const uint64_t data = message_.data.value_or(0);
  switch (message_.call) {
    case Call::Plain:
      return message_.data
                 ? fi_senddata(ep, start, size, buffer_.descriptor(), data, destination, &context_)
                 : fi_send(ep, start, size, buffer_.descriptor(), destination, &context_);
    case Call::Inject:
      return message_.data ? fi_injectdata(ep, start, size, data, destination)
                           : fi_inject(ep, start, size, destination);
    case Call::Vector:
      return fi_sendv(ep, iov.data(), buffer_.descriptors(), iov.size(), destination, &context_);
    case Call::Msg:
      break;
  }
  const fi_msg msg{iov.data(), buffer_.descriptors(), iov.size(), destination, &context_, data};
  return fi_sendmsg(ep, &msg, message_.flags);
}

ssize_t Send::post_tagged(fi_addr_t destination, uint64_t tag) {
  fid_ep* ep = node_.ep();
  const void* start = buffer_.start();
  const size_t size = message_.size;
  const std::vector<iovec>& iov = buffer_.segments();
  const uint64_t data = message_.data.value_or(0);
  switch (message_.call) {
    case Call::Plain:
      return message_.data
                 ? fi_tsenddata(ep, start, size, buffer_.descriptor(), data, destination, tag,
                                &context_)
                 : fi_tsend(ep, start, size, buffer_.descriptor(), destination, tag, &context_);
    case Call::Inject:
      return message_.data ? fi_tinjectdata(ep, start, size, data, destination, tag)
                           : fi_tinject(ep, start, size, destination, tag);
    case Call::Vector:
      return fi_tsendv(ep, iov.data(), buffer_.descriptors(), iov.size(), destination, tag,
                       &context_);
    case Call::Msg:
      break;
  }
  const fi_msg_tagged msg{
      iov.data(), buffer_.descriptors(), iov.size(), destination, tag, 0, &context_, data};
  return fi_tsendmsg(ep, &msg, message_.flags);
}

void Send::overwrite() { buffer_.write(std::string(message_.size, '\xdd')); }

void Send::expect_done(Where where) const {
  if (message_.call == Call::Inject) return;
  const Note note(where);
  const Completion sent = node_.tx().take(context());
  CHECK_EQ(-sent.error, 0);
  CHECK_EQ(sent.flags & kKindFlags, FI_SEND | interface_flag(message_.tag));
}

void Send::expect_error(Where where) const {
  const Note note(where);
  const Completion sent = node_.tx().take(message_.call == Call::Inject ? nullptr : context());
  CHECK(sent.error != 0);
  CHECK_EQ(sent.flags & kKindFlags, FI_SEND | interface_flag(message_.tag));
}

Receive::Receive(Node& node, Wanted wanted, Where where)
    : node_(node),
      wanted_(std::move(wanted)),
      buffer_(wanted_.size, wanted_.cuts, wanted_.misalignment) {
  const Note note(where);
  CHECK(wanted_.call != Call::Inject);
  CHECK(wanted_.call == Call::Msg || wanted_.flags == 0);
  CHECK(wanted_.call != Call::Plain || wanted_.cuts.empty());

  buffer_.place(node.its_domain(), node.options.memory);
  if (wanted_.context == nullptr) wanted_.context = &own_context_;
  const auto post = [&] { return wanted_.tag ? post_tagged(*wanted_.tag) : post_untagged(); };
  CHECK_EQ(retry_while_busy(post), 0);
}

ssize_t Receive::post_untagged() {
  const std::vector<iovec>& iov = buffer_.segments();
  if (wanted_.call == Call::Plain) {
    return fi_recv(node_.ep(), buffer_.start(), wanted_.size, buffer_.descriptor(), wanted_.source,
                   context());
  }
  if (wanted_.call == Call::Vector) {
    return fi_recvv(node_.ep(), iov.data(), buffer_.descriptors(), iov.size(), wanted_.source,
                    context());
  }
  const fi_msg msg{iov.data(), buffer_.descriptors(), iov.size(), wanted_.source, context(), 0};
  return fi_recvmsg(node_.ep(), &msg, wanted_.flags);
}

ssize_t Receive::post_tagged(uint64_t tag) {
  fid_ep* ep = node_.ep();
  const std::vector<iovec>& iov = buffer_.segments();
  const fi_addr_t source = wanted_.source;
  const uint64_t ignore = wanted_.ignore;
  if (wanted_.call == Call::Plain) {
    return fi_trecv(ep, buffer_.start(), wanted_.size, buffer_.descriptor(), source, tag, ignore,
                    context());
  }
  if (wanted_.call == Call::Vector) {
    return fi_trecvv(ep, iov.data(), buffer_.descriptors(), iov.size(), source, tag, ignore,
                     context());
  }
  const fi_msg_tagged msg{
      iov.data(), buffer_.descriptors(), iov.size(), source, tag, ignore, context(), 0};
  return fi_trecvmsg(ep, &msg, wanted_.flags);
}

Completion Receive::expect(const Message& message, Where where) const {
  const Note note(where);
  const Completion received = await();
  const bool fits = message.size <= wanted_.size;
  const size_t length = fits ? message.size : wanted_.size;
  CHECK_EQ(-received.error, fits ? 0 : -FI_ETRUNC);
  expect_envelope(received, message);
  CHECK_EQ(received.len, length);
  CHECK_EQ(received.overflow, message.size - length);
  buffer_.expect(pattern(message.seed, length));
  return received;
}

Completion Receive::expect(const Send& send, Where where) const {
  const Completion received = expect(send.message(), where);
  send.expect_done(where);
  return received;
}

void Receive::cancel(Where where) const {
  const Note note(where);
  CHECK_EQ(fi_cancel(node_.endpoint.fid(), context()), 0);
  const Completion cancelled = await();
  CHECK_EQ(-cancelled.error, -FI_ECANCELED);
  CHECK_EQ(cancelled.flags & kKindFlags, FI_RECV | interface_flag(wanted_.tag));
  buffer_.expect("");
}

void expect_envelope(const Completion& completion, const Message& message) {
  CHECK_EQ(completion.flags & kKindFlags, FI_RECV | interface_flag(message.tag));
  CHECK_EQ((completion.flags & FI_REMOTE_CQ_DATA) != 0, message.data.has_value());
  if (message.tag) CHECK_EQ(completion.tag, *message.tag);
  if (message.data) CHECK_EQ(completion.data, *message.data);
}

void expect_in_order(const std::list<Receive>& receives, const std::list<Send>& sends,
                     Where where) {
  CHECK_EQ(receives.size(), sends.size());
  auto send = sends.begin();
  uint64_t index = 0;
  for (const Receive& receive : receives) {
    const Note note("message", index++);
    receive.expect(*send++, where);
  }
}

Completion transfer(Pair& pair, const Message& message, const Wanted& wanted, Arrival arrival,
                    Where where) {
  const Note caller(where);
  const Note sent("sent " + describe(message.size, message.tag, message.call, message.cuts.size()));
  const Note into("into " + describe(wanted.size, wanted.tag, wanted.call, wanted.cuts.size()));
  if (arrival == Arrival::Expected) {
    const Receive receive(pair.b, wanted);
    const Send send(pair.a, pair.to_b, message);
    return receive.expect(send);
  }
  const Note late("the receive was posted after the message arrived");
  const Send send(pair.a, pair.to_b, message);
  pair.flush();
  const Receive receive(pair.b, wanted);
  return receive.expect(send);
}

Completion transfer(Pair& pair, const Message& message, Arrival arrival, Where where) {
  return transfer(pair, message, {.size = message.size, .tag = message.tag}, arrival, where);
}

}  // namespace support
