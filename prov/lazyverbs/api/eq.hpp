#pragma once

#include <list>
#include <vector>

#include "api/fabric.hpp"
#include "api/info/entry.hpp"
#include "api/waitable.hpp"

namespace lazyverbs {

struct Event {
  uint32_t type = 0;
  fid* source = nullptr;
  // Negative for an error entry.
  int error = 0;
  void* context = nullptr;
  uint64_t value = 0;
  // A connection's data, or an error's.
  PrivateData data{};
  // A request's. Its handle is rejected if the event is never read.
  OwnedInfo info{};
  // The owner of that handle, which need not be the queue's fabric.
  Use<Fabric> handle_owner{};
  // If the application wrote the event, all of it.
  std::optional<std::vector<std::byte>> written{};
};

// An event queue. Safe from any thread, and under any other lock.
class Eq final : public ObjectWith<fid_eq>, public Waitable {
 public:
  // Events that must not be lost are allocated ahead, and moved in as list nodes.
  using Events = std::list<Event>;

  static int open(Fabric& fabric, const fi_eq_attr& attributes, fid_eq** result, void* context);
  ~Eq() override;

  void push(Event event);
  void push_first_of(Events& prepared) noexcept;
  // For a source that is closing. Its requests stay, in the name of their own handles.
  void forget(const ::fid* source);
  int try_wait() override;
  bool has_events() override;

 private:
  Eq(Fabric& fabric, bool writable, void* context);

  int control(int command, void* argument) override;
  ssize_t read(uint32_t* type, void* buffer, size_t room, uint64_t flags);
  ssize_t wait_and_read(uint32_t* type, void* buffer, size_t room, int timeout, uint64_t flags);
  ssize_t read_error(fi_eq_err_entry* entry, uint64_t flags);
  ssize_t write(uint32_t type, const void* buffer, size_t size, uint64_t flags);
  ssize_t take(uint32_t* type, void* buffer, size_t room, uint64_t flags);
  void pop();

  Use<Fabric> fabric_;
  const bool writable_;
  BiasedLock::Gate gate_{std::make_shared<BiasedLock>(), BiasedLock::Callers::Unbiased};
  BiasedLock& lock_ = *gate_.lock();
  Waiter waiter_;
  Events events_;
  // What the last error entry points at.
  PrivateData error_data_;
};

// Fills in an error entry's err_data: into the caller's buffer if it gave one, or else by pointing.
template <class ErrorEntry>
void give_error_data(const Fabric& fabric, Bytes data, ErrorEntry& entry) {
  if (fabric.has_api(1, 5) && entry.err_data_size != 0 && entry.err_data != nullptr) {
    entry.err_data_size = std::min(entry.err_data_size, data.size());
    copy_bytes(entry.err_data, data.data(), entry.err_data_size);
    return;
  }
  entry.err_data = data.empty() ? nullptr : const_cast<std::byte*>(data.data());
  if (fabric.has_api(1, 5)) entry.err_data_size = data.size();
}

}  // namespace lazyverbs
