#pragma once

#include <rdma/rdma_cma.h>

#include <atomic>
#include <memory>
#include <string>

#include "util/async_thread.hpp"
#include "util/hash_index.hpp"
#include "util/result.hpp"
#include "verbs/handles.hpp"
#include "verbs/inventory.hpp"

namespace lazyverbs {

class Context;

// Collects the asynchronous events of one QP, SRQ or port, and fires a timer for each.
//
// Events stop if another library comes to use the context, so nothing may wait for one without a
// deadline. The timer then fires once more.
class AsyncEvents : public ListNode<> {
 public:
  AsyncEvents(Context& context, const void* object, Timer& wake);
  // A port's events include those of its device.
  AsyncEvents(Context& context, uint8_t port, Timer& wake);
  ~AsyncEvents();

  bool seen(ibv_event_type type) const { return (seen_.load() & bit(type)) != 0; }
  bool take(ibv_event_type type) { return (seen_.fetch_and(~bit(type)) & bit(type)) != 0; }
  // Each device has its own way of saying so.
  bool has_seen_qp_fail() const {
    return seen(IBV_EVENT_QP_FATAL) || seen(IBV_EVENT_QP_ACCESS_ERR) ||
           seen(IBV_EVENT_QP_REQ_ERR) || seen(IBV_EVENT_QP_LAST_WQE_REACHED);
  }

 private:
  friend class Context;
  AsyncEvents(Context& context, const void* object, uint8_t port, Timer& wake);
  static uint32_t bit(unsigned type) { return type < 32 ? uint32_t{1} << type : 0; }

  Context& context_;
  const void* object_;
  Timer& wake_;
  std::atomic<uint32_t> seen_ = 0;
  uint8_t port_;
};

// An open device: its verbs context, its limits, and the routing of its asynchronous events.
class Context : Immovable {
 public:
  static Result<std::unique_ptr<Context>> open(AsyncThread& async_thread, const Port& port);
  ~Context();

  ibv_context* verbs() const { return verbs_; }
  const char* name() const { return name_.c_str(); }
  const ibv_device_attr& limits() const { return limits_; }
  bool is_present() const { return access(verbs_->device->dev_path, F_OK) == 0; }
  // Soft-iWARP takes any, and then knows the memory by its own address.
  bool honours_iova() const {
    constexpr uint32_t kSoftIwarp = 0x626d74;
    return limits_.vendor_id != kSoftIwarp;
  }
  // mlx5 carries a short message in its completion, and its driver copies that to the receive's
  // address. In device memory that would fault.
  bool receives_by_cpu() const;
  bool has_events() const { return has_events_; }

  // Hold one for each CQ, from before it is created until it is destroyed. Any further CQ is
  // another library's.
  struct Uncount {
    void operator()(Context* context) const;
  };
  using CountedCq = std::unique_ptr<Context, Uncount>;
  CountedCq count_cq();

 private:
  friend class AsyncEvents;

  explicit Context(std::string name);
  int borrow_from_librdmacm(const Port& port);
  int open_directly(const Port& port);
  bool is_used_by_others() const;
  void on_events();
  int dispatch_events();

  std::string name_;
  // An id bound to the device keeps librdmacm from closing its context, even after hot-unplug.
  Owned<rdma_cm_id, rdma_destroy_id> anchor_;
  Owned<ibv_context, ibv_close_device> own_context_;
  ibv_context* verbs_ = nullptr;
  ibv_device_attr limits_{};

  std::shared_ptr<BiasedLock> events_lock_;
  HashIndex<AsyncEvents, void, &AsyncEvents::object_> listeners_;
  size_t cqs_ = 0;
  std::atomic<bool> has_events_ = true;
  std::unique_ptr<FdHandler> handler_;
};

}  // namespace lazyverbs
