// A wrong call is refused with the error that the manual names, and leaves no trace.
#include <criterion/criterion.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include "support/transfer.hpp"

using namespace support;

namespace {

// What each call gets where the test does not say otherwise.
struct Arguments {
  fid_ep* ep = nullptr;
  fi_addr_t peer = 0;
  size_t size = 1;
  size_t segments = 1;
};

// Makes groups of calls, and checks that each returns the same error.
class Refused {
 public:
  Refused(const Arguments& arguments, int error)
      : ep_(arguments.ep),
        peer_(arguments.peer),
        error_(error),
        bytes_(arguments.size, 'x'),
        iov_(arguments.segments, iovec{bytes_.data(), bytes_.size()}),
        msg_{iov_.data(), nullptr, iov_.size(), peer_, &context_, 0},
        tagged_{iov_.data(), nullptr, iov_.size(), peer_, 0, 0, &context_, 0} {}

  Refused& injects() {
    CHECK_EQ(fi_inject(ep_, bytes_.data(), bytes_.size(), peer_), error_);
    CHECK_EQ(fi_injectdata(ep_, bytes_.data(), bytes_.size(), 0, peer_), error_);
    CHECK_EQ(fi_tinject(ep_, bytes_.data(), bytes_.size(), peer_, 0), error_);
    CHECK_EQ(fi_tinjectdata(ep_, bytes_.data(), bytes_.size(), 0, peer_, 0), error_);
    CHECK_EQ(fi_sendmsg(ep_, &msg_, FI_INJECT), error_);
    CHECK_EQ(fi_tsendmsg(ep_, &tagged_, FI_INJECT), error_);
    return *this;
  }

  Refused& plain_calls() {
    char* start = bytes_.data();
    const size_t size = bytes_.size();
    CHECK_EQ(fi_send(ep_, start, size, nullptr, peer_, &context_), error_);
    CHECK_EQ(fi_senddata(ep_, start, size, nullptr, 0, peer_, &context_), error_);
    CHECK_EQ(fi_tsend(ep_, start, size, nullptr, peer_, 0, &context_), error_);
    CHECK_EQ(fi_tsenddata(ep_, start, size, nullptr, 0, peer_, 0, &context_), error_);
    CHECK_EQ(fi_recv(ep_, start, size, nullptr, peer_, &context_), error_);
    CHECK_EQ(fi_trecv(ep_, start, size, nullptr, peer_, 0, 0, &context_), error_);
    return *this;
  }

  Refused& vector_calls() {
    CHECK_EQ(fi_sendv(ep_, iov_.data(), nullptr, iov_.size(), peer_, &context_), error_);
    CHECK_EQ(fi_tsendv(ep_, iov_.data(), nullptr, iov_.size(), peer_, 0, &context_), error_);
    CHECK_EQ(fi_sendmsg(ep_, &msg_, 0), error_);
    CHECK_EQ(fi_tsendmsg(ep_, &tagged_, 0), error_);
    CHECK_EQ(fi_recvv(ep_, iov_.data(), nullptr, iov_.size(), peer_, &context_), error_);
    CHECK_EQ(fi_trecvv(ep_, iov_.data(), nullptr, iov_.size(), peer_, 0, 0, &context_), error_);
    CHECK_EQ(fi_recvmsg(ep_, &msg_, 0), error_);
    CHECK_EQ(fi_trecvmsg(ep_, &tagged_, 0), error_);
    return *this;
  }

 private:
  fid_ep* ep_;
  fi_addr_t peer_;
  int error_;
  std::string bytes_;
  std::vector<iovec> iov_;
  fi_context2 context_{};
  fi_msg msg_;
  fi_msg_tagged tagged_;
};

// A refused call that was posted after all would disturb one of these.
void expect_working(Pair& pair) {
  for (const Tag& tag : {Tag(), Tag(0)}) {
    transfer(pair, {.size = 8, .tag = tag});
    const Receive reply(pair.a, {.size = 8, .tag = tag});
    reply.expect(Send(pair.b, pair.to_a, {.size = 8, .tag = tag}));
  }
}

}  // namespace

Test(bad_input, data_calls_past_a_limit_or_to_nobody) {
  Pair pair;
  fid_ep* ep = pair.a.ep();
  const fi_tx_attr& limits = *pair.a.info->tx_attr;
  for (const char* state : {"before connecting", "connected"}) {
    const Note note(state);
    Refused({ep, pair.to_b, limits.inject_size + 1}, -FI_EMSGSIZE).injects();
    Refused({ep, pair.to_b, 1, limits.iov_limit + 1}, -FI_EINVAL).vector_calls();
    for (const fi_addr_t unknown : {pair.to_b + 1, fi_addr_t{1} << 40U}) {
      const Note address("address", unknown);
      Refused({ep, unknown}, -FI_EINVAL).injects().plain_calls().vector_calls();
    }
    Refused({ep, FI_ADDR_UNSPEC}, -FI_EINVAL).injects();
    expect_working(pair);
  }
}

Test(bad_input, an_endpoint_that_is_not_ready) {
  Node without_av({.stage = Stage::Opened});
  without_av.bind_cqs();
  CHECK_EQ(fi_enable(without_av.ep()), -FI_ENOAV);
  without_av.bind_av();

  Node without_cq({.port = 1, .stage = Stage::Opened});
  without_cq.bind_av();
  CHECK_EQ(fi_enable(without_cq.ep()), -FI_ENOCQ);
  without_cq.bind_cqs();
  CHECK_EQ(fi_enable(without_cq.ep()), 0);

  const fi_addr_t peer = without_av.insert(without_cq.name());
  Refused({without_av.ep(), peer}, -FI_EOPBADSTATE).injects().plain_calls().vector_calls();
  CHECK_EQ(fi_enable(without_av.ep()), 0);
  const Receive receive(without_cq, {.size = 8});
  receive.expect(Send(without_av, peer, {.size = 8}));
}

Test(bad_input, a_short_buffer_for_the_name_learns_the_length) {
  const Node node;
  size_t length = 0;
  CHECK_EQ(fi_getname(node.endpoint.fid(), nullptr, &length), -FI_ETOOSMALL);
  CHECK_EQ(length, sizeof(sockaddr_in));

  std::string name(sizeof(sockaddr_in), 'x');
  length = name.size() - 1;
  CHECK_EQ(fi_getname(node.endpoint.fid(), name.data(), &length), -FI_ETOOSMALL);
  CHECK_EQ(length, sizeof(sockaddr_in));
  CHECK_EQ(name.back(), 'x');
}

Test(bad_input, flags_cannot_be_exchanged_through_a_null_pointer) {
  const Node node;
  for (const int command : {FI_GETOPSFLAG, FI_SETOPSFLAG}) {
    CHECK_EQ(fi_control(node.endpoint.fid(), command, nullptr), -FI_EINVAL);
  }
}
