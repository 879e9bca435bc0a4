#pragma once

#include <optional>

#include "api/info/offer.hpp"
#include "api/info/unmet_hints.hpp"

namespace lazyverbs {

// The offer for one type of endpoint, narrowed to the hints. If it cannot meet them there is
// nothing, and `unmet` has the reason. Names and addresses are not looked at.
std::optional<Offer> negotiate(fi_ep_type type, uint32_t api_version, const fi_info* hints,
                               UnmetHints& unmet);

// Logs, and fails unless a context can have these attributes. Either may be null. One of a scalable
// `endpoint` cannot have more than that has.
int check_context(fi_ep_type type, const fi_tx_attr* transmit, const fi_rx_attr* receive,
                  const fi_info* endpoint = nullptr);

}  // namespace lazyverbs
