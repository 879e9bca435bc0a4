// Shared memory without a name. Only who is handed the descriptor can map it, and it goes with its
// last user.
#pragma once

#include "util/fd.hpp"
#include "util/mapping.hpp"

namespace lazyverbs {

// Zeroed, and sealed against shrinking.
Result<Fd> create_shared_file(size_t size);

// For a file that several peers write. One of them could otherwise seal it against writing, and no
// later one could map it.
[[nodiscard]] int forbid_further_seals(const Fd& file);

// Whether a peer's file is that large and will stay so. Any other could raise SIGBUS.
bool is_safe_to_map(const Fd& file, size_t size);

// Whether it is of the same family as an eventfd.
bool is_anonymous_inode(const Fd& file);

// The first page of a peer's file.
Result<Mapping> map_shared_page(const Fd& file, int protection);

}  // namespace lazyverbs
