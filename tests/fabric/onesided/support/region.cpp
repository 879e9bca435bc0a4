#include "fabric/onesided/support/region.hpp"

#include "support/transfer.hpp"
#include "support/user.hpp"

#include <cstdlib>

namespace onesided {
namespace {

// A multiple of every datatype's alignment.
constexpr size_t kGuardSize = 64;
// A region may be the whole address space.
constexpr size_t kMostPinned = 1024 * kMiB;

}  // namespace

NodeOptions with_rma(NodeOptions options) {
  options.caps |= FI_RMA | FI_ATOMIC;
  const char* bits = std::getenv("LAZYVERBS_TEST_MR_MODE");
  options.mr_mode = bits != nullptr ? std::stoi(bits, nullptr, 0) : kBasicMode;
  return options;
}

NodeOptions in_mode(int mr_mode, NodeOptions options) {
  options = with_rma(options);
  options.mr_mode = mr_mode;
  return options;
}

Registration::Registration(Node& node, const std::vector<iovec>& parts, uint64_t access,
                           uint64_t key) {
  register_host(node, parts, access, key);
}

Registration::Registration(Node& node, void* start, size_t size, uint64_t access, uint64_t key,
                           Memory memory) {
  if (!goes_to_device(memory)) {
    register_host(node, {{start, size}}, access, key);
    return;
  }
  // One more byte, since nothing can be mapped for none.
  const DeviceRange& range = device_range_.emplace(start, size + 1);
  CHECK_EQ(range.register_part(node.its_domain(), start, size, {access, key}, handle_), 0);
  note_name(node, range.address_of(start));
}

void Registration::register_host(Node& node, const std::vector<iovec>& parts, uint64_t access,
                                 uint64_t key) {
  fid_domain* domain = node.its_domain();
  for (const iovec& part : parts)
    support::add_locked_memory_for_region(std::min(part.iov_len, kMostPinned));
  CHECK_EQ(
      fi_mr_regv(domain, parts.data(), parts.size(), access, 0, key, 0, handle_.out(), nullptr), 0);
  note_name(node, parts.front().iov_base);
}

void Registration::note_name(const Node& node, const void* start) {
  if ((node.info->domain_attr->mr_mode & (FI_MR_VIRT_ADDR | kForcedBasicMode)) != 0) {
    address_ = reinterpret_cast<uintptr_t>(start);
  }
  key_ = fi_mr_key(handle_.get());
  CHECK(key_ != FI_KEY_NOTAVAIL);
}

fi_rma_iov Registration::remote(size_t offset, size_t size) const {
  return {address_ + offset, size, key_};
}

Region::Region(Node& node, size_t size, uint64_t access, uint64_t key)
    : size_(size),
      memory_(pattern(fresh_seed(), size + (2 * kGuardSize))),
      record_(memory_),
      registration_(node, &memory_[kGuardSize], size, access, key, node.options.memory) {}

Piece Region::piece(size_t offset, size_t size) {
  CHECK_LE(offset + size, size_);
  return {registration_.remote(offset, size), this, offset};
}

void Region::record(size_t offset, const std::string& bytes) {
  bytes.copy(&record_[kGuardSize + offset], bytes.size());
}

std::string Region::recorded(size_t offset, size_t size) const {
  return record_.substr(kGuardSize + offset, size);
}

void Region::store(size_t offset, const std::string& bytes) {
  bytes.copy(&memory_[kGuardSize + offset], bytes.size());
  record(offset, bytes);
}

std::string Region::load(size_t offset, size_t size) const {
  return memory_.substr(kGuardSize + offset, size);
}

void Region::expect(Where where) const {
  if (is_as_recorded()) return;
  size_t at = 0;
  while (at < memory_.size() && memory_[at] == record_[at]) ++at;
  fail("a region of " + std::to_string(size_) + " bytes is wrong at offset " +
           std::to_string(static_cast<ssize_t>(at - kGuardSize)),
       where);
}

void Region::await(Where where) const {
  wait_until("a region to hold what was written", [&] { return is_as_recorded(); }, where);
}

}  // namespace onesided
