// Names and routes, from the system.
#pragma once

#include <vector>

#include "util/address.hpp"

namespace lazyverbs {

// The addresses of a node and a service, either of which may be null. Without a node they are
// wildcards. libfabric's own form, such as fi_sockaddr_in://192.0.2.1:7471, is a node too.
// A failure is logged, and gives none.
std::vector<Address> resolve(const char* node, const char* service, bool numeric_only);

// The local address from which the kernel would reach `destination`. It sends nothing.
Address source_for(const Address& destination);

}  // namespace lazyverbs
