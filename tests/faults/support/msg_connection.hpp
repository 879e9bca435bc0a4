#pragma once

#include "faults/support/fault_node.hpp"

namespace faults {

// An FI_EP_MSG listener and one connection to it, which may fail at any step and be tried again.
// The two nodes may be the same.
class MsgConnection {
 public:
  struct End {
    explicit End(FaultNode& owner);
    void open(fi_info* entry);
    void close();

    FaultNode& node;
    std::string memory;
    // As the provider knows it.
    char* start = memory.data();
    std::optional<DeviceRange> device_range;
    Owned<fid_mr> region;
    Owned<fid_ep> endpoint;
  };

  MsgConnection(FaultNode& client_node, FaultNode& server_node);
  ~MsgConnection();

  // With new endpoints: connects, and checks a message each way, a write and a read. False after
  // any error, and as soon as `is_interrupted` holds.
  bool attempt(Callback<bool()> is_interrupted);
  bool attempt();

  // Posts a receive, a send and a read on each end of a connection, and does not wait.
  void leave_work_in_flight();

  End client;
  End server;
  Owned<fid_pep> listener;

 private:
  bool connect();
  bool accept(const Event& request);
  bool is_connected(const End& end);
  bool send(End& from, End& to);
  bool write_and_read();
  bool succeeds(End& end, Ticket ticket);
  bool wait(const char* what, Callback<bool()> is_done);

  int attempts_ = 0;
  const Callback<bool()>* is_interrupted_ = nullptr;
};

}  // namespace faults
