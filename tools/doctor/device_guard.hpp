// This program's ibv_open_device comes before libibverbs', and refuses until told otherwise.
// libfabric's built-in providers would open devices as it loads, and no setting stops efa.
#pragma once

namespace lazyverbs::doctor {

// For the calling process, from now on.
void allow_opening(const char* device_name);

}  // namespace lazyverbs::doctor
