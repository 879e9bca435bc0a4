// A peer that cannot be reached costs an error for each operation, and nothing else.
#include <arpa/inet.h>
#include <criterion/criterion.h>

#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace support;

namespace {

constexpr int kConnectTimeoutSeconds = 2;

// Generous, yet short of the default timeout.
constexpr double kGuardSeconds = 18;

void expect_errors_while_others_carry_on(Pair& pair, const Address& unreachable) {
  const fi_addr_t nobody = pair.a.insert(unreachable);
  pair.flush();
  // The second round shows that a failure does not leave the address stuck.
  for (uint64_t round = 0; round < 2; ++round) {
    const Note note("round", round);
    const double start = seconds_now();
    std::list<Send> doomed;
    for (const Tag& tag : kUntaggedAndTagged) {
      for (const size_t size : kSizeOfEachProtocol) {
        doomed.emplace_back(pair.a, nobody, Message{.size = size, .tag = tag});
      }
      // These ask for no completion, but must report their failure.
      doomed.emplace_back(pair.a, nobody, Message{.size = 8, .tag = tag, .call = Call::Msg});
      doomed.emplace_back(pair.a, nobody, Message{.size = 8, .tag = tag, .call = Call::Inject});
    }

    transfer(pair, {.size = kRendezvousSize});
    for (const Send& send : doomed) send.expect_error();
    CHECK(seconds_now() - start < kGuardSeconds);
    transfer(pair, {.size = kEagerSize});
  }
}

NodeOptions impatient() {
  set_setting("FI_LAZYVERBS_CONNECT_TIMEOUT", std::to_string(kConnectTimeoutSeconds));
  return {.op_flags = FI_COMPLETION, .bind_flags = FI_SELECTIVE_COMPLETION};
}

}  // namespace

Test(unreachable, a_closed_port) {
  Pair pair(impatient());
  const Address closed = Node({.port = 1}).name();
  expect_errors_while_others_carry_on(pair, closed);
}

Test(unreachable, an_unused_address) {
  // The node-local domain has no way to any network.
  if (!is_testing_shared_memory()) require_guest_network();
  Pair pair(impatient());
  Address unused = pair.b.name();
  CHECK_EQ(inet_pton(AF_INET, "192.0.2.200", &unused.v4.sin_addr), 1);
  expect_errors_while_others_carry_on(pair, unused);
}
