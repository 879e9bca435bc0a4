// Registration, RMA and the adapter's atomics on FI_EP_MSG.
#include <criterion/criterion.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include <cstring>

#include "fabric/connected/endpoints.hpp"
#include "support/ports.hpp"

using namespace connected;

namespace {

constexpr uint64_t kData = 0x89abcdef;

ssize_t write_to(Connection& connection, Region& from, Remote to) {
  return fi_write(connection.client.ep(), from.start(), from.size(), from.descriptor(), 0,
                  to.address, to.key, &from);
}

ssize_t read_from(Connection& connection, Region& into, Remote from) {
  return fi_read(connection.client.ep(), into.start(), into.size(), into.descriptor(), 0,
                 from.address, from.key, &into);
}

// A message behind a write shows that the write has landed.
void expect_written(Connection& connection, const Region& target, const std::string& bytes,
                    Where where = Where::current()) {
  const Note note(where);
  connection.expect_working();
  target.expect(bytes);
}

// A registered 64-bit word.
struct Word : Region {
  Word(Node& host, uint64_t value, uint64_t access = kLocalAccess)
      : Region(host, sizeof value, access) {
    write({reinterpret_cast<const char*>(&value), sizeof value});
  }

  [[nodiscard]] uint64_t value() const {
    uint64_t found = 0;
    std::memcpy(&found, contents().data(), sizeof found);
    return found;
  }
};

ssize_t fetch(Connection& connection, fi_op op, const Word& operand, Word& result, Remote target) {
  return fi_fetch_atomic(connection.client.ep(), operand.start(), 1, operand.descriptor(),
                         result.start(), result.descriptor(), 0, target.address, target.key,
                         FI_UINT64, op, &result);
}

// The operation must fail, and take its own connection with it.
void expect_denied(Network& network, const char* what, const void* context,
                   Callback<ssize_t(Connection&)> post) {
  const Note note(what);
  Region at_client(network.a, 8);
  Region at_server(network.b, 8);
  Connection connection(network);
  at_client.post_receive(connection.client.ep());
  at_server.post_receive(connection.server.ep());
  CHECK_EQ(post(connection), 0);
  network.a.tx().expect_error(context, FI_EACCES);
  network.a.tx().expect_error(&at_client, FI_ECANCELED);
  network.b.tx().expect_error(&at_server, FI_ECANCELED);
  connection.expect_ended();
}

}  // namespace

Test(msg_memory, every_call_reads_and_writes_the_peers_memory) {
  Network network;
  Connection connection(network);
  fid_ep* ep = connection.client.ep();
  for (const size_t size : {size_t{16}, size_t{70001}}) {
    const Note note("size", size);
    Region target(network.b, size, kAnyAccess);
    const Remote remote = target.remote();
    Region plain(network.a, size);
    Region cut(network.a, size, kLocalAccess, {1, 7, size - 2});
    const fi_rma_iov range{remote.address, size, remote.key};
    const fi_msg_rma message{cut.vector(), cut.descriptors(), cut.count(), 0, &range, 1, &cut, 0};

    const auto expect_write = [&](Region& from, Callback<ssize_t()> call) {
      const std::string bytes = from.fill();
      CHECK_EQ(call(), 0);
      network.a.tx().expect_done(&from, FI_RMA | FI_WRITE);
      expect_written(connection, target, bytes);
    };
    expect_write(plain, [&] { return write_to(connection, plain, remote); });
    expect_write(cut, [&] { return fi_writemsg(ep, &message, 0); });
    expect_write(cut, [&] {
      return fi_writev(ep, cut.vector(), cut.descriptors(), cut.count(), 0, remote.address,
                       remote.key, &cut);
    });

    const auto expect_read = [&](Region& into, Callback<ssize_t()> call) {
      const std::string bytes = target.fill();
      CHECK_EQ(call(), 0);
      network.a.tx().expect_done(&into, FI_RMA | FI_READ);
      into.expect(bytes);
    };
    expect_read(plain, [&] { return read_from(connection, plain, remote); });
    expect_read(cut, [&] { return fi_readmsg(ep, &message, 0); });
    expect_read(cut, [&] {
      return fi_readv(ep, cut.vector(), cut.descriptors(), cut.count(), 0, remote.address,
                      remote.key, &cut);
    });

    std::string bytes = target.fill();
    CHECK_EQ(fi_inject_write(ep, "end", 3, 0, remote.address + size - 3, remote.key), 0);
    expect_written(connection, target, bytes.replace(size - 3, 3, "end"));
  }
}

