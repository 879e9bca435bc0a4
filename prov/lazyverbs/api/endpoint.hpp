#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

#include <vector>

#include "api/data_object.hpp"
#include "cq/reporter.hpp"

namespace lazyverbs {

class SharedTransmitContext;

// What endpoints of every type share: their bindings, flags and options, and being enabled.
class Endpoint : public ObjectWith<fid_ep>, public DataObject {
 protected:
  // Every data call is refused until the subclass puts in its own tables.
  Endpoint(Domain& domain, const fi_info& info, void* context, size_t fclass = FI_CLASS_EP,
           std::optional<BiasedLock::Callers> callers = {});
  Reporter& reporter() { return reporter_; }
  uint64_t caps() const { return caps_; }
  std::optional<uint8_t> traffic_class() const { return traffic_class_; }
  Eq* event_queue() const { return event_queue_ ? event_queue_.get() : domain().event_queue(); }
  // The flags of the calls that take none, with FI_COMPLETION as the bindings decide.
  uint64_t transmit_flags() const { return transmit_flags_; }
  uint64_t receive_flags() const { return receive_flags_; }
  uint64_t transmit_op_flags() const { return transmit_op_flags_; }
  uint64_t receive_op_flags() const { return receive_op_flags_; }
  // The same for the flags that a call brings.
  uint64_t for_transmit(uint64_t flags) const {
    return (flags & ~FI_COMPLETION) | reporter_.transmit_completion(flags);
  }
  uint64_t for_receive(uint64_t flags) const {
    return (flags & ~FI_COMPLETION) | reporter_.receive_completion(flags);
  }

  // All of these run under the lock.
  int enable();
  // For one direction, FI_TRANSMIT or FI_RECV. Call it also when its bindings have changed.
  void set_op_flags(uint64_t direction, uint64_t flags);
  virtual int on_enable() = 0;
  virtual void on_flags_changed() {}
  // For what only one type of endpoint takes. The object is then kept from closing.
  virtual int bind_other(Object& other);
  virtual int cancel(void* context);
  virtual size_t* option(int name);
  virtual int permit_shared_memory(bool /*is_permitted*/) { return 0; }
  // Default flags whose promise this endpoint cannot keep. Any others that it has no use for are
  // ignored, since programs give both directions the same.
  virtual uint64_t unkept_flags() const { return FI_COMMIT_COMPLETE | FI_MULTICAST | FI_TRIGGER; }

  // For a bind_other() that takes one T of the same domain.
  template <class T>
  int bind_one(Object& other, T*& slot) {
    auto* object = dynamic_cast<T*>(&other);
    if (object == nullptr || &object->domain() != &domain() || slot != nullptr) {
      return Endpoint::bind_other(other);
    }
    slot = object;
    return 0;
  }

 private:
  int bind(::fid* other, uint64_t flags) override;
  int control(int command, void* argument) override;
  int bind_object(Object& other, uint64_t flags);
  int bind_transmit_context(const SharedTransmitContext& shared);
  int exchange_flags(bool is_setting, uint64_t& flags);

  ssize_t cancel_entry(void* context);
  int get_option(int level, int name, void* value, size_t* room);
  int set_option(int level, int name, const void* value, size_t size);
  int set_peer_to_peer(int mode);

  uint64_t transmit_flags_ = 0;
  uint64_t receive_flags_ = 0;

  Use<Eq> event_queue_;
  std::vector<Use<Object>> bound_;
  Reporter reporter_;
  const uint64_t caps_;
  const std::optional<uint8_t> traffic_class_;
  uint64_t transmit_op_flags_;
  uint64_t receive_op_flags_;
  // These two are only given back. No setting of either changes what the provider does.
  int peer_to_peer_ = FI_HMEM_P2P_ENABLED;
  bool is_cuda_api_permitted_ = true;
  bool has_shared_transmit_context_ = false;
  bool enabled_ = false;
};

// For the calls' arguments. Each logs, and gives the error.
int refuse_flags(uint64_t flags);
int refuse_parts(size_t count, size_t limit);
int refuse_size(const char* limit_name, size_t size, size_t limit);
// For an endpoint that has a shared receive context.
int refuse_own_receive();

// For fi_getname and fi_getpeer, as copy_out().
int give_name(const Address& name, void* buffer, size_t* room);

}  // namespace lazyverbs
