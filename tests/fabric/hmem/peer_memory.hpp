// A stand-in for a peer-memory module, with which device memory can be registered by address.
#pragma once

namespace hmem {

// Until this is called, the kernel meets the device's addresses and refuses them.
void load_peer_memory();

}  // namespace hmem
