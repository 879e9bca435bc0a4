#include "fabric/local/dialogue.hpp"

#include <unistd.h>

#include "fabric/onesided/support/region.hpp"
#include "support/transfer.hpp"

namespace local {

using namespace support;

namespace {

// Just more than one piece.
constexpr size_t kLargestSize = kMiB + 5;
constexpr size_t kDialogueSizes[] = {kInlineSize, kEagerSize, kRendezvousSize, kLargestSize};

void write_and_read_back(Node& node, fi_addr_t peer, const fi_rma_iov& remote, size_t size) {
  const std::string out = pattern(size, size);
  const Buffer in(size, {}, 0);
  fi_context2 context{};
  const auto complete = [&](Callback<ssize_t()> call) {
    CHECK_EQ(retry_while_busy(call), 0);
    CHECK_EQ(-node.tx().take(&context).error, 0);
  };
  complete([&] {
    return fi_write(node.ep(), out.data(), size, nullptr, peer, remote.addr, remote.key, &context);
  });
  complete([&] {
    return fi_read(node.ep(), in.start(), size, nullptr, peer, remote.addr, remote.key, &context);
  });
  in.expect(out);
}

}  // namespace

void hold_dialogue(Node& node, Channel& other, Turn turn) {
  onesided::Region region(node, kLargestSize);
  const fi_rma_iov remote = other.trade(region.whole().remote);
  const fi_addr_t peer = node.insert(other.exchange(node.name()));
  for (const size_t size : kDialogueSizes) {
    const Note note("size", size);
    const Message message{.size = size, .tag = size, .seed = size};
    const Receive receive(node, {.size = size, .tag = size, .source = peer});
    if (turn == Turn::Second) wait_until("a message", [&] { return receive.has_completed(); });
    receive.expect(Send(node, peer, message));
    write_and_read_back(node, peer, remote, size);
  }
  other.meet();
  region.record(0, pattern(kLargestSize, kLargestSize));
  region.expect();
}

void become_another_user() {
  get_info(make_hints());
  CHECK_EQ(setuid(kAnotherUser), 0);
}

}  // namespace local
