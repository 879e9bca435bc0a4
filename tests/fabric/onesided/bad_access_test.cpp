// A one-sided operation that must not happen fails by itself and changes nothing.
#include <criterion/criterion.h>

#include "fabric/onesided/support/atomic.hpp"
#include "fabric/onesided/support/rma.hpp"

using namespace onesided;

namespace {

// The regions of a target, and pieces that break one rule each.
class Target {
 public:
  Target(Node& initiator, fi_addr_t address, Node& owner)
      : initiator_(initiator),
        address_(address),
        open_(owner, kRendezvousSize),
        closed_(owner, kRendezvousSize),
        read_only_(owner, kRendezvousSize, FI_REMOTE_READ),
        write_only_(owner, kRendezvousSize, FI_REMOTE_WRITE),
        local_only_(owner, kRendezvousSize, FI_SEND | FI_RECV | FI_READ | FI_WRITE) {
    // It has worked once, in case either side remembers that.
    Write(initiator_, address_, flagged(closed_.whole(), FI_DELIVERY_COMPLETE)).expect_done();
    Atomic(initiator_, address_, closed_.piece(0, 8), fetch_add(1)).expect_done();
    closed_.close();
  }

  // Calls the attempt with each piece of this size that lacks the access, and checks the aftermath.
  void expect_refusals(size_t size, uint64_t access, Callback<int(const Piece&)> attempt) {
    const Note note("size", size);
    const auto expect_refusal = [&](const char* fault, const fi_rma_iov& remote) {
      const Note why(fault);
      CHECK_EQ(-attempt({remote}), -FI_EACCES);
      Read(initiator_, address_, open_.piece(0, 8)).expect_done();
      for (const Region* each : {&open_, &closed_, &read_only_, &write_only_, &local_only_}) {
        each->expect();
      }
    };
    const auto [start, length, key] = open_.whole().remote;
    expect_refusal("a wrong key", {start, size, key ^ 0x550000U});
    expect_refusal("a key with a wrong upper half", {start, size, key ^ (uint64_t{1} << 40U)});
    expect_refusal("a closed key", closed_.piece(0, size).remote);
    expect_refusal("a start before the region", {start - 8, size, key});
    expect_refusal("an end past the region", {start + length - size + 8, size, key});
    expect_refusal("an end past the address space", {UINT64_MAX - 7, size, key});
    expect_refusal("no remote access", local_only_.piece(0, size).remote);
    if ((access & FI_REMOTE_WRITE) != 0) {
      expect_refusal("no write access", read_only_.piece(0, size).remote);
    }
    if ((access & FI_REMOTE_READ) != 0) {
      expect_refusal("no read access", write_only_.piece(0, size).remote);
    }
  }

  void expect_rma_refusals(size_t size) {
    expect_refusals(size, FI_REMOTE_WRITE,
                    [&](const Piece& piece) { return Write(initiator_, address_, piece).await(); });
    expect_refusals(size, FI_REMOTE_READ, [&](const Piece& piece) {
      const Read read(initiator_, address_, piece);
      const int error = read.await();
      read.expect_bytes();
      return error;
    });
  }

  void expect_atomic_refusals() {
    const std::string operands = pattern(fresh_seed(), 16);
    const auto expect_for = [&](const Update& update, uint64_t access) {
      const Note note("op", update.op);
      expect_refusals(16, access, [&](const Piece& piece) {
        const Atomic atomic(initiator_, address_, piece, update);
        const int error = atomic.await();
        atomic.expect_nothing_fetched();
        return error;
      });
    };
    expect_for({Family::Base, FI_SUM, FI_UINT64, operands}, FI_REMOTE_WRITE);
    expect_for({Family::Fetch, FI_ATOMIC_READ}, FI_REMOTE_READ);
    expect_for({Family::Compare, FI_CSWAP_NE, FI_UINT64, operands, operands},
               FI_REMOTE_READ | FI_REMOTE_WRITE);

    // A good piece is not updated ahead of a bad one.
    const Access mixed{.pieces = {{open_.piece(0, 8).remote}, {closed_.piece(0, 8).remote}},
                       .call = Call::Msg};
    CHECK_EQ(Atomic(initiator_, address_, mixed, {.operands = operands}).await(), FI_EACCES);
    open_.expect();
  }

  // The access that a region does have is enough.
  void expect_allowed() {
    Read(initiator_, address_, read_only_.whole()).expect_done();
    Atomic(initiator_, address_, read_only_.piece(0, 8), {Family::Fetch, FI_ATOMIC_READ})
        .expect_done();
    Write(initiator_, address_, write_only_.whole()).expect_done();
    write_only_.await();
    Atomic(initiator_, address_, write_only_.piece(0, 8), add(1)).expect_done();
    write_only_.await();
  }

 private:
  Node& initiator_;
  fi_addr_t address_;
  Region open_, closed_, read_only_, write_only_, local_only_;
};

// Whether it succeeded. If not, it was lost with the connection.
bool has_survived(int error) {
  CHECK(error == 0 || error == FI_ECONNABORTED);
  return error == 0;
}

// Operations of every kind, on memory of their own.
class Bystanders {
 public:
  Bystanders(Pair& pair, uint64_t tag)
      : pair_(pair),
        written_(pair.b, kRendezvousSize),
        read_from_(pair.b, kRendezvousSize),
        word_(pair.b, 8),
        before_(word_.load(0, 8)),
        receive_(pair.b, {.size = kRendezvousSize, .tag = tag}),
        write_(pair.a, pair.to_b, flagged(written_.whole(), FI_DELIVERY_COMPLETE)),
        read_(pair.a, pair.to_b, read_from_.whole()),
        sum_(pair.a, pair.to_b, word_.whole(), fetch_add(1)),
        send_(pair.a, pair.to_b, {.size = kRendezvousSize, .tag = tag}) {}

