#include "transport/all.hpp"

namespace lazyverbs {

Listeners::~Listeners() {
  const BiasedLock::Guard guard(*params_.executor.lock);
  each_.reset();
}

// The transport that reaches furthest chooses the name. The others take the same, and if one
// cannot, its peers can still come the long way.
int Listeners::listen(const Address& local) {
  const BiasedLock::Guard guard(*params_.executor.lock);
  std::apply([this](auto&... listener) { listening_ = {&listener...}; }, each().tuple);
  std::erase_if(listening_, [](const Listener* listener) { return !listener->is_enabled(); });
  Listener* furthest = listening_.back();
  if (const int error = furthest->listen(local)) return error;
  name_ = furthest->name();
  std::erase_if(listening_, [&](Listener* listener) {
    return listener != furthest && listener->listen(name_) != 0;
  });
  return 0;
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
