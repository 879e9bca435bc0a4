#pragma once

#include <mutex>
#include <vector>

#include "api/info/entry.hpp"
#include "api/rdm/context_pair.hpp"

namespace lazyverbs {

// fi_scalable_ep: one name for many workers. Each exists only while one of its contexts is open.
class ScalableEndpoint final : public Endpoint {
 public:
  static int open(Domain& domain, const fi_info& info, fid_ep** result, void* context);

  // One context's hold on its pair. It begins and ends outside the pair's lock.
  class Seat;

  RdmListener& listener() const { return *listener_; }
  SocketAv* av() const { return bound_av_; }

 private:
  struct Slot {
    std::mutex mutex;
    // The directions that are open.
    uint64_t taken = 0;
    std::unique_ptr<ContextPair> pair;
  };

  ScalableEndpoint(Domain& domain, const fi_info& info, const Address& local, void* context);

  int on_enable() override;
  int bind_other(Object& other) override;
  size_t* option(int name) override;
  int permit_shared_memory(bool is_permitted) override {
    return listener_->permit_shared_memory(is_permitted);
  }
  int get_name(void* buffer, size_t* room) { return listener_->get_name(buffer, room); }
  int set_name(void* name, size_t size) { return listener_->set_name(name, size); }

  int open_transmit_context(int index, fi_tx_attr* attributes, fid_ep** result, void* context);
  int open_receive_context(int index, fi_rx_attr* attributes, fid_ep** result, void* context);
  int open_context(uint64_t direction, int index, const fi_info& info, fid_ep** result,
                   void* context);

  const OwnedInfo info_;
  const size_t transmit_contexts_;
  const size_t receive_contexts_;
  const std::shared_ptr<RdmListener> listener_;
  std::atomic<SocketAv*> bound_av_ = nullptr;
  // For the receive contexts that are opened later.
  size_t min_multi_receive_ = 64;
  std::vector<Slot> slots_;
};

class ScalableEndpoint::Seat : lazyverbs::Immovable {
 public:
  // The caller has the slot's mutex, and the slot has a pair.
  Seat(ScalableEndpoint& owner, Slot& slot, uint64_t direction)
      : owner_(owner), slot_(slot), pair_(*slot.pair), direction_(direction) {}
  ~Seat();

  ScalableEndpoint& owner() const { return *owner_; }
  ContextPair& pair() const { return pair_; }
  uint64_t direction() const { return direction_; }

  // It needs the pair's lock.
  [[nodiscard]] int attach(const Reporter& bindings, uint64_t caps);

 private:
  Use<ScalableEndpoint> owner_;
  Slot& slot_;
  ContextPair& pair_;
  const uint64_t direction_;
  bool is_attached_ = false;
};

}  // namespace lazyverbs
