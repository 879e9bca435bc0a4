// The device's completion queues for MSG and DGRAM endpoints.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "cq/reporter.hpp"
#include "verbs/qp_table.hpp"
#include "verbs/send_queue.hpp"
#include "verbs/verbs_cq.hpp"

namespace lazyverbs::msg {

class Qp;

// The completions that one queue pair can have outstanding.
struct Demand {
  uint32_t own = 0;
  // A shared receive queue counts once in each device CQ.
  const void* shared_queue = nullptr;
  uint32_t shared = 0;
};

// One device CQ, for endpoints that report to the same queues. It never holds more requests than it
// has entries, so it cannot overrun.
class alignas(kCacheLine) DeviceCq final : public ProgressSource, Immovable {
 public:
  static Result<std::shared_ptr<DeviceCq>> create(const PdRef& pd, const Reporter& reporter,
                                                  uint32_t entries);
  DeviceCq(const PdRef& pd, VerbsCq cq, uint32_t entries);
  ~DeviceCq();

  uint32_t entries() const { return entries_; }
  [[nodiscard]] bool claim(const Demand& demand);
  void release(const Demand& demand);

  ibv_cq* cq() const { return cq_.get(); }
  TxResources& tx_resources() { return tx_resources_; }
  QpTable<Qp>& qps() { return qps_; }

  void prepare_to_sleep() noexcept override;
  // Polls until all that has happened so far is handled.
  void drain() noexcept;

 private:
  static constexpr int kBatch = 16;

  static int poll_device(ProgressSource& source) noexcept;
  static void dispatch_completions(ProgressSource& source, int count) noexcept;

  VerbsCq cq_;
  QpTable<Qp> qps_;
  // These endpoints pin next to nothing for themselves, so they stay out of the workers' budget.
  BufferBudget budget_;
  BufferPool buffers_{budget_};
  TxResources tx_resources_;
  // Only to attach to the queues: each QP reports through its own endpoint's.
  Reporter queues_;
  const uint32_t entries_;
  uint32_t claimed_ = 0;
  std::map<const void*, size_t> shared_users_;
  std::array<ibv_wc, kBatch> wcs_{};
};

// A domain's device CQs. Each new one for the same queues is larger, so a poll visits few.
class DeviceCqs : Immovable {
 public:
  // The demand is claimed in the device CQ that this gives. The caller holds the queues' lock.
  Result<std::shared_ptr<DeviceCq>> join(const PdRef& pd, const Reporter& reporter,
                                         const Demand& demand);

 private:
  using Queues = std::pair<const CompletionQueue*, const CompletionQueue*>;

  std::mutex mutex_;
  // Only the holder of their lock may touch those of other queues.
  std::vector<std::pair<Queues, std::weak_ptr<DeviceCq>>> device_cqs_;
};

}  // namespace lazyverbs::msg
