#include "transport/all.hpp"

namespace lazyverbs {

// The transport that reaches furthest chooses the name. The others take the same, and if one
// cannot, its peers can still come the long way.
int Transports::listen(const Address& local) {
  for_each([this](auto& iface) {
    if (iface.is_enabled()) listening_.emplace_back(iface.kId, &iface);
  });
  Iface& furthest = *listening_.back().second;
  if (const int error = furthest.listen(local)) return error;
  name_ = furthest.name();
  std::erase_if(listening_, [&](const auto& each) {
    return each.second != &furthest && each.second->listen(name_) != 0;
  });
  return 0;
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
