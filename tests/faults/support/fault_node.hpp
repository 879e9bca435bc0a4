#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>

#include <list>
#include <map>
#include <optional>

#include "faults/support/scale.hpp"
#include "support/address.hpp"
#include "support/info.hpp"
#include "support/node.hpp"
#include "support/owned.hpp"
#include "support/progress.hpp"

namespace faults {

// Loads the plugin, and opens no device. Its settings make deadlines short, and pieces small enough
// that a modest message has several.
void load_provider();

// The IPv4 address of test_port(index), or of the node-local domain.
std::string host_of(size_t index);

struct FaultNodeOptions {
  std::string host = host_of(0);
  uint16_t port = 0;
  fi_ep_type type = FI_EP_RDM;
  fi_progress progress = FI_PROGRESS_MANUAL;
  // For RDM: no bit of mr_mode, in place of the basic mode.
  bool has_own_keys = false;
  // fi_getinfo and fi_domain read sysfs, with hundreds of allocations that are the same for every
  // node. Unless this is set, no fault strikes there, and an earlier answer is used again.
  bool exposes_discovery = false;
  // Of the buffers of round trips, echoes and connections.
  Memory memory = Memory::Host;
};

// An operation's context. None is used twice, so a repeated completion cannot pass for another.
using Ticket = void*;

struct Outcome {
  int error = 0;
  size_t size = 0;
  uint64_t tag = 0;
  uint64_t data = 0;
};

// A Node that opens its objects in the face of injected faults, and takes errors as outcomes. For
// FI_EP_MSG it stops short of endpoints.
class FaultNode : public Node, public Polled {
 public:
  explicit FaultNode(const FaultNodeOptions& wanted = {});
  ~FaultNode() override;

  void register_memory(Owned<fid_mr>& region, void* start, size_t size) const;
  // The same for device memory. Gives the address by which the provider knows it.
  char* register_memory(Owned<fid_mr>& region, const DeviceRange& range, void* start,
                        size_t size) const;
  void listen(Owned<fid_pep>& listener, fi_info* entry);

  // Gives the call a fresh context, and if it succeeds expects exactly one completion.
  ssize_t post(Ticket& ticket, Callback<ssize_t(void*)> call);
  // Nothing while the operation is under way. Afterwards the ticket is null.
  std::optional<Outcome> take(Ticket& ticket);
  Outcome await(Ticket ticket, Where where = Where::current());
  bool poll() override;

  Owned<fid_cntr> counter;
  uint64_t posted = 0;
  uint64_t completed = 0;
  // Errors of no operation: a message was dropped for lack of memory.
  uint64_t drops = 0;

 private:
  std::map<Ticket, std::optional<Outcome>> operations_;
};

Info find_entry(const FaultNodeOptions& options);

}  // namespace faults