Test(msg_memory, a_write_with_data_consumes_a_receive) {
  require_ib_transport();
  Network network;
  Connection connection(network);
  fid_ep* ep = connection.client.ep();
  Region target(network.b, 200, FI_REMOTE_WRITE);
  const Remote remote = target.remote();
  Region out(network.a, 200);
  const auto expect_notice = [&](Callback<ssize_t()> call, Where where = Where::current()) {
    const Note note(where);
    Region consumed(network.b, 8);
    consumed.post_receive(connection.server.ep());
    const std::string bytes = out.fill();
    CHECK_EQ(call(), 0);
    const uint64_t flags = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA;
    CHECK_EQ(network.b.tx().expect_done(&consumed, flags).data, kData);
    target.expect(bytes);
    consumed.expect("");
  };

  expect_notice([&] {
    return fi_writedata(ep, out.start(), out.size(), out.descriptor(), kData, 0, remote.address,
                        remote.key, &out);
  });
  network.a.tx().expect_done(&out, FI_RMA | FI_WRITE);
  expect_notice([&] {
    const fi_rma_iov range{remote.address, out.size(), remote.key};
    const fi_msg_rma message{out.vector(), out.descriptors(), 1, 0, &range, 1, &out, kData};
    return fi_writemsg(ep, &message, FI_REMOTE_CQ_DATA);
  });
  network.a.tx().expect_done(&out, FI_RMA | FI_WRITE);
  expect_notice([&] {
    return fi_inject_writedata(ep, out.contents().data(), out.size(), kData, 0, remote.address,
                               remote.key);
  });
  connection.expect_working();
}

Test(msg_memory, the_adapters_atomics_work_and_no_others_are_claimed) {
  require_ib_transport();
  constexpr uint64_t kStart = 0x01000000ffffffff;
  constexpr uint64_t kFetched = FI_ATOMIC | FI_READ;
  Network network;
  Connection connection(network);
  fid_ep* ep = connection.client.ep();
  const Word target(network.b, kStart, kAnyAccess);
  const Remote remote = target.remote();
  Word result(network.a, 0);
  Word five(network.a, 5);

  CHECK_EQ(fetch(connection, FI_SUM, five, result, remote), 0);
  network.a.tx().expect_done(&result, kFetched);
  CHECK_EQ(result.value(), kStart);
  CHECK_EQ(fetch(connection, FI_ATOMIC_READ, five, result, remote), 0);
  network.a.tx().expect_done(&result, kFetched);
  CHECK_EQ(result.value(), kStart + 5);

  for (const uint64_t guess : {kStart, kStart + 5}) {
    const Word compared(network.a, guess);
    const Word swapped(network.a, 77);
    CHECK_EQ(fi_compare_atomic(ep, swapped.start(), 1, swapped.descriptor(), compared.start(),
                               compared.descriptor(), result.start(), result.descriptor(), 0,
                               remote.address, remote.key, FI_UINT64, FI_CSWAP, &result),
             0);
    network.a.tx().expect_done(&result, kFetched);
    CHECK_EQ(result.value(), kStart + 5);
    CHECK_EQ(target.value(), guess == kStart ? kStart + 5 : 77);
  }

  const auto apply = [&](fi_datatype type, fi_op op) {
    return fi_atomic(ep, five.start(), 1, five.descriptor(), 0, remote.address, remote.key, type,
                     op, &five);
  };
  CHECK_EQ(apply(FI_UINT64, FI_ATOMIC_WRITE), 0);
  network.a.tx().expect_done(&five, FI_ATOMIC | FI_WRITE);
  expect_refusal(apply(FI_UINT64, FI_PROD));
  expect_refusal(apply(FI_UINT32, FI_ATOMIC_WRITE));
  connection.expect_working();
  CHECK_EQ(target.value(), 5);

  size_t count = 0;
  CHECK_EQ(fi_fetch_atomicvalid(ep, FI_UINT64, FI_SUM, &count), 0);
  CHECK_EQ(count, 1);
  CHECK_EQ(fi_compare_atomicvalid(ep, FI_INT64, FI_CSWAP, &count), 0);
  CHECK_EQ(fi_atomicvalid(ep, FI_UINT64, FI_ATOMIC_WRITE, &count), 0);
  expect_refusal(fi_fetch_atomicvalid(ep, FI_UINT32, FI_SUM, &count));
  expect_refusal(fi_compare_atomicvalid(ep, FI_UINT64, FI_MSWAP, &count));
  fi_atomic_attr attributes{};
  fid_domain* domain = network.a.domain.get();
  CHECK_EQ(fi_query_atomic(domain, FI_UINT64, FI_SUM, &attributes, FI_FETCH_ATOMIC), 0);
  CHECK_EQ(attributes.size, sizeof(uint64_t));
  expect_refusal(fi_query_atomic(domain, FI_UINT64, FI_BXOR, &attributes, FI_FETCH_ATOMIC));
}

