#include "fabric/scale/large_transfers.hpp"

#include "support/kernel_counts.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"

namespace scale {
namespace {

NodeOptions on_a_device() {
  require_device();
  return in_mode(kBasicMode);
}

// A region is then pinned at once, and so is not taken for part of the cache.
Pair& connected(Pair& pair) {
  pair.flush();
  return pair;
}

}  // namespace

LargeTransfers::LargeTransfers()
    : pair(on_a_device()), region_(connected(pair).b, far_.data(), kPagesSize) {
  pinned_at_rest_ = pinned_bytes();
}

void LargeTransfers::send(Node& from, fi_addr_t destination, const char* source, Node& to,
                          char* target, void* desc) {
  fi_context2 sending;
  fi_context2 receiving;
  CHECK_EQ(fi_recv(to.ep(), target, kPagesSize, desc, FI_ADDR_UNSPEC, &receiving), 0);
  const auto post = [&] {
    return fi_send(from.ep(), source, kPagesSize, desc, destination, &sending);
  };
  CHECK_EQ(retry_while_busy(post), 0);
  CHECK_EQ(-to.rx().take(&receiving).error, 0);
  CHECK_EQ(-from.tx().take(&sending).error, 0);
}

void LargeTransfers::access(char* local, Role role, void* desc) {
  fi_context2 context;
  const fi_rma_iov far = region_.remote(0, kPagesSize);
  fid_ep* ep = pair.a.ep();
  const auto post = [&] {
    return role == Role::Written
               ? fi_write(ep, local, far.len, desc, pair.to_b, far.addr, far.key, &context)
               : fi_read(ep, local, far.len, desc, pair.to_b, far.addr, far.key, &context);
  };
  CHECK_EQ(retry_while_busy(post), 0);
  CHECK_EQ(-pair.a.tx().take(&context).error, 0);
}

bool LargeTransfers::carries(const Pages& pages, Role role, void* desc) {
  const bool is_source = role == Role::Sent || role == Role::Written;
  const std::string bytes = pattern(fresh_seed(), kPagesSize);
  bytes.copy(is_source ? pages.data() : far_.data(), kPagesSize);
  if (role == Role::Sent) {
    send(pair.a, pair.to_b, pages.data(), pair.b, far_.data(), desc);
  } else if (role == Role::ReceivedInto) {
    send(pair.b, pair.to_a, far_.data(), pair.a, pages.data(), desc);
  } else {
    access(pages.data(), role, desc);
  }
  return bytes == std::string_view(is_source ? far_.data() : pages.data(), kPagesSize);
}

std::string LargeTransfers::stale_roles(const Pages& pages) {
  constexpr const char* kNames[] = {" send", " receive", " write", " read"};
  std::string stale;
  for (const Role role : kEveryRole) {
    if (!carries(pages, role)) stale += kNames[static_cast<size_t>(role)];
  }
  return stale;
}

size_t LargeTransfers::cached_bytes() const { return pinned_bytes() - pinned_at_rest_; }

// A write, since that registers nothing at the far end.
void LargeTransfers::expect_caching(const Pages& pages) {
  wait_until("a registration to be kept", [&] {
    CHECK(carries(pages, Role::Written));
    return cached_bytes() >= kPagesSize;
  });
}

}  // namespace scale
