#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>

#include <list>
#include <map>
#include <optional>

#include "faults/support/scale.hpp"
#include "support/address.hpp"
#include "support/info.hpp"
#include "support/owned.hpp"
#include "support/progress.hpp"

namespace faults {

// Loads the plugin, and opens no device. Its settings make deadlines short, and pieces small enough
// that a modest message has several.
void load_provider();

// The call may fail once, and only because of an injected fault. Tried again, it must succeed.
void insist(const char* what, Callback<ssize_t()> call, Where where = Where::current());

// The IPv4 address of test_port(index), or of the node-local domain.
std::string host_of(size_t index);

struct SiteOptions {
  std::string host = host_of(0);
  uint16_t port = 0;
  fi_ep_type type = FI_EP_RDM;
  fi_progress progress = FI_PROGRESS_MANUAL;
  // fi_getinfo and fi_domain read sysfs, with hundreds of allocations that are the same for every
  // site. Unless this is set, no fault strikes there, and an earlier answer is used again.
  bool exposes_discovery = false;
};

// An operation's context. None is used twice, so a repeated completion cannot pass for another.
using Ticket = void*;

struct Outcome {
  int error = 0;
  size_t size = 0;
  uint64_t tag = 0;
  uint64_t data = 0;
};

struct Event {
  fid_t source = nullptr;
  uint32_t type = 0;
  int error = 0;
  Info info{};
  std::string data{};
};

// Like a Node, but it opens its objects in the face of faults, and takes errors as outcomes. For
// FI_EP_MSG it stops short of endpoints. The members are public so that a test can take it apart.
class Site : public Polled {
 public:
  explicit Site(const SiteOptions& options = {});

  [[nodiscard]] fid_ep* ep() const { return endpoint.get(); }
  [[nodiscard]] Address name() const;
  fi_addr_t insert(const void* peer) const;
  void register_memory(Owned<fid_mr>& region, void* start, size_t size) const;
  void listen(Owned<fid_pep>& listener, fi_info* entry) const;

  // Gives the call a fresh context, and if it succeeds expects exactly one completion.
  ssize_t post(Ticket& ticket, Callback<ssize_t(void*)> call);
  // Nothing while the operation is under way. Afterwards the ticket is null.
  std::optional<Outcome> take(Ticket& ticket);
  std::optional<Event> take_event(fid_t source);
  // The same two, once there is something to take.
  Outcome await(Ticket ticket, Where where = Where::current());
  Event await_event(fid_t source, Where where = Where::current());
  bool poll() override;

  Info info;
  Owned<fid_fabric> fabric;
  Owned<fid_eq> eq;
  Owned<fid_domain> domain;
  Owned<fid_cq> cq;
  Owned<fid_av> av;
  Owned<fid_cntr> counter;
  Owned<fid_ep> endpoint;

  uint64_t posted = 0;
  uint64_t completed = 0;
  // Errors of no operation: a message was dropped for lack of memory.
  uint64_t drops = 0;

 private:
  void open_endpoint(bool is_rdm);
  bool poll_completions();
  bool poll_events();
  void complete(Ticket ticket, const Outcome& outcome);

  std::map<Ticket, std::optional<Outcome>> operations_;
  std::list<Event> events_;
};

Info find_entry(const SiteOptions& options);

}  // namespace faults