Test(msg_memory, each_way_to_register_works_on_read_only_memory) {
  // Asking the kernel for more than this access would fail on these pages.
  static constexpr char kText[] = "in a section that nobody can write";
  constexpr uint64_t kAccess = FI_SEND | FI_WRITE | FI_REMOTE_READ;
  Network network;
  Connection connection(network);
  fid_domain* domain = network.b.domain.get();
  const iovec whole{const_cast<char*>(kText), sizeof kText};
  fi_mr_attr attributes{};
  attributes.mr_iov = &whole;
  attributes.iov_count = 1;
  attributes.access = kAccess;
  attributes.context = &attributes;

  Owned<fid_mr> regions[3];
  CHECK_EQ(fi_mr_reg(domain, kText, sizeof kText, kAccess, 0, 0, 0, regions[0].out(), &attributes),
           0);
  CHECK_EQ(fi_mr_regv(domain, &whole, 1, kAccess, 0, 0, 0, regions[1].out(), &attributes), 0);
  CHECK_EQ(fi_mr_regattr(domain, &attributes, 0, regions[2].out()), 0);
  for (const Owned<fid_mr>& region : regions) {
    CHECK(region.fid()->context == &attributes);
    Region in(network.a, sizeof kText);
    CHECK_EQ(
        read_from(connection, in, {reinterpret_cast<uintptr_t>(kText), fi_mr_key(region.get())}),
        0);
    network.a.tx().expect_done(&in, FI_RMA | FI_READ);
    in.expect({kText, sizeof kText});
  }

  Owned<fid_mr> refused;
  expect_refusal(fi_mr_reg(domain, kText, sizeof kText, FI_RECV, 0, 0, 0, refused.out(), nullptr));
  const std::vector<iovec> parts(network.b.info->domain_attr->mr_iov_limit + 1, whole);
  CHECK_EQ(fi_mr_regv(domain, parts.data(), parts.size(), kAccess, 0, 0, 0, refused.out(), nullptr),
           -FI_EINVAL);

  Node lone(for_verbs());
  const Region last(lone, 8);
  lone.tx().handle().close();
  CHECK_EQ(lone.domain.try_close(), -FI_EBUSY);
}

