// Operation tables that refuse every call, so that no slot is ever null.
#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

#include "fabric/object.hpp"

namespace lazyverbs {

enum class Refusing : uint8_t { NotEnabled, Unsupported };

void refuse_data_calls(fid_ep& endpoint, Refusing reason);

// For an endpoint to fill in the calls that it has.
template <class Fill>
constexpr fi_ops_cm make_cm_table(Fill fill) {
  return make_table<fi_ops_cm>([&](fi_ops_cm& table) {
    table.setname = unsupported;
    table.getname = unsupported;
    table.getpeer = unsupported;
    table.connect = unsupported;
    table.listen = unsupported;
    table.accept = unsupported;
    table.reject = unsupported;
    table.shutdown = unsupported;
    table.join = unsupported;
    fill(table);
  });
}

}  // namespace lazyverbs
