#pragma once

#include <algorithm>
#include <atomic>

#include "verbs/device.hpp"

namespace lazyverbs {

class ReplicaTable;

// A domain's PD. The first reference opens the device and allocates it; the last frees it.
// It is safe from any thread, under any lock but its own.
class ProtectionDomain : Immovable {
 public:
  class Owner {
   public:
    // While the device is open: the port went down (-FI_ENETDOWN) or came up (0), or the device
    // failed (-FI_ENODEV).
    virtual void on_port_change(int /*error*/) {}
    virtual bool release_spare_regions() { return false; }
    virtual ~Owner() = default;
  };

  class Ref {
   public:
    Ref() = default;
    Ref(const Ref& other) : domain_(other.domain_) {
      if (domain_ != nullptr) ++domain_->references_;
    }
    Ref(Ref&& other) noexcept : domain_(std::exchange(other.domain_, nullptr)) {}
    Ref& operator=(Ref other) noexcept {
      std::swap(domain_, other.domain_);
      return *this;
    }
    ~Ref() {
      if (domain_ != nullptr) domain_->release();
    }

    ibv_pd* get() const { return domain_->pd_.get(); }
    Context& context() const { return *domain_->context_; }
    const Port& port() const { return domain_->port_; }
    // Null unless its domain has several rails.
    ReplicaTable* replica_table() const { return domain_->replica_table_; }
    size_t pinned_bytes() const { return domain_->pinned_bytes_; }
    void note_pinned(ssize_t bytes) const {
      const size_t now = domain_->pinned_bytes_ += static_cast<size_t>(bytes);
      pinned_by_all += static_cast<size_t>(bytes);
      size_t most = domain_->most_pinned_bytes_;
      while (most < now && !domain_->most_pinned_bytes_.compare_exchange_weak(most, now)) continue;
    }
    // Logs a refusal.
    Result<ibv_port_attr> query_port() const;
    // For when pinning fails. False if there were none.
    bool release_spare_regions() const { return domain_->release_spare_regions(); }

   private:
    friend class ProtectionDomain;
    // Takes over a reference that has been counted.
    explicit Ref(ProtectionDomain* domain) : domain_(domain) {}

    ProtectionDomain* domain_ = nullptr;
  };

  ProtectionDomain(Device& device, Port port, AsyncThread& async_thread, Owner& owner)
      : device_(device), port_(std::move(port)), executor_{async_thread}, owner_(owner) {}

  // For one of several rails, before its first reference.
  void join(ReplicaTable& table) { replica_table_ = &table; }
  Result<Ref> acquire();
  bool release_spare_regions() const { return owner_.release_spare_regions(); }
  // A software device raises no event when it is deleted, so this looks once a second.
  void look_out_for_removal();
  // Also by another domain.
  bool is_device_open() const { return device_.is_open(); }
  size_t references() const { return references_; }
  size_t openings() const { return openings_; }
  size_t pinned_bytes() const { return pinned_bytes_; }
  // `ulimit -l` is for the whole process.
  static size_t pinned_in_process() { return pinned_by_all; }
  size_t most_pinned_bytes() const { return most_pinned_bytes_; }
  const Port& port() const { return port_; }

 private:
  struct PortMonitor {
    PortMonitor(ProtectionDomain& domain, Context& context);
    Timer timer;
    AsyncEvents events;
    bool was_present = false;
    bool has_failed = false;
  };

  // False if that would be the first reference, or the last.
  bool count_without_lock(int change);
  void release();
  void start_looking_out();
  void report_port_changes();

  static constinit inline std::atomic<size_t> pinned_by_all = 0;

  Device& device_;
  Port port_;
  Executor executor_;
  Owner& owner_;
  ReplicaTable* replica_table_ = nullptr;
  bool looks_out_for_removal_ = false;
  std::atomic<size_t> references_ = 0;
  std::atomic<size_t> openings_ = 0;
  std::atomic<size_t> pinned_bytes_ = 0;
  std::atomic<size_t> most_pinned_bytes_ = 0;
  Device::Lease context_{nullptr, {}};
  Owned<ibv_pd, ibv_dealloc_pd> pd_;
  std::unique_ptr<PortMonitor> port_monitor_;
};

using PdRef = ProtectionDomain::Ref;

// A verbs object together with its reference to the PD, which it gives up only after its own end.
template <class T, auto Destroy>
class PdObject {
 public:
  PdObject() = default;
  PdObject(PdRef pd, T* object) : pd_(std::move(pd)), object_(object) {}
  PdObject(PdObject&&) noexcept = default;
  PdObject& operator=(PdObject&& other) noexcept {
    object_ = std::move(other.object_);
    pd_ = std::move(other.pd_);
    return *this;
  }
  ~PdObject() = default;

  explicit operator bool() const { return object_ != nullptr; }
  T* get() const { return object_.get(); }
  T* operator->() const { return object_.get(); }
  const PdRef& pd() const { return pd_; }

 private:
  PdRef pd_;
  Owned<T, Destroy> object_;
};

}  // namespace lazyverbs
