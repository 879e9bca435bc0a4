#pragma once

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include "support/address.hpp"
#include "support/completion_queue.hpp"
#include "support/device_memory.hpp"
#include "support/event_queue.hpp"
#include "support/info.hpp"
#include "support/owned.hpp"

namespace support {

// How far a node's constructor goes.
enum class Stage : uint8_t { Fabric, Queues, Opened, Bound, Enabled };

// What a node uses of another instead of opening its own. Each includes those before it.
enum class Sharing : uint8_t { Nothing, Fabric, Domain, Av, Queues };

struct Node;

struct NodeOptions {
  size_t port = 0;  // For test_port.
  fi_ep_type type = FI_EP_RDM;
  uint32_t address_format = FI_SOCKADDR_IN;
  const char* service = nullptr;
  uint64_t caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_SOURCE;
  fi_threading threading = FI_THREAD_DOMAIN;
  uint64_t op_flags = 0;    // Of both directions.
  uint64_t bind_flags = 0;  // Of both directions.
  fi_av_type av_type = FI_AV_TABLE;
  fi_cq_format cq_format = FI_CQ_FORMAT_TAGGED;
  size_t cq_size = 0;
  fi_wait_obj wait = FI_WAIT_NONE;  // Of the CQs and the EQ.
  bool separate_cqs = false;
  Stage stage = Stage::Enabled;
  uint64_t transmit_flags = 0;  // Added to op_flags for that direction.
  int mr_mode = 0;
  uint64_t order = FI_ORDER_SAS;
  fi_progress data_progress = FI_PROGRESS_UNSPEC;
  Sharing sharing = Sharing::Nothing;
  Node* owner = nullptr;      // Owns what is shared, and must outlive this node.
  uint64_t waived_order = 0;  // Cleared in the entry that fi_getinfo gives.
  bool has_eq = false;
  bool shares_receives = false;
  int context_bits = 0;  // Of the AV.
  // Of its buffers and regions. Unless that is Host when it is opened, it has FI_HMEM.
  Memory memory = default_memory();
  bool has_overrides = default_memory() != Memory::Host;

  [[nodiscard]] bool is_ipv6() const { return address_format == FI_SOCKADDR_IN6; }
};

// What a program written for the verbs provider has: an EQ, and one CQ for the endpoints that the
// test opens itself.
NodeOptions for_verbs(fi_ep_type type = FI_EP_MSG, NodeOptions options = {});
NodeOptions on_port(size_t port, NodeOptions options);

Info hints_for(const NodeOptions& options);
// Whether this entry's domain is on that port's device.
bool is_on_port(const fi_info& entry, size_t port);
// The entry of a list that is on the options' port.
Info choose_entry(const Info& list, const NodeOptions& options);

// The one fixture for libfabric's objects: a fabric, a domain, CQs, an AV and an endpoint, as far
// as its stage goes. Skips the test if there is no device. The members are public so that a test
// can take a node apart.
struct Node {
  explicit Node(const NodeOptions& wanted = {});
  Node(const NodeOptions& wanted, Info chosen);

  [[nodiscard]] fid_ep* ep() const { return endpoint.get(); }
  Node& owner_of(Sharing part) { return options.sharing >= part ? *options.owner : *this; }
  fid_domain* its_domain() { return owner_of(Sharing::Domain).domain.get(); }
  CompletionQueue& tx() { return owner_of(Sharing::Queues).transmit_queue; }
  CompletionQueue& rx() {
    return options.separate_cqs ? owner_of(Sharing::Queues).receive_queue : tx();
  }

  // The steps after Stage::Fabric.
  void open_domain(fi_info* entry);
  void open_cqs();
  void open_av();
  void open_endpoint();
  void bind_av();
  void bind_cqs();
  void set_polling(Polling polling);
  [[nodiscard]] Address name() const;
  fi_addr_t insert(const void* peer);
  fi_addr_t insert(const Address& peer) { return insert(&peer.any); }

  NodeOptions options;
  Info info;
  Owned<fid_fabric> fabric;
  EventQueue events;
  Owned<fid_domain> domain;
  Owned<fid_av> av;
  CompletionQueue transmit_queue;
  CompletionQueue receive_queue;
  Owned<fid_ep> endpoint;
};

// Two nodes, on two devices if there are two, that know each other's address.
struct Pair {
  explicit Pair(const NodeOptions& options = {});

  // Returns once all that a has sent so far has reached b.
  void flush(Where where = Where::current());

  Node a;
  Node b;
  fi_addr_t to_b;  // In a's AV.
  fi_addr_t to_a;  // In b's AV.
};

// Sends a marker and receives it, so by send-after-send order all before it has arrived. A posted
// receive that ignores the whole tag would take the marker.
void flush(Node& sender, fi_addr_t destination, Node& receiver, Where where = Where::current());

}  // namespace support
