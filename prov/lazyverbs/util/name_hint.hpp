// An endpoint that resumes sessions says so in its name, and where its second rail is. A peer can
// then make first contact while the first rail is dead.
//
// The hint fills eight bytes that a socket address leaves unused, so names keep their size and
// format. docs/wire-protocol.md has the layout.
#pragma once

#include <optional>

#include "util/address.hpp"

namespace lazyverbs {

struct NameHint {
  // Unset if there is none, or if it differs from the name in more than four bytes.
  Address second_rail;
};

// A link-local name has no room for one.
SocketAddress name_with_hint(const Address& name, const NameHint& hint);
// `socket_address` is what `name` was parsed from. Stray bytes pass for a hint once in 32,768
// times.
std::optional<NameHint> hint_in(const void* socket_address, const Address& name);

}  // namespace lazyverbs
