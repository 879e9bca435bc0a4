// The memory and the time that filling an address vector takes.
#include <arpa/inet.h>

#include "../common/rdm.h"
#include "memory.h"
#include "tests.h"

enum { RanksPerNode = 128, FirstPort = 20000 };

// In 198.18.0.0/15, which is set aside for benchmarks. Nothing is sent to them.
static struct sockaddr_in* make_names(size_t count) {
  const uint32_t first_node = 198U << 24 | 18U << 16 | 1U;
  struct sockaddr_in* names = allocate(count * sizeof *names);
  for (size_t i = 0; i < count; i++) {
    names[i].sin_family = AF_INET;
    names[i].sin_addr.s_addr = htonl(first_node + (uint32_t)(i / RanksPerNode));
    names[i].sin_port = htons((uint16_t)(FirstPort + i % RanksPerNode));
  }
  return names;
}

void test_address_vector(size_t addresses) {
  const struct sockaddr_in* names = make_names(addresses);
  struct fi_info* offers = rdm_find_offers(0, FI_THREAD_DOMAIN, 0);
  struct fi_info* offer = rdm_routable_offer(offers);
  if (offer->addr_format != FI_SOCKADDR_IN) fail("the provider", "it has no IPv4 names");
  rdm_report_version(offer);
  // Opened without a size, so that no table is made before the measuring starts; and with an
  // endpoint, which may keep a table of its own.
  const struct RdmDomain domain = rdm_open_domain(offer, 0);
  const struct RdmEndpoint endpoint = rdm_open_endpoint(&domain);

  const struct Memory before = memory_now();
  const double start = seconds_now();
  if (fi_av_insert(domain.av, names, addresses, NULL, 0, NULL) != (int)addresses) {
    fail("fi_av_insert", "names refused");
  }
  const double seconds = seconds_now() - start;
  const struct Memory grown = memory_since(before);
  report("av_heap_bytes_each", addresses, grown.heap / (double)addresses);
  report("av_resident_bytes_each", addresses, grown.resident / (double)addresses);
  report("av_insert_ns_each", addresses, 1e9 * seconds / (double)addresses);

  rdm_close_endpoint(&endpoint);
  rdm_close_domain(&domain);
  fi_freeinfo(offers);
}
