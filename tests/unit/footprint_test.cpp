#include <criterion/criterion.h>

#include "cm/rdmacm_id.hpp"
#include "link/rc/rc_channel.hpp"
#include "link/shm/shm_channel.hpp"
#include "protocol/operation.hpp"
#include "protocol/peer.hpp"
#include "support/check.hpp"

using namespace lazyverbs;
using namespace support;

// Each is paid for every peer, or for every queued operation. Growing one is a decision.
Test(footprint, the_core_objects_keep_their_sizes) {
  CHECK_LE(sizeof(Peer), 272);
  CHECK_LE(sizeof(rc::RcChannel), 184);
  CHECK_LE(sizeof(shm::ShmChannel), 176);
  CHECK_LE(sizeof(Operation), 88);
}

// A connected peer may cost 1 KiB. Its timer and its places in the tables take the rest, which
// bench/compare measures.
Test(footprint, the_objects_of_a_connected_peer_take_at_most_816_bytes) {
  size_t total = 0;
  for (const size_t size : {sizeof(Peer) + sizeof(void*), sizeof(rc::RcChannel), sizeof(rc::Wire),
                            sizeof(Connection), sizeof(RdmacmId)}) {
    // As glibc's malloc rounds.
    total += (size + 8 + 15) / 16 * 16;
  }
  CHECK_LE(total, 816);
}
