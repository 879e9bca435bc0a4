#pragma once

#include <memory>

#include "cm/connection_manager.hpp"
#include "device/device.hpp"
#include "link/shm/pulse.hpp"
#include "memory/memory_watch.hpp"

namespace lazyverbs {

// What all fabrics in a process share. It exists while any is open.
class Runtime : Immovable {
  struct Release {
    void operator()(Runtime* runtime) const;
  };

 public:
  using Ref = std::unique_ptr<Runtime, Release>;

  static Ref acquire();

  Reactor& reactor() { return reactor_; }
  DeviceTable& devices() { return devices_; }
  ConnectionManager& connections() { return connections_; }
  MemoryWatch& memory_watch() { return memory_watch_; }
  shm::Pulse& pulse() { return pulse_; }

 private:
  Runtime() = default;
  ~Runtime() { reactor_.stop(); }

  size_t references_ = 0;
  MemoryWatch memory_watch_;
  shm::Pulse pulse_;
  Reactor reactor_;
  DeviceTable devices_{reactor_};
  ConnectionManager connections_{reactor_};
};

}  // namespace lazyverbs