Test(msg_memory, a_region_grants_only_the_access_asked_for) {
  require_ib_transport();
  Network network;
  Connection bystander(network);
  Region local(network.a, 8);
  Region readable(network.b, 8, kLocalAccess | FI_REMOTE_READ);
  Region writable(network.b, 8, kLocalAccess | FI_REMOTE_WRITE);
  Region neither(network.b, 8, kLocalAccess);
  const std::string bytes = local.fill();

  expect_denied(network, "writing what is readable", &local,
                [&](Connection& doomed) { return write_to(doomed, local, readable.remote()); });
  expect_denied(network, "reading what is writable", &local,
                [&](Connection& doomed) { return read_from(doomed, local, writable.remote()); });
  expect_denied(network, "writing what is local", &local,
                [&](Connection& doomed) { return write_to(doomed, local, neither.remote()); });
  expect_denied(network, "reading what is local", &local,
                [&](Connection& doomed) { return read_from(doomed, local, neither.remote()); });
  Word word(network.a, 1);
  expect_denied(network, "adding to what is readable", &word, [&](Connection& doomed) {
    return fetch(doomed, FI_SUM, word, word, readable.remote());
  });
  local.expect(bytes);
  readable.expect("");
  neither.expect("");

  CHECK_EQ(write_to(bystander, local, writable.remote()), 0);
  network.a.tx().expect_done(&local, FI_RMA | FI_WRITE);
  expect_written(bystander, writable, bytes);
}

// A disconnect could overtake the refusal, and have the write cancelled without its cause.
Test(msg_memory, a_target_that_refuses_lets_the_initiator_disconnect_first) {
  require_ib_transport();
  Network network;
  Region local(network.a, 8);
  Region at_server(network.b, 8);
  for (const bool shuts_down : {false, true}) {
    const Note note("shuts down", shuts_down);
    Connection connection(network);
    at_server.post_receive(connection.server.ep());
    // So the client does not learn of the refusal, and stays connected.
    network.a.tx().set_polling(Polling::Paused);
    const double start = seconds_now();
    CHECK_EQ(write_to(connection, local, at_server.remote()), 0);
    network.b.tx().expect_error(&at_server, FI_ECANCELED);
    if (shuts_down) CHECK_EQ(fi_shutdown(connection.server.ep(), 0), 0);
    connection.expect_ended();
    CHECK(seconds_now() - start > kLeastWaitForRefusedPeer);
    network.a.tx().set_polling(Polling::Read);
    network.a.tx().expect_error(&local, FI_EACCES);
  }
}

Test(msg_memory, a_wrong_key_or_range_ends_one_connection_and_changes_nothing) {
  require_ib_transport();
  Network network;
  Connection bystander(network);
  Node other_domain(for_verbs(FI_EP_MSG, {.port = 1}));
  Region local(network.a, 64);
  const Region target(network.b, 64, kAnyAccess);
  const Region foreign(other_domain, 64, kAnyAccess);
  Region closed(network.b, 64, kAnyAccess);
  const Remote good = target.remote();
  const Remote stale = closed.remote();
  closed.handle().close();
  const std::string bytes = local.fill();

  const std::pair<const char*, Remote> mistakes[] = {
      {"a wrong key", {good.address, good.key ^ 0x55U}},
      {"a closed key", stale},
      {"another domain's key", foreign.remote()},
      {"past the end", {good.address + 1, good.key}},
      {"before the start", {good.address - 1, good.key}},
  };
  for (const auto& mistake : mistakes) {
    expect_denied(network, mistake.first, &local,
                  [&](Connection& doomed) { return write_to(doomed, local, mistake.second); });
    bystander.expect_working();
  }
  expect_denied(network, "reading past the end", &local, [&](Connection& doomed) {
    return read_from(doomed, local, {good.address + 1, good.key});
  });
  // An inject has no context, and must still report its failure.
  expect_denied(network, "injecting with a closed key", nullptr, [&](Connection& doomed) {
    return fi_inject_write(doomed.client.ep(), "x", 1, 0, stale.address, stale.key);
  });

  bystander.expect_working();
  local.expect(bytes);
  target.expect("");
  foreign.expect("");
  closed.expect("");
}
