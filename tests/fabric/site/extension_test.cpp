// Opening fi_ext_lazyverbs.h's table, and programs built against other releases of it.
#include <criterion/criterion.h>

#include <cstring>

#include "fabric/site/stats.hpp"
#include "support/kernel_counts.hpp"
#include "support/node.hpp"

using namespace site;
using namespace support;

Test(site_extension, only_a_domain_has_it_and_only_by_its_name) {
  const Node node;
  void* table = nullptr;
  const auto open = [&](fid_t object, const char* name, uint64_t flags = 0) {
    return fi_open_ops(object, name, flags, &table, nullptr);
  };
  for (const char* name : {"", "lazyverbs", FI_LAZYVERBS_DOMAIN_OPS "2", "domain ops"}) {
    CHECK_EQ(open(node.domain.fid(), name), -FI_ENOSYS);
  }
  CHECK_EQ(open(node.domain.fid(), nullptr), -FI_ENOSYS);
  for (fid_t other : {node.fabric.fid(), node.av.fid(), node.endpoint.fid()}) {
    CHECK_EQ(open(other, FI_LAZYVERBS_DOMAIN_OPS), -FI_ENOSYS);
  }
  CHECK_EQ(open(node.domain.fid(), FI_LAZYVERBS_DOMAIN_OPS, 1), -FI_EBADFLAGS);
  CHECK_EQ(fi_open_ops(node.domain.fid(), FI_LAZYVERBS_DOMAIN_OPS, 0, nullptr, nullptr),
           -FI_EINVAL);
  CHECK(table == nullptr);

  CHECK_EQ(open(node.domain.fid(), FI_LAZYVERBS_DOMAIN_OPS), 0);
  const auto& operations = *static_cast<fi_lazyverbs_ops_domain*>(table);
  CHECK_EQ(operations.size, sizeof operations);
  fi_lazyverbs_stats stats{};
  CHECK_EQ(operations.get_stats(nullptr, &stats, sizeof stats), -FI_EINVAL);
  CHECK_EQ(operations.get_stats(node.domain.get(), nullptr, sizeof stats), -FI_EINVAL);
  CHECK_EQ(operations.get_stats(reinterpret_cast<fid_domain*>(node.av.get()), &stats, sizeof stats),
           -FI_EINVAL);
  CHECK_EQ(operations.get_stats(node.domain.get(), &stats, sizeof stats), 0);
  CHECK_EQ(open_contexts(), 0);
}

Test(site_extension, shorter_and_longer_structures_are_filled_exactly) {
  Node node;
  flush(node, node.insert(node.name()), node);
  const fi_lazyverbs_stats whole = stats_of(node.domain);
  CHECK_EQ(whole.traffic[FI_LAZYVERBS_LINK_SELF][FI_LAZYVERBS_EAGER].operations, 1);
  void* table = nullptr;
  CHECK_EQ(fi_open_ops(node.domain.fid(), FI_LAZYVERBS_DOMAIN_OPS, 0, &table, nullptr), 0);

  constexpr size_t kTraffic = offsetof(fi_lazyverbs_stats, traffic);
  constexpr size_t kRoom = sizeof whole + 64;
  for (const size_t size : {size_t{0}, kTraffic, kTraffic + 8, sizeof whole, sizeof whole + 40}) {
    const Note note("size", size);
    std::string expected(reinterpret_cast<const char*>(&whole), sizeof whole);
    expected.resize(size, '\0');
    expected.resize(kRoom, 'x');
    std::string memory(kRoom, 'x');
    CHECK_EQ(static_cast<fi_lazyverbs_ops_domain*>(table)->get_stats(
                 node.domain.get(), reinterpret_cast<fi_lazyverbs_stats*>(memory.data()), size),
             0);
    CHECK(memory == expected);
  }
}
