// The heap and the hash index against the standard containers.
#include <criterion/criterion.h>

#include <list>
#include <set>
#include <vector>

#include "support/check.hpp"
#include "support/random.hpp"
#include "unit/heap.hpp"
#include "util/hash_index.hpp"
#include "util/heap.hpp"

using namespace lazyverbs;
using namespace support;

namespace {

size_t comparisons = 0;

struct Item : HeapNode, ListNode<> {
  uint64_t rank = 0;
  const void* key = nullptr;

  bool operator<(const Item& other) const { return ++comparisons, rank < other.rank; }
};

}  // namespace

Test(containers, the_heap_gives_the_least_in_few_steps) {
  constexpr size_t kSteps = 50000;
  std::vector<Item> items(4096);
  std::multiset<uint64_t> ranks;
  Heap<Item> heap;
  Random random(1);
  for (size_t step = 0; step < kSteps; ++step) {
    Item& item =
        random.one_in(4) && !heap.empty() ? heap.front() : items[random.below(items.size())];
    if (item.heap_index != HeapNode::kAbsent) ranks.erase(ranks.find(item.rank));
    heap.erase(item);
    if (!random.one_in(4)) {
      ranks.insert(item.rank = random.below(3000));
      heap.push(item);
    }
    CHECK_EQ(heap.empty(), ranks.empty());
    if (!heap.empty()) CHECK_EQ(heap.front().rank, *ranks.begin());
  }
  CHECK_LE(comparisons, 36 * kSteps);
}

Test(containers, the_index_finds_the_first_with_a_key_even_without_memory) {
  std::vector<Item> items(500);
  std::list<Item*> order;
  HashIndex<Item, void, &Item::key> index;
  Random random(2);
  const auto any_key = [&] { return &items[random.below(200)]; };
  for (int step = 0; step < 20000; ++step) {
    Item& item = items[random.below(items.size())];
    index.erase(item);
    order.remove(&item);
    if (!random.one_in(3)) {
      item.key = any_key();
      order.push_back(&item);
      unit::heap().exhausted = random.one_in(2);
      index.insert(item);
      unit::heap().exhausted = false;
    }
    const void* key = any_key();
    const auto first = std::ranges::find(order, key, &Item::key);
    CHECK(index.find(key) == (first != order.end() ? *first : nullptr));
    if (!random.one_in(3000)) continue;
    index.clear();
    order.clear();
  }
}
