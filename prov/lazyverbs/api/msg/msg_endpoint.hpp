#pragma once

#include "api/msg/shared_receive_context.hpp"
#include "api/one_sided_calls.hpp"

namespace lazyverbs {

// FI_EP_MSG: one reliable connection. Its RMA and atomics are in msg_one_sided.cpp.
class MsgEndpoint final : public DirectEndpoint, ConnectionOwner {
 public:
  static int open(Domain& domain, const fi_info& info, fid_ep** result, void* context);
  ~MsgEndpoint() override;

  // Whether the device has this atomic. It opens the device.
  static int query_atomic(Domain& domain, AtomicKind kind, fi_datatype datatype, fi_op op);

 private:
  friend class OneSidedCalls<MsgEndpoint>;

  enum class State : uint8_t { Idle, Connecting, Accepting, Connected, Ended };

  MsgEndpoint(Domain& domain, const fi_info& info, void* context);

  int close() override;
  int on_enable() override;
  int bind_other(Object& other) override;
  size_t* option(int name) override;
  int connect(const void* address, const void* data, size_t size);
  int accept(const void* data, size_t size);
  int shutdown(uint64_t flags);
  int get_name(void* buffer, size_t* room);
  int set_name(void* name, size_t size);
  int get_peer(void* buffer, size_t* room);

  int open_qp();
  int prepare_connection();
  int start(State state, int error);
  void finish_sending();
  void end(int error, Bytes data = {});
  void on_established(Bytes data) override;
  void on_ended(int error, Bytes data) override { end(error, data); }
  // Ending it now would only block the async thread until the kernel's own outcome.
  bool on_overdue() override { return true; }
  void end_after_peer();
  void on_wake();

  int send(ibv_send_wr& request, const msg::Buffer& buffer, fi_addr_t destination,
           Completion comp) override;
  int receive(const msg::Buffer& buffer, void* context, uint64_t flags) override;
  // Null if the operation is already dealt with, and `result` is the call's.
  msg::Qp* qp_for(Completion comp, int& result);
  void install_one_sided_calls();
  ssize_t post_rma(const fi_msg_rma& message, uint64_t flags);
  ssize_t post_atomic(AtomicKind kind, const fi_msg_atomic& message, AtomicArrays compare,
                      AtomicArrays result, uint64_t flags);
  int check_atomic(AtomicKind kind, fi_datatype datatype, fi_op op, size_t* count);

  State state_ = State::Idle;
  // It was connected, and ended without the application asking.
  bool cut_off_ = false;
  Address local_;
  Address remote_;
  // The request that it was made from, which stays the fabric's until fi_accept.
  const ::fid* handle_ = nullptr;
  SharedReceiveContext* shared_context_ = nullptr;
  size_t data_limit_;
  // For FI_CONNECTED and the terminal event.
  Eq::Events prepared_events_{2};
  std::optional<Clock::time_point> wait_for_peer_until_;
  Clock::time_point ended_at_;
  std::unique_ptr<Timer> wake_;
  std::unique_ptr<msg::Qp> qp_;
  AllocRef connection_;
  QpRef linked_qp_;
};

}  // namespace lazyverbs
