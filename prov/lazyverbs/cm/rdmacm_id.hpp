#pragma once

#include <rdma/rdma_cma.h>

#include <mutex>

#include "cm/cm_id.hpp"
#include "cm/path_cache.hpp"
#include "util/cancellation.hpp"
#include "util/result.hpp"

namespace lazyverbs {

class Connection;

// What the ids of one event channel share.
struct ChannelState {
  // Taking an event reads and changes its id, so this covers every call on the channel's ids. It
  // nests inside the owners' locks.
  std::mutex mutex;
  PathCache paths;
};

// A CmId on librdmacm. The QP is ours rather than the id's, so that either can go first, and so
// that taking an event never touches it.
class RdmacmId final : public CmId {
 public:
  explicit RdmacmId(ChannelState& channel) : channel_(channel) {}
  ~RdmacmId() override;

  // The caller holds the channel's mutex. `request` is given for an id that came with one.
  void take(rdma_cm_id* id, Connection& connection, const rdma_conn_param* request = nullptr);

  int bind(const Address& local) override;
  void set_traffic_class(uint8_t value) override { traffic_class_ = value; }
  int listen(int backlog) override;
  int resolve_address(const Address& local, const Address& remote,
                      std::chrono::milliseconds timeout) override;
  int resolve_route(std::chrono::milliseconds timeout) override;
  int connect(const QueuePair& qp, Bytes data) override;
  bool can_withdraw_request() const override { return !has_called_on_iwarp_; }
  int confirm(const QueuePair& qp) override;
  int accept(const QueuePair& qp, Bytes data) override;
  void notify_established() override;
  void reject(Bytes data) override;
  void disconnect() override;
  Address local_address() const override;
  Address remote_address() const override;
  bool is_on(const Port& port) const override;

 private:
  template <class Call>
  int locked(Call call) {
    const DeferCancellation defer;
    const std::lock_guard guard(channel_.mutex);
    return call() == 0 ? 0 : last_error();
  }

  rdma_conn_param parameters_for(const QueuePair& qp, Bytes data);
  int move_to(ibv_qp_state state, const QueuePair& qp);
  int make_ready(const QueuePair& qp);
  int check_adapter(const QueuePair& qp) const;
  PathCache::Key path_key() const;

  ChannelState& channel_;
  rdma_cm_id* id_ = nullptr;
  Connection* connection_ = nullptr;
  // Concurrent RDMA reads, from the peer and from us: the least that either side allows.
  uint8_t reads_in_ = UINT8_MAX - 1;
  uint8_t reads_out_ = UINT8_MAX - 1;
  std::optional<uint8_t> traffic_class_;
  bool has_cached_path_ = false;
  bool has_called_on_iwarp_ = false;
};

}  // namespace lazyverbs
