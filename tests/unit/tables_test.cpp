// The tables of addresses, queue pairs and regions.
#include <criterion/criterion.h>

#include <cstdio>
#include <map>

#include "mr/mr_map_view.hpp"
#include "rdm/address_table.hpp"
#include "support/check.hpp"
#include "support/random.hpp"
#include "unit/heap.hpp"
#include "verbs/qp_table.hpp"

using namespace lazyverbs;
using namespace support;

namespace {

// As in a job: consecutive hosts, with a few consecutive ports on each.
Address nth_address(uint64_t n) {
  sockaddr_in raw{};
  raw.sin_family = AF_INET;
  raw.sin_addr.s_addr = htonl(static_cast<uint32_t>(0x0a000001 + n / 16));
  raw.sin_port = htons(static_cast<uint16_t>(40000 + n % 16));
  return Address::parse(&raw).value_or(Address());
}

// Keeps what it has looked up, as a worker does, and never asks twice.
class Mirror final : public AddressTable::Observer {
 public:
  explicit Mirror(AddressTable& table)
      : table_(table), member_(table.observers(), *this, std::make_shared<BiasedLock>()) {}

  fi_addr_t find(const Address& address) {
    const auto [entry, is_new] = known_.emplace(address, 0);
    if (is_new) entry->second = table_.find(address, *this);
    return entry->second;
  }

 private:
  void on_inserted(fi_addr_t index, const Address& address) noexcept override {
    if (known_.contains(address)) known_[address] = index;
  }
  void on_removed(fi_addr_t index, const Address& address) noexcept override {
    if (!known_.contains(address)) return;
    CHECK_EQ(std::exchange(known_[address], FI_ADDR_NOTAVAIL), index);
    note_missed(address);
  }

  AddressTable& table_;
  std::map<Address, fi_addr_t> known_;
  AddressTable::Observers::Member member_;
};

struct RegionUser final : MrMap::User {
  explicit RegionUser(MrMap& map) : view(map, monitor, *this, std::make_shared<BiasedLock>()) {}
  void forget_region(uint64_t handle) noexcept override { view.forget(handle); }

  MemMonitor monitor;
  MrMapView view;
};

class AddressModel {
 public:
  explicit AddressModel(size_t addresses) : slots_(addresses) {}

  void insert(uint64_t n) {
    fi_addr_t index = index_of(n);
    if (index == FI_ADDR_NOTAVAIL) {
      for (index = 0; slots_[index].uses != 0;) ++index;
    }
    slots_[index] = {n, slots_[index].uses + 1};
    CHECK_EQ(table_.insert(nth_address(n)), index);
  }

  void remove(fi_addr_t index) {
    CHECK_EQ(table_.remove(index), slots_[index].uses != 0);
    if (slots_[index].uses != 0) --slots_[index].uses;
  }

  void compare() {
    Mirror newcomer(table_);
    for (uint64_t i = 0; i < slots_.size(); ++i) {
      CHECK_EQ(newcomer.find(nth_address(i)), index_of(i));
      CHECK_EQ(mirror_.find(nth_address(i)), index_of(i));
      CHECK(table_.at(i) ==
            (slots_[i].uses != 0 ? std::optional(nth_address(slots_[i].n)) : std::nullopt));
    }
    CHECK(!table_.at(FI_ADDR_NOTAVAIL) && !table_.remove(FI_ADDR_NOTAVAIL));
  }

 private:
  struct Slot {
    uint64_t n;
    int uses;
  };

  fi_addr_t index_of(uint64_t n) const {
    for (fi_addr_t i = 0; i < slots_.size(); ++i) {
      if (slots_[i].uses != 0 && slots_[i].n == n) return i;
    }
    return FI_ADDR_NOTAVAIL;
  }

  std::vector<Slot> slots_;
  AddressTable table_;
  Mirror mirror_{table_};
};

constexpr uint64_t kReadWrite = FI_REMOTE_READ | FI_REMOTE_WRITE;
constexpr uint64_t kAccesses[] = {0, FI_REMOTE_READ, FI_REMOTE_WRITE, kReadWrite};

}  // namespace

Test(address_table, agrees_with_a_plain_array) {
  for (uint64_t seed = 1; seed <= 14; ++seed) {
    const Note note("seed", seed);
    Random random(seed);
    const size_t addresses = size_t{4} << seed % 7;
    AddressModel model(addresses);
    for (int step = 0; step < 4000; ++step) {
      if (step % 100 == 0) model.compare();
      const bool filling = step / 500 % 2 == 0;
      if (random.one_in(4) == filling) {
        model.remove(random.below(addresses));
      } else {
        model.insert(random.below(addresses));
      }
    }
  }
}

