// Operation tables that refuse every call, so that no slot is ever null.
#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

#include "api/object.hpp"

namespace lazyverbs {

enum class Refusing : uint8_t { NotEnabled, Unsupported, Inherited };

template <class R, class... Args>
R inherited(Args... /*unused*/) noexcept {
  LV_WARN(CORE, "this object is the parent process's; open a new fabric after fork");
  return -FI_EOPBADSTATE;
}

template <Refusing Reason, class... Slots>
constexpr void fill_with_refusals(Slots&... slots) {
  if constexpr (Reason == Refusing::NotEnabled) {
    ((slots = not_enabled), ...);
  } else if constexpr (Reason == Refusing::Inherited) {
    ((slots = inherited), ...);
  } else {
    ((slots = unsupported), ...);
  }
}

void refuse_data_calls(fid_ep& endpoint, Refusing reason);

// For an endpoint to fill in the calls that it has.
template <class Fill>
constexpr fi_ops_cm make_cm_table(Fill fill) {
  return make_table<fi_ops_cm>([&](fi_ops_cm& table) {
    fill_with_refusals<Refusing::Unsupported>(table.setname, table.getname, table.getpeer,
                                              table.connect, table.listen, table.accept,
                                              table.reject, table.shutdown, table.join);
    fill(table);
  });
}

}  // namespace lazyverbs
