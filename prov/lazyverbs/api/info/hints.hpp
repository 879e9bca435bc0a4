#pragma once

#include <optional>

#include "api/info/offer.hpp"

namespace lazyverbs {

// The offer for one type of endpoint, narrowed to the hints. If it cannot meet them there is
// nothing, and the reason is logged. Names and addresses are not looked at.
std::optional<Offer> negotiate(fi_ep_type type, uint32_t api_version, const fi_info* hints);

}  // namespace lazyverbs
