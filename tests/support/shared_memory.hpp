// What this process holds of the shared-memory transport, according to procfs.
#pragma once

#include <cstddef>
#include <vector>

namespace support {

// One end's view of a connection's memory.
struct MappedSegment {
  const void* start = nullptr;
  size_t file_size = 0;
};

std::vector<MappedSegment> mapped_segments();

// Of segments, bells and pulses.
size_t count_shared_mappings();

// The size of the shared files that are kept open: this process's own bells and its pulse.
size_t open_shared_bytes();

// Those that listen, or those that are connected.
size_t count_local_sockets(bool listening);

}  // namespace support
