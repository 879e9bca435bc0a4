#include "rdm/bulk_transfer.hpp"

#include "verbs/device_copier.hpp"

namespace lazyverbs {

bool BulkTransfer::is_out_of_reach(const Ep& ep, size_t offset, size_t size) const {
  if (memh_ && ep.reaches_device_memory()) return false;
  for (size_t done = 0; done < size;) {
    const Bytes run = buffer_.run_at(offset + done, size - done);
    if (is_device_address(run.data())) return true;
    done += run.size();
  }
  return false;
}

std::optional<IoSlice> BulkTransfer::stage_if_need_be(Ep& ep, size_t offset, size_t size) {
  if (!is_out_of_reach(ep, offset, size)) return staged_.reset(), IoSlice{&buffer_, offset, size};
  // It is still here if the Ep had no room.
  if (staged_ && staged_->offset == offset && staged_->bytes.size() == size)
    return IoSlice::all_of(staged_->bytes);

  auto piece = std::make_unique<StagedPiece>(offset, size);
  if (const int error = purpose_ != RegFor::Receiving
                            ? read_parts(buffer_, offset, {piece->memory.get(), size})
                            : 0) {
    ep.abort(error);
    return std::nullopt;
  }
  staged_ = std::move(piece);
  return IoSlice::all_of(staged_->bytes);
}

int BulkTransfer::unstage(const StagedPiece& piece) const {
  if (purpose_ != RegFor::Receiving) return 0;
  return write_parts(buffer_, piece.offset, {piece.memory.get(), piece.bytes.size()});
}

}  // namespace lazyverbs