Test(address_table, holds_a_million_addresses_in_48_bytes_each) {
  constexpr uint64_t kCount = 1'000'000;
  const ptrdiff_t before = unit::heap().bytes_in_use;
  AddressTable table;
  for (uint64_t n = 0; n < kCount; ++n) CHECK(table.insert(nth_address(n)) == n);
  const auto bytes = static_cast<uint64_t>(unit::heap().bytes_in_use - before);
  std::printf("address table: %.1f bytes for each of a million\n",
              static_cast<double>(bytes) / kCount);
  std::fflush(stdout);
  CHECK_LE(kCount * sizeof(in_addr), bytes);
  CHECK_LE(bytes, kCount * 48);
  Mirror mirror(table);
  for (uint64_t n = 0; n < kCount; n += 71) CHECK(mirror.find(nth_address(n)) == n);
}

Test(qp_table, agrees_with_a_plain_array) {
  // Wide strides make every number collide, and the last offset makes runs wrap around.
  for (const uint32_t stride : {1U, 3U, 16U, 4096U}) {
    for (const uint32_t offset : {0U, 4095U}) {
      const Note stride_note("stride", stride);
      const Note offset_note("offset", offset);
      Random random(stride + offset);
      QpTable<bool> table;
      bool present[100] = {};
      for (uint32_t step = 0; step < 3000; ++step) {
        const auto chosen = static_cast<uint32_t>(random.below(std::min(4 + step / 20, 100U)));
        const bool insert = !present[chosen] && !random.one_in(4);
        if (insert) table.insert(offset + chosen * stride, present[chosen]);
        if (!insert) table.erase(offset + chosen * stride);
        present[chosen] = insert;
        for (uint32_t i = step % 10; i < 100; i += 10) {
          CHECK(table.find(offset + i * stride) == (present[i] ? &present[i] : nullptr));
        }
      }
    }
  }
}

Test(region, keys_carry_their_access_and_show_a_flipped_bit) {
  Random random(1);
  for (int round = 0; round < 500; ++round) {
    const auto device_key = static_cast<uint32_t>(round < 2 ? 0 - uint64_t(round) : random.next());
    for (const uint64_t access : kAccesses) {
      const uint64_t key = region_key::make(random.next() << 32U | device_key,
                                            region_key::bits_for(access | FI_SEND));
      CHECK(key != FI_KEY_NOTAVAIL);
      CHECK_EQ(static_cast<uint32_t>(key), device_key);
      for (const uint64_t wanted : kAccesses) {
        CHECK_EQ(region_key::has(key, region_key::bits_for(wanted)), (wanted & ~access) == 0);
      }
      for (int bit = 0; bit < 64; ++bit) CHECK(!region_key::has(key ^ uint64_t{1} << bit, 0));
    }
  }
}

Test(region, resolves_only_ranges_wholly_inside) {
  constexpr uint64_t kKey = region_key::make(7, region_key::kReadable | region_key::kPlain);
  constexpr uint64_t kSize = 100;
  MrMap map({});
  RegionUser user(map);
  MrMapView& table = user.view;
  for (const uint64_t base : {uint64_t{4096}, UINT64_MAX - kSize}) {
    CHECK(
        map.insert({{AddressRange{base, base + kSize}}, kSize, FI_REMOTE_READ, base, kKey, kKey}));
    // From the base, or as sizes, some of these wrap around to land inside.
    const uint64_t edges[] = {0, 1, 99, 100, 101, UINT64_MAX, 0 - kSize, 0 - base, 1 - base};
    for (const uint64_t offset : edges) {
      for (const uint64_t size : edges) {
        const bool inside = offset <= kSize && size <= kSize && offset + size <= kSize;
        CHECK_EQ(table.translate(kKey, base + offset, size, FI_REMOTE_READ).has_value(), inside);
        const auto found = table.resolve(kKey, base + offset, size, FI_REMOTE_READ);
        CHECK_EQ(found.has_value(), inside || size == 0);
        if (found && size != 0) CHECK_EQ(reinterpret_cast<uint64_t>(found->data()), base + offset);
      }
    }
    CHECK(!table.resolve(kKey, base, 1, kReadWrite));
    CHECK(
        !table.resolve(region_key::make(7, kKey | region_key::kWritable), base, 1, FI_REMOTE_READ));
    map.erase(kKey);
    CHECK(!table.resolve(kKey, base, 1, FI_REMOTE_READ));
  }
}