  void expect_each_ends_once() {
    if (has_survived(write_.await())) written_.expect();
    if (has_survived(read_.await())) read_.expect_bytes();
    const bool has_added = has_survived(sum_.await());
    CHECK(word_.is_as_recorded() || (!has_added && word_.load(0, 8) == before_));
    if (has_survived(pair_.a.tx().take(send_.context()).error)) {
      receive_.expect(send_.message());
      return;
    }
    fi_cancel(pair_.b.endpoint.fid(), receive_.context());
    if (receive_.await().error != 0) return;
    receive_.buffer().expect(pattern(send_.message().seed, kRendezvousSize));
  }

 private:
  Pair& pair_;
  Region written_, read_from_, word_;
  std::string before_;
  Receive receive_;
  Write write_;
  Read read_;
  Atomic sum_;
  Send send_;
};

}  // namespace

Test(bad_access, a_refused_read_or_write_changes_nothing) {
  Pair pair(with_rma());
  Target target(pair.a, pair.to_b, pair.b);
  target.expect_rma_refusals(kInlineSize);
  target.expect_rma_refusals(kRendezvousSize);
  target.expect_allowed();
}

Test(bad_access, a_refused_atomic_changes_nothing) {
  Pair pair(with_rma());
  Target(pair.a, pair.to_b, pair.b).expect_atomic_refusals();
}

Test(bad_access, the_same_rules_hold_for_ones_own_memory) {
  Node node(with_rma());
  Target target(node, node.insert(node.name()), node);
  target.expect_rma_refusals(kEagerSize);
  target.expect_atomic_refusals();
  target.expect_allowed();
}

Test(bad_access, operations_lost_with_the_connection_get_their_own_errors) {
  Pair pair(with_rma());
  Region read_only(pair.b, kEagerSize, FI_REMOTE_READ);
  const Piece forbidden{read_only.whole().remote};
  // An inject has no completion but this, and the target must not hear of the data.
  const Access culprits[] = {{.pieces = {forbidden}},
                             {.pieces = {forbidden}, .call = Call::Inject},
                             {.pieces = {forbidden}, .data = 1}};
  for (const Access& access : culprits) {
    const Note note("culprit", static_cast<uint64_t>(&access - culprits));
    Bystanders before(pair, fresh_seed());
    const Write culprit(pair.a, pair.to_b, access);
    Bystanders after(pair, fresh_seed());
    CHECK_EQ(culprit.await(), FI_EACCES);
    before.expect_each_ends_once();
    after.expect_each_ends_once();
    read_only.expect();

    for (const size_t size : kSizeOfEachProtocol) {
      transfer(pair, {.size = size});
      const Receive reply(pair.a, {.size = size});
      reply.expect(Send(pair.b, pair.to_a, {.size = size}));
    }
  }
}

Test(bad_access, a_call_past_a_limit_or_to_nobody_is_refused_at_once) {
  Pair pair(with_rma());
  fid_ep* ep = pair.a.ep();
  const fi_tx_attr& limits = *pair.a.info->tx_attr;
  const size_t too_long = limits.inject_size + 1;
  Region region(pair.b, too_long);
  const auto [address, size, key] = region.whole().remote;
  std::string bytes(too_long, 'x');
  char* start = bytes.data();
  const fi_addr_t peer = pair.to_b;
  CHECK_EQ(fi_inject_write(ep, start, too_long, peer, address, key), -FI_EMSGSIZE);
  CHECK_EQ(fi_inject_writedata(ep, start, too_long, 0, peer, address, key), -FI_EMSGSIZE);
  CHECK_EQ(fi_inject_atomic(ep, start, too_long, peer, address, key, FI_UINT8, FI_SUM),
           -FI_EMSGSIZE);

  const fi_addr_t nobody = peer + 1;
  CHECK_EQ(fi_write(ep, start, 8, nullptr, nobody, address, key, nullptr), -FI_EINVAL);
  CHECK_EQ(fi_read(ep, start, 8, nullptr, nobody, address, key, nullptr), -FI_EINVAL);
  CHECK_EQ(fi_inject_atomic(ep, start, 1, nobody, address, key, FI_UINT8, FI_SUM), -FI_EINVAL);

  // Too many segments on either side.
  const size_t most = limits.iov_limit + limits.rma_iov_limit;
  std::vector<iovec> local(most, {start, 0});
  std::vector<fi_rma_iov> remote(most, {address, 0, key});
  local.front().iov_len = remote.front().len = 8;
  const fi_msg_rma messages[] = {
      {local.data(), nullptr, limits.iov_limit + 1, peer, remote.data(), 1, nullptr, 0},
      {local.data(), nullptr, 1, peer, remote.data(), limits.rma_iov_limit + 1, nullptr, 0}};
  for (const fi_msg_rma& message : messages) {
    CHECK_EQ(fi_writemsg(ep, &message, 0), -FI_EINVAL);
    CHECK_EQ(fi_readmsg(ep, &message, 0), -FI_EINVAL);
  }
  const std::vector<iovec> parts(5, {start, 8});
  CHECK_LE(pair.a.info->domain_attr->mr_iov_limit, parts.size() - 1);
  fid_mr* never = nullptr;
  CHECK_EQ(fi_mr_regv(pair.a.domain.get(), parts.data(), parts.size(), FI_REMOTE_READ, 0, 0, 0,
                      &never, nullptr),
           -FI_EINVAL);

  Read(pair.a, peer, region.whole()).expect_done();
  region.expect();
}
