#include "fabric/onesided/support/operation.hpp"

#include <utility>

namespace onesided {
namespace {

constexpr uint64_t kKindFlags = FI_RMA | FI_ATOMIC | FI_READ | FI_WRITE | FI_SEND | FI_RECV;

}  // namespace

size_t Access::size() const {
  size_t total = 0;
  for (const Piece& piece : pieces) total += piece.remote.len;
  return total;
}

void Access::record(const std::string& bytes) const {
  size_t done = 0;
  for (const Piece& piece : pieces) {
    if (piece.region != nullptr) {
      piece.region->record(piece.offset, bytes.substr(done, piece.remote.len));
    }
    done += piece.remote.len;
  }
}

std::string Access::recorded() const {
  std::string bytes;
  for (const Piece& piece : pieces) {
    if (piece.region != nullptr) bytes += piece.region->recorded(piece.offset, piece.remote.len);
  }
  return bytes;
}

Access flagged(const Piece& piece, uint64_t flags) {
  return {.pieces = {piece}, .call = Call::Msg, .flags = flags};
}

Operation::Operation(Node& node, Access access, uint64_t kind)
    : node_(node),
      access_(std::move(access)),
      buffer_(access_.size(), access_.cuts, access_.misalignment),
      kind_(kind) {
  // Each call would silently drop what it has no argument for.
  const Call call = access_.call;
  CHECK(call == Call::Msg || (access_.flags == 0 && access_.pieces.size() == 1));
  CHECK(call == Call::Msg || call == Call::Vector || access_.cuts.empty());
  CHECK(call != Call::Vector || !access_.data);
  place(buffer_);
}

void Operation::place(Buffer& buffer) {
  if (access_.call != Call::Inject) buffer.place(node_.its_domain(), node_.options.memory);
}

void Operation::post(Callback<ssize_t()> call, Where where) {
  const Note note(where);
  CHECK_EQ(retry_while_busy(call), 0);
  if (is_injected()) overwrite();
}

bool Operation::is_injected() const {
  return access_.call == Call::Inject || (access_.flags & FI_INJECT) != 0;
}

void Operation::overwrite() { buffer_.write(std::string(access_.size(), '\xdd')); }

int Operation::await(Where where) const {
  const Note note(where);
  const Completion done = node_.tx().take(access_.call == Call::Inject ? nullptr : &context_);
  CHECK_EQ(done.flags & kKindFlags, kind_);
  return done.error;
}

}  // namespace onesided
