// Where an RDM endpoint's name is served. A listener has a lock of its own, and passes each request
// on to the worker of the context that it names.
#pragma once

#include <list>
#include <mutex>
#include <optional>
#include <vector>

#include "transport/wireup.hpp"
#include "verbs/rails.hpp"

namespace lazyverbs {

inline constexpr size_t kMaxContexts = 256;

struct ListenerParams {
  Executor executor;
  Connector& connector;
  bool is_node_local = false;
  bool may_share_memory = true;
  size_t contexts = 1;
  const Rails* rails = nullptr;
};

// A subclass is final, and is the `Listener` of its transport's Iface.
class Listener : Immovable {
 public:
  const Address& name() const { return name_; }

  virtual bool is_enabled() const = 0;
  // Takes nothing from a device. Port 0 picks a free one. A failure is logged.
  [[nodiscard]] virtual int listen(const Address& local) = 0;

 protected:
  explicit Listener(const ListenerParams& params) : params_(params) {}
  ~Listener() = default;

  const ListenerParams& params_;
  Address name_;
};

// The requests that wait for the workers of one listener.
template <class Request>
class Inboxes : Immovable {
 public:
  // It needs its worker's lock.
  class Inbox : Immovable {
   public:
    // `on_requests` is called for as long as it takes some and leaves others.
    Inbox(Inboxes& all, uint8_t context, const Executor& executor,
          std::function<void()> on_requests)
        : all_(all), context_(context), timer_(executor, std::move(on_requests)) {
      const std::lock_guard guard(all.mutex_);
      all.by_context_[context] = this;
    }
    ~Inbox() {
      const std::lock_guard guard(all_.mutex_);
      all_.by_context_[context_] = nullptr;
    }

    std::optional<Request> take() {
      const std::lock_guard guard(all_.mutex_);
      if (requests_.empty()) return std::nullopt;
      std::optional<Request> oldest(std::move(requests_.front()));
      requests_.pop_front();
      if (!requests_.empty()) timer_.arm({});
      return oldest;
    }
    void look_again() {
      const std::lock_guard guard(all_.mutex_);
      if (!requests_.empty()) timer_.arm({});
    }

   private:
    friend class Inboxes;

    Inboxes& all_;
    const uint8_t context_;
    std::list<Request> requests_;
    Timer timer_;
  };

  explicit Inboxes(size_t contexts) : by_context_(contexts) {}

  // Takes the request, unless it is to be refused. `to` is the name that `peer` has asked for.
  Refusal post(Request& request, const Address& peer, const Address& to) {
    constexpr size_t kMostWaiting = 16384;
    if (to.context() >= by_context_.size()) {
      LV_WARN(EP_CTRL, "refused %s, which asked for %s; give fi_rx_addr a context below %zu",
              peer.text().c_str(), to.text().c_str(), by_context_.size());
      return Refusal::WrongAddress;
    }
    const std::lock_guard guard(mutex_);
    Inbox* inbox = by_context_[to.context()];
    if (inbox == nullptr) return Refusal::NoContext;
    if (inbox->requests_.size() == kMostWaiting) return Refusal::Busy;
    inbox->requests_.push_back(std::move(request));
    if (inbox->requests_.size() == 1) inbox->timer_.arm({});
    return Refusal::None;
  }

 private:
  std::mutex mutex_;
  std::vector<Inbox*> by_context_;
};

}  // namespace lazyverbs
