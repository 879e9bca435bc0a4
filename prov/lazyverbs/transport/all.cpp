#include "transport/all.hpp"

namespace lazyverbs {

Listeners::~Listeners() {
  const BiasedLock::Guard guard(*params_.executor.lock);
  each_.reset();
}

// The transport that reaches furthest chooses the name. The others take the same, and if one
// cannot, its peers can still come the long way.
int Listeners::listen_once(const Address& local, bool may_choose_again) {
  each_.emplace(params_);
  std::apply([this](auto&... listener) { listening_ = {&listener...}; }, each().tuple);
  std::erase_if(listening_, [](const Listener* listener) { return !listener->is_enabled(); });
  Listener* furthest = listening_.back();
  // The port that it has chosen may be taken on a further rail.
  if (const int error = furthest->listen(local))
    return error == -FI_EADDRINUSE && may_choose_again && furthest->name().is_set() ? -FI_EAGAIN
                                                                                    : error;
  name_ = furthest->name();

  bool is_taken = false;
  std::erase_if(listening_, [&](Listener* listener) {
    const int error = listener != furthest ? listener->listen(name_) : 0;
    is_taken |= error == -FI_EADDRINUSE;
    return error != 0;
  });
  return is_taken && may_choose_again ? -FI_EAGAIN : 0;
}

// Each connector has ports of its own. If an endpoint of the other has the same name, our peers on
// this node would reach that.
int Listeners::listen(const Address& local) {
  constexpr int kMostChoices = 8;
  const BiasedLock::Guard guard(*params_.executor.lock);
  for (int choice = 1;; ++choice) {
    const int error = listen_once(local, local.port() == 0 && choice < kMostChoices);
    if (error != -FI_EAGAIN || choice == kMostChoices) return error;
  }
}

Transports::Transports(const IfaceParams& params, Listeners& listeners, uint8_t context)
    : Transports(params, std::make_index_sequence<kCount>()) {
  name_ = listeners.name().with_context(context);
  for_each([&]<class Each>(Each& iface) {
    auto* listener = listeners.of<Each>();
    if (listener == nullptr) return;
    listening_.emplace_back(Each::kId, &iface);
    iface.attach(*listener, name_);
  });
}

bool Transports::connect(Route& route, std::optional<TransportId> after) {
  const DeferCancellation defer;
  for (const auto& [id, iface] : listening_) {
    if (!after && iface->connect(route, iface == listening_.back().second)) return true;
    if (after == id) after.reset();
  }
  return false;
}

}  // namespace lazyverbs
