// The counts of what is held, against the kernel's.
#include <criterion/criterion.h>

#include <cstdlib>
#include <memory>

#include "fabric/connected/endpoints.hpp"
#include "fabric/site/stats.hpp"
#include "support/kernel_counts.hpp"
#include "support/node.hpp"
#include "support/ports.hpp"

using namespace connected;
using namespace site;

namespace {

// Each state in use, as "NAME count/alloc/qp/queue".
std::string census(const Owned<fid_domain>& domain) {
  constexpr const char* kNames[FI_LAZYVERBS_MAX_STATES] = {
      "idle",      "listening", "address",     "route", "connecting",
      "requested", "accepting", "established", "ended", "destroyed"};
  const fi_lazyverbs_stats stats = stats_of(domain);
  std::string text;
  for (size_t state = 0; state < FI_LAZYVERBS_MAX_STATES; ++state) {
    const auto& [count, alloc, qp, queue] = stats.connections[state];
    if (count + alloc + qp + queue == 0) continue;
    CHECK(kNames[state] != nullptr);
    text += (text.empty() ? "" : ", ") + std::string(kNames[state]) + " " + std::to_string(count);
    for (const uint64_t references : {alloc, qp, queue}) text += "/" + std::to_string(references);
  }
  return text;
}

// The async thread holds a reference for as long as it delivers an event.
void await_census(const Owned<fid_domain>& domain, const std::string& expected,
                  Where where = Where::current()) {
  const Note note("at first: " + census(domain));
  wait_until(expected.c_str(), [&] { return census(domain) == expected; }, where);
}

}  // namespace

Test(site_stats, an_rdm_connection_shows_as_the_kernel_sees_it) {
  require_device();
  Pair pair;
  CHECK_EQ(census(pair.a.domain), "listening 2/2/0/0");
  const fi_lazyverbs_stats idle = stats_of(pair.a.domain);
  CHECK_EQ(idle.contexts + idle.pd_refs + idle.pinned_bytes, 0);
  CHECK_EQ(open_contexts(), 0);

  pair.flush();
  await_census(pair.a.domain, "listening 2/2/0/0, established 2/2/2/0");
  const Resources kernel = ResourceCounter().count();
  CHECK_EQ(kernel.qps, 2);
  const fi_lazyverbs_stats a = stats_of(pair.a.domain);
  const fi_lazyverbs_stats b = stats_of(pair.b.domain);
  CHECK_EQ(a.contexts, open_contexts());
  CHECK(a.pd_refs != 0 && b.pd_refs != 0);
  // The kernel counts whole pages, of which a region may have two in part.
  const size_t pinned = a.pinned_bytes + b.pinned_bytes;
  CHECK_LE(pinned, pinned_bytes());
  CHECK_LE(pinned_bytes(), pinned + (kernel.regions * 8 * kKiB));

  pair.a.endpoint.close();
  pair.b.endpoint.close();
  await_census(pair.a.domain, "");
  const fi_lazyverbs_stats closed = stats_of(pair.a.domain);
  CHECK_EQ(closed.contexts + closed.pd_refs + closed.pinned_bytes, 0);
  CHECK_EQ(pinned_bytes(), 0);
}

Test(site_stats, a_msg_connection_shows_in_each_state_that_lasts) {
  Network network;
  const Owned<fid_domain>& domain = network.a.domain;
  CHECK_EQ(census(domain), "listening 1/1/0/0");
  Endpoint client(network.a, network.listener.name());
  const Event request = request_from(client, network.listener);
  await_census(domain, "listening 1/1/0/0, connecting 1/1/1/0, requested 1/0/0/1");
  Endpoint server(network.b, request);
  establish(client, server);
  network.listener.handle().close();
  await_census(domain, "established 2/2/2/0");
  const Resources kernel = ResourceCounter().count();
  // An id of its own holds each context open.
  CHECK_EQ(kernel.cm_ids, 2 + stats_of(domain).contexts);
  CHECK_EQ(kernel.qps, 2);

  CHECK_EQ(fi_shutdown(client.ep(), 0), 0);
  client.expect_shutdown();
  server.expect_shutdown();
  await_census(domain, "ended 2/2/2/0");
  client.close();
  server.close();
  await_census(domain, "");
}

Test(site_stats, a_region_holds_its_bytes_and_a_reference) {
  constexpr size_t kSize = 64 * kKiB;
  const Node host(for_verbs());
  const Node bystander(for_verbs());
  const std::unique_ptr<void, void (*)(void*)> memory(std::aligned_alloc(kSize, kSize), std::free);
  const auto expect_regions = [&](size_t count) {
    const Note note("regions", count);
    const fi_lazyverbs_stats stats = stats_of(host.domain);
    CHECK_EQ(stats.pd_refs, count);
    CHECK_EQ(stats.pinned_bytes, count * kSize);
    CHECK_EQ(pinned_bytes(), count * kSize);
    const fi_lazyverbs_stats other = stats_of(bystander.domain);
    CHECK_EQ(other.pd_refs + other.pinned_bytes, 0);
    CHECK_EQ(other.contexts, count != 0);
  };
  Owned<fid_mr> regions[2];
  size_t count = 0;
  for (Owned<fid_mr>& region : regions) {
    CHECK_EQ(
        fi_mr_reg(host.domain.get(), memory.get(), kSize, FI_RECV, 0, 0, 0, region.out(), nullptr),
        0);
    expect_regions(++count);
  }
  for (Owned<fid_mr>& region : regions) {
    region.close();
    expect_regions(--count);
  }
}
