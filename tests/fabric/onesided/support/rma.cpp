#include "fabric/onesided/support/rma.hpp"
#include "support/progress.hpp"

#include <utility>

namespace onesided {
namespace {

// The argument of fi_readmsg and fi_writemsg.
struct RmaMessage : fi_msg_rma {
  RmaMessage(const Buffer& local, const Access& access, fi_addr_t target, void* its_context)
      : fi_msg_rma{} {
    for (const Piece& piece : access.pieces) remote.push_back(piece.remote);
    msg_iov = local.segments().data();
    desc = local.descriptors();
    iov_count = local.segments().size();
    addr = target;
    rma_iov = remote.data();
    rma_iov_count = remote.size();
    context = its_context;
    data = access.data.value_or(0);
  }

  std::vector<fi_rma_iov> remote;
};

}  // namespace

Write::Write(Node& node, fi_addr_t target, Access access, Where where)
    : Operation(node, std::move(access), FI_RMA | FI_WRITE) {
  const std::string bytes = pattern(fresh_seed(), access_.size());
  buffer_.write(bytes);
  access_.record(bytes);
  post([&] { return call(target); }, where);
}

ssize_t Write::call(fi_addr_t target) {
  fid_ep* ep = node_.ep();
  const void* start = buffer_.start();
  const auto [address, size, key] = access_.first();
  const std::vector<iovec>& iov = buffer_.segments();
  const std::optional<uint64_t> data = access_.data;
  switch (access_.call) {
    case Call::Plain:
      return data
                 ? fi_writedata(ep, start, size, buffer_.descriptor(), *data, target, address, key,
                                &context_)
                 : fi_write(ep, start, size, buffer_.descriptor(), target, address, key, &context_);
    case Call::Inject:
      return data ? fi_inject_writedata(ep, start, size, *data, target, address, key)
                  : fi_inject_write(ep, start, size, target, address, key);
    case Call::Vector:
      return fi_writev(ep, iov.data(), buffer_.descriptors(), iov.size(), target, address, key,
                       &context_);
    case Call::Msg:
      break;
  }
  const RmaMessage message(buffer_, access_, target, &context_);
  return fi_writemsg(ep, &message, access_.flags | (data ? FI_REMOTE_CQ_DATA : 0));
}

void Write::expect_done(Where where) const {
  const Note note(where);
  if (access_.call != Call::Inject) CHECK_EQ(-await(), 0);
}

Read::Read(Node& node, fi_addr_t target, Access access, Where where)
    : Operation(node, std::move(access), FI_RMA | FI_READ), expected_(access_.recorded()) {
  CHECK(!is_injected());
  post([&] { return call(target); }, where);
}

ssize_t Read::call(fi_addr_t target) {
  fid_ep* ep = node_.ep();
  const auto [address, size, key] = access_.first();
  const std::vector<iovec>& iov = buffer_.segments();
  if (access_.call == Call::Plain) {
    return fi_read(ep, buffer_.start(), size, buffer_.descriptor(), target, address, key,
                   &context_);
  }
  if (access_.call == Call::Vector) {
    return fi_readv(ep, iov.data(), buffer_.descriptors(), iov.size(), target, address, key,
                    &context_);
  }
  const RmaMessage message(buffer_, access_, target, &context_);
  return fi_readmsg(ep, &message, access_.flags);
}

void Read::expect_done(Where where) const {
  const Note note(where);
  CHECK_EQ(-await(), 0);
  expect_bytes();
}

int put(Node& node, fi_addr_t target, const fi_rma_iov& remote, const std::string& bytes) {
  fi_context2 context{};
  insist("fi_write", [&] {
    return fi_write(node.ep(), bytes.data(), bytes.size(), nullptr, target, remote.addr, remote.key,
                    &context);
  });
  return node.tx().take(&context).error;
}

std::string get(Node& node, fi_addr_t target, const fi_rma_iov& remote, Where where) {
  std::string bytes(remote.len, '?');
  fi_context2 context{};
  insist("fi_read", [&] {
    return fi_read(node.ep(), bytes.data(), bytes.size(), nullptr, target, remote.addr, remote.key,
                   &context);
  });
  node.tx().expect_done(&context, FI_RMA | FI_READ, where);
  return bytes;
}

void expect_remote_write(Node& target, uint64_t data, Where where) {
  const Note note(where);
  const Completion written = target.rx().take(nullptr);
  CHECK_EQ(-written.error, 0);
  CHECK_EQ(written.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
  CHECK_EQ(written.data, data);
}

}  // namespace onesided
