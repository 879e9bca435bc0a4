// The device's completion queues for MSG and DGRAM endpoints.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "completion/reporter.hpp"
#include "device/verbs_cq.hpp"
#include "link/qp_table.hpp"
#include "link/send_queue.hpp"

namespace lazyverbs::direct {

class Pipe;

// The completions that one queue pair can have outstanding.
struct Demand {
  uint32_t own = 0;
  // A shared receive queue counts once in each hub.
  const void* shared_queue = nullptr;
  uint32_t shared = 0;
};

// One device CQ, for endpoints that report to the same queues. It never holds more requests than it
// has entries, so it cannot overrun.
class Hub final : public ProgressSource, Immovable {
 public:
  static Result<std::shared_ptr<Hub>> create(const PdRef& pd, const Reporter& reporter,
                                             uint32_t entries);
  Hub(const PdRef& pd, VerbsCq cq, uint32_t entries);
  ~Hub();

  bool reports_like(const Reporter& reporter) const;
  uint32_t entries() const { return entries_; }
  [[nodiscard]] bool claim(const Demand& demand);
  void release(const Demand& demand);

  ibv_cq* cq() const { return cq_.get(); }
  SendCommons& send_commons() { return send_commons_; }
  QpTable<Pipe>& pipes() { return pipes_; }

  void prepare_to_sleep() noexcept override;
  // Polls until all that has happened so far is handled.
  void catch_up() noexcept;

 private:
  static constexpr int kBatch = 16;

  static void poll_and_dispatch(ProgressSource& source) noexcept;
  int poll() { return ibv_poll_cq(cq_.get(), kBatch, completions_.data()); }
  [[gnu::noinline]] void dispatch(int count) noexcept;

  VerbsCq cq_;
  QpTable<Pipe> pipes_;
  SendCommons send_commons_;
  // Only to attach to the queues: each pipe reports through its own endpoint's.
  Reporter queues_;
  const uint32_t entries_;
  uint32_t claimed_ = 0;
  std::map<const void*, size_t> shared_users_;
  std::array<ibv_wc, kBatch> completions_{};
};

// A domain's hubs. Each new one for the same queues is larger, so a poll visits few.
class Hubs : Immovable {
 public:
  // The demand is claimed in the hub that this gives.
  Result<std::shared_ptr<Hub>> join(const PdRef& pd, const Reporter& reporter,
                                    const Demand& demand);

 private:
  std::vector<std::weak_ptr<Hub>> hubs_;
};

}  // namespace lazyverbs::direct
