#pragma once

#include "fabric/onesided/support/region.hpp"
#include "fabric/scale/pages.hpp"

namespace scale {

using namespace onesided;

// What the application's buffer is to a large transfer.
enum class Role : uint8_t { Sent, ReceivedInto, Written, ReadInto };
constexpr Role kEveryRole[] = {Role::Sent, Role::ReceivedInto, Role::Written, Role::ReadInto};

// Moves bytes between the test's own memory at pair.a, and a region at pair.b.
class LargeTransfers {
 public:
  LargeTransfers();

  // Moves a fresh pattern. False if the far end, or the memory, then holds anything else.
  [[nodiscard]] bool carries(const Pages& pages, Role role, void* desc = nullptr);
  // The roles in which it does not, as text.
  [[nodiscard]] std::string stale_roles(const Pages& pages);

  // What the process has pinned beyond what it had once it was connected.
  [[nodiscard]] size_t cached_bytes() const;
  // Carries the pages until a registration outlasts its transfer.
  void expect_caching(const Pages& pages);

  Pair pair;

 private:
  void send(Node& from, fi_addr_t destination, const char* source, Node& to, char* target,
            void* desc);
  void access(char* local, Role role, void* desc);

  MappedPages far_;
  Registration region_;
  size_t pinned_at_rest_ = 0;
};

}  // namespace scale
