// An application's connection data on the wire: a length byte and the bytes, as libfabric's verbs
// provider has it. The length is needed because the connection manager pads what it carries.
#pragma once

#include "cm/cm_id.hpp"
#include "util/log.hpp"
#include "util/result.hpp"

namespace lazyverbs {

inline constexpr size_t kMaxConnectionData = kMaxRequestData - 1;

inline Result<PrivateData> wrap_connection_data(const void* data, size_t size) {
  if (size > kMaxConnectionData || (data == nullptr && size != 0)) {
    LV_WARN(EP_CTRL, "cannot send %zu bytes of connection data; give a buffer of at most %zu", size,
            kMaxConnectionData);
    return Failure{-FI_EINVAL};
  }
  std::array<std::byte, kMaxRequestData> bytes{static_cast<std::byte>(size)};
  copy_bytes(bytes.data() + 1, data, size);
  return PrivateData({bytes.data(), size + 1});
}

inline PrivateData unwrap_connection_data(Bytes bytes) {
  if (bytes.empty()) return {};
  return PrivateData(
      bytes.subspan(1, std::min(std::to_integer<size_t>(bytes[0]), bytes.size() - 1)));
}

}  // namespace lazyverbs
