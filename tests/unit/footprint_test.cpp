#include <criterion/criterion.h>

#include "cm/rdmacm_id.hpp"
#include "rdm/peer.hpp"
#include "rdm/request.hpp"
#include "support/check.hpp"
#include "transport/rc/ep.hpp"
#include "transport/shm/ep.hpp"

using namespace lazyverbs;
using namespace support;

// Each is paid for every peer, or for every queued operation. Growing one is a decision.
Test(footprint, the_core_objects_keep_their_sizes) {
  CHECK_LE(sizeof(Peer), 256);
  CHECK_LE(sizeof(rc::Ep), 184);
  CHECK_LE(sizeof(shm::Ep), 176);
  CHECK_LE(sizeof(Request), 88);
}

// A connected peer may cost 1 KiB. Its timer and its places in the tables take the rest, which
// bench/compare measures.
Test(footprint, the_objects_of_a_connected_peer_take_at_most_816_bytes) {
  size_t total = 0;
  for (const size_t size : {sizeof(Peer) + sizeof(void*), sizeof(rc::Ep), sizeof(rc::Qp),
                            sizeof(Connection), sizeof(RdmacmId)}) {
    // As glibc's malloc rounds.
    total += (size + 8 + 15) / 16 * 16;
  }
  CHECK_LE(total, 816);
}
