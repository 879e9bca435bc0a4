#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "transport/rc/qp_factory.hpp"

namespace lazyverbs::rc {

class Ep;

// What a worker has on one port. Its device is opened by the first queue pair.
class Rail : Immovable {
 public:
  class Owner {
   public:
    virtual void on_opened(Rail& rail) noexcept = 0;
    // Also if it has failed, or nobody wants it any more.
    virtual void on_qp_made() noexcept = 0;
    // Only where the domain has several rails.
    virtual void on_port_down(Rail& rail) noexcept = 0;

   protected:
    ~Owner() = default;
  };

  // `params` are those of the domain's own port.
  Rail(const IfaceParams& params, uint8_t index, Owner& owner);

  uint8_t index() const { return index_; }
  const Port& port() const { return params_.protection_domain.port(); }
  // Null until they have been opened.
  SharedQueues* queues() const { return queues_.get(); }
  bool is_busy() const { return factory_.is_busy(); }

  // Ep::on_queue_pair() follows, unless the order is cancelled.
  void order_qp(Ep& ep);
  void cancel_qp(Ep& ep) { std::erase(awaiting_qps_, &ep); }

  // Only where sessions resume.
  bool is_up();

 private:
  struct PortWatch {
    explicit PortWatch(Rail& rail);

    Timer timer;
    AsyncEvents events;
  };

  void on_made(QpFactory::Made made) noexcept;
  int open_queues(std::unique_ptr<SharedQueues>& queues);
  void on_port_event();

  const IfaceParams params_;
  const uint8_t index_;
  Owner& owner_;
  std::unique_ptr<SharedQueues> queues_;
  std::unique_ptr<PortWatch> watch_;
  // The earliest first.
  std::vector<Ep*> awaiting_qps_;
  QpFactory factory_;
  bool was_up_ = true;
  Clock::time_point looked_at_;
};

}  // namespace lazyverbs::rc
