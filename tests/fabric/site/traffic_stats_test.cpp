// The counts of traffic, against what the test has sent.
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>
#include <sys/mman.h>

#include <cstdlib>

#include "fabric/onesided/support/atomic.hpp"
#include "fabric/onesided/support/rma.hpp"
#include "fabric/site/output.hpp"
#include "fabric/site/stats.hpp"
#include "support/ports.hpp"

using namespace onesided;
using namespace site;

namespace {

// What a node has started, to be compared with all of its counts after each step.
class Ledger {
 public:
  explicit Ledger(const Node& node) : node_(node) {}

  void add(fi_lazyverbs_link link, fi_lazyverbs_protocol protocol, size_t bytes) {
    ++expected_.traffic[link][protocol].operations;
    expected_.traffic[link][protocol].bytes += bytes;
  }

  void expect(Where where = Where::current()) const {
    const Note note(where);
    const fi_lazyverbs_stats stats = stats_of(node_.domain);
    for (size_t link = 0; link < FI_LAZYVERBS_MAX_LINKS; ++link) {
      for (size_t protocol = 0; protocol < FI_LAZYVERBS_MAX_PROTOCOLS; ++protocol) {
        const Note which_link("link", link);
        const Note which_protocol("protocol", protocol);
        const fi_lazyverbs_traffic& counted = stats.traffic[link][protocol];
        CHECK_EQ(counted.operations, expected_.traffic[link][protocol].operations);
        CHECK_EQ(counted.bytes, expected_.traffic[link][protocol].bytes);
      }
    }
  }

 private:
  const Node& node_;
  fi_lazyverbs_stats expected_{};
};

void send_each_way(Ledger& ledger, fi_lazyverbs_link link, Node& from, Node& to) {
  const fi_addr_t peer = from.insert(to.name());
  const auto send = [&](fi_lazyverbs_protocol protocol, const Message& message) {
    const Note note("bytes", message.size);
    const Receive receive(to, {.size = message.size, .tag = message.tag});
    receive.expect(Send(from, peer, message));
    ledger.add(link, protocol, message.size);
    ledger.expect();
  };
  // The first waits for the connection, and the next few take the express paths.
  send(FI_LAZYVERBS_EAGER, {.size = 1});
  send(FI_LAZYVERBS_EAGER, {.size = 2, .tag = 7});
  send(FI_LAZYVERBS_EAGER, {.size = 3, .call = Call::Inject});
  send(FI_LAZYVERBS_EAGER, {.size = 4, .call = Call::Msg});
  send(FI_LAZYVERBS_EAGER, {.size = 5, .call = Call::Msg, .flags = FI_MORE});
  send(FI_LAZYVERBS_EAGER, {.size = 6, .call = Call::Msg, .flags = FI_DELIVERY_COMPLETE});
  send(FI_LAZYVERBS_EAGER, {.size = 0});
  send(FI_LAZYVERBS_EAGER, {.size = kEagerSize, .call = Call::Vector, .cuts = {100}});
  send(FI_LAZYVERBS_EAGER, {.size = 30000});
  send(FI_LAZYVERBS_RENDEZVOUS, {.size = kRendezvousSize});
  send(FI_LAZYVERBS_RENDEZVOUS, {.size = 7, .call = Call::Msg, .flags = FI_MATCH_COMPLETE});

  Region region(to, 20000);
  for (const size_t size : {size_t{8}, size_t{20000}}) {
    Write(from, peer, region.piece(0, size)).expect_done();
    Read(from, peer, region.piece(0, size)).expect_done();
    ledger.add(link, FI_LAZYVERBS_RMA, size);
    ledger.add(link, FI_LAZYVERBS_RMA, size);
    ledger.expect();
  }
  for (const Update& update : {add(1), fetch_add(2)}) {
    Atomic(from, peer, region.piece(0, 8), update).expect_done();
    ledger.add(link, FI_LAZYVERBS_ATOMIC, 8);
  }
  ledger.expect();
}

}  // namespace

Test(site_stats, traffic_is_counted_by_link_and_protocol) {
  Pair pair(with_rma());
  Ledger ledger(pair.a);
  ledger.expect();
  send_each_way(ledger,
                is_testing_shared_memory() ? FI_LAZYVERBS_LINK_SHM : FI_LAZYVERBS_LINK_VERBS,
                pair.a, pair.b);
  send_each_way(ledger, FI_LAZYVERBS_LINK_SELF, pair.a, pair.a);
  Ledger(pair.b).expect();

  CHECK_EQ(fi_inject(pair.a.ep(), "x", 1, pair.to_b + 100), -FI_EINVAL);
  pair.a.endpoint.close();
  ledger.expect();
  Node next(with_rma({.sharing = Sharing::Domain, .owner = &pair.a}));
  flush(next, next.insert(next.name()), next);
  ledger.add(FI_LAZYVERBS_LINK_SELF, FI_LAZYVERBS_EAGER, 0);
  ledger.expect();
}

Test(site_stats, the_registration_cache_is_counted) {
  require_device();
  Pair pair;
  pair.flush();
  const auto map = [](void* place, int flags) {
    void* start = mmap(place, kRendezvousSize, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    CHECK(start != MAP_FAILED);
    return start;
  };
  void* memory = map(nullptr, 0);
  uint64_t sends = 0;
  const auto send = [&] {
    const Receive receive(pair.b, {.size = kRendezvousSize});
    const auto post = [&] {
      return fi_send(pair.a.ep(), memory, kRendezvousSize, nullptr, pair.to_b, memory);
    };
    CHECK_EQ(retry_while_busy(post), 0);
    CHECK_EQ(receive.await().error, 0);
    CHECK_EQ(pair.a.tx().take(memory).error, 0);
    const fi_lazyverbs_stats stats = stats_of(pair.a.domain);
    CHECK_EQ(stats.cache_hits + stats.cache_misses, ++sends);
    return stats;
  };
  CHECK_EQ(send().cache_misses, 1);
  // On a slow machine an entry may expire between two sends.
  wait_until("a hit", [&] { return send().cache_hits == 1; });
  CHECK_EQ(stats_of(pair.a.domain).cache_invalidations, 0);
  wait_until("an invalidation", [&] {
    map(memory, MAP_FIXED);
    return send().cache_invalidations == 1;
  });
  CHECK_EQ(stats_of(pair.a.domain).cache_hits, 1);
  munmap(memory, kRendezvousSize);
}

Test(site_stats, a_summary_is_logged_at_close_at_the_default_log_level) {
  unsetenv("FI_LOG_LEVEL");
  set_setting("FI_LAZYVERBS_STATS", "ON");
  std::optional<Pair> pair(std::in_place);
  const std::string domain = pair->a.info->domain_attr->name;
  const auto talk = [&] {
    for (const size_t size : kSizeOfEachProtocol) transfer(*pair, {.size = size});
  };
  CHECK_EQ(stderr_of(talk), "");

  const std::string log = stderr_of([&] { pair.reset(); });
  const bool is_local = is_testing_shared_memory();
  const std::string link = domain + (is_local ? " shm" : " verbs");
  expect_words(log, domain + " closes; it opened its device " + (is_local ? "0" : "1") + " times");
  expect_words(log, link + " eager: 2 operations, 3016 bytes");
  expect_words(log, link + " rendezvous: 1 operations, 70000 bytes");
  CHECK(log.find(" rma: ") == std::string::npos);
}
