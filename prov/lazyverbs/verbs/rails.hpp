#pragma once

#include <atomic>
#include <bit>
#include <deque>
#include <vector>

#include "util/address.hpp"
#include "util/settings.hpp"
#include "verbs/buffer_pool.hpp"
#include "verbs/protection_domain.hpp"
#include "verbs/replicas.hpp"

namespace lazyverbs {

// The ports of a domain that resumes its sessions. Rail 0 is the domain's own, and may be the only
// one. Each has a PD that opens at first use. It is safe from any thread.
class Rails : Immovable {
 public:
  // Of `ulimit -l`, for a rail's first buffers and the queues that its driver pins.
  static constexpr size_t kKeptLockable = size_t{1} << 20;

  // As fi_lazyverbs_event.
  enum class Event : uint8_t { Port, Resumed, FailedOver, FailedBack };

  class Owner {
   public:
    // `error` is as for ProtectionDomain::Owner::on_port_change().
    virtual void on_rail_event(Event event, size_t rail, int error) = 0;

   protected:
    ~Owner() = default;
  };

  Rails(ProtectionDomain& own, BufferPool& own_buffers, const std::vector<Port>& others,
        DeviceTable& devices, AsyncThread& async_thread, Owner& owner);

  size_t size() const { return 1 + others_.size(); }
  ProtectionDomain& protection(size_t rail) {
    return rail == 0 ? own_ : others_[rail - 1].protection;
  }
  BufferPool& buffers(size_t rail) { return rail == 0 ? own_buffers_ : others_[rail - 1].buffers; }
  const Port& port(size_t rail) const {
    return (rail == 0 ? own_ : others_[rail - 1].protection).port();
  }
  // That of the endpoint with this name, without its port. Null if it has none on that rail.
  const PortAddress* address_of(size_t rail, const Address& name) const;
  // The same with the name's port, and unset in place of null.
  Address name_on(size_t rail, const Address& name) const;
  // As the kernel has it now. It opens nothing.
  bool is_up(size_t rail) const noexcept;

  ReplicaTable& replicas() { return replicas_; }
  size_t pinned_bytes() const;
  // Whether pinning so much more still lets another rail open. It unpins what is spare if need be.
  bool makes_room_for(size_t size);
  // The pieces of which a few transfers can have their window pinned on every rail.
  size_t affordable_piece() const {
    return std::bit_floor(std::max(lockable_ / 32 / size(), size_t{128} << 10));
  }
  // False if there were none.
  bool drop_spare_buffers();

  // A peer's traffic now goes by `rail`.
  void note_move(Event event, size_t rail) noexcept;
  uint64_t moves(Event event) const { return moves_[static_cast<size_t>(event)]; }
  void note_striped(size_t rail, size_t bytes) {
    striped_[rail].fetch_add(bytes, std::memory_order_relaxed);
  }
  uint64_t striped_bytes(size_t rail) const { return striped_[rail]; }

 private:
  struct Other final : ProtectionDomain::Owner {
    Other(Rails& all, const Port& port, Device& device, AsyncThread& async_thread);
    void on_port_change(int error) override {
      rails.owner_.on_rail_event(Event::Port, index, error);
    }
    bool release_spare_regions() override { return rails.own_.release_spare_regions(); }

    Rails& rails;
    const size_t index;
    ProtectionDomain protection;
    BufferPool buffers;
  };

  ProtectionDomain& own_;
  BufferPool& own_buffers_;
  Owner& owner_;
  const size_t lockable_;
  std::deque<Other> others_;
  ReplicaTable replicas_{*this};
  std::array<std::atomic<uint64_t>, 4> moves_{};
  std::array<std::atomic<uint64_t>, kMaxRails> striped_{};
};

}  // namespace lazyverbs
