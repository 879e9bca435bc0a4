#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <cstdlib>
#include <string_view>

#include "fabric/connected/event_queue.hpp"
#include "support/address.hpp"
#include "support/completion_queue.hpp"

namespace connected {

constexpr uint64_t kMrMode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;

struct HostOptions {
  size_t port = 0;  // For test_port.
  fi_ep_type type = FI_EP_MSG;
  bool is_ipv6 = false;
  fi_wait_obj wait = FI_WAIT_NONE;  // Of the EQ and the CQ.
  fi_threading threading = FI_THREAD_DOMAIN;
  bool shares_receives = false;
  bool defers_domain = false;  // A wildcard listener learns its domain from a request.
};

// What a program written for verbs would ask for.
Info hints_for(const HostOptions& options);

// Whether this entry's domain is on that port's device.
bool is_on_port(const fi_info& entry, size_t port);

// What the endpoints of one side share: a fabric, an EQ, a domain and a CQ. Skips the test if there
// is no device.
struct Host {
  explicit Host(const HostOptions& wanted = {});
  Host(const HostOptions& wanted, Info chosen);

  // Opens the CQ too.
  void open_domain(fi_info* entry);

  // These wait for an operation's completion.
  Completion expect_done(const void* context, uint64_t flags, Where where = Where::current());
  void expect_error(const void* context, int error, Where where = Where::current());

  HostOptions options;
  Info info;
  Owned<fid_fabric> fabric;
  EventQueue events;
  Owned<fid_domain> domain;
  CompletionQueue completions;
};

// The entry of a list that is on the options' port.
Info choose_entry(const Info& list, const HostOptions& options);

HostOptions on_port(size_t port, HostOptions options);

// One of two IP ports below the range that the kernel hands out, which no other test uses now.
uint16_t private_port(unsigned index);

// For a mistake to which the manual gives no one code.
void expect_refusal(ssize_t status, Where where = Where::current());

// Whether the run is under the strict profile of a device without shared receive queues.
inline bool is_under_irdma_profile() {
  const char* profile = std::getenv("LAZYVERBS_STRICT");
  return profile != nullptr && std::string_view(profile) == "irdma";
}

}  // namespace connected
