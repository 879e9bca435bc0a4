#include "support/buffer.hpp"

#include <cstring>

#include "support/check.hpp"
#include "support/progress.hpp"
#include "support/random.hpp"

namespace support {
namespace {

constexpr size_t kGuardSize = 32;
constexpr char kUntouched = '\xee';

// A prime, so that no piece size is a multiple of it.
constexpr size_t kPeriod = 65521;

std::string make_noise() {
  std::string noise(kPeriod + sizeof(uint64_t), '\0');
  Random random(1);
  for (size_t at = 0; at < kPeriod; at += sizeof(uint64_t)) {
    const uint64_t word = random.next();
    std::memcpy(&noise[at], &word, sizeof word);
  }
  return noise;
}

size_t at_most(size_t value, size_t limit) { return value < limit ? value : limit; }

}  // namespace

// Copies from a table, because a loop over megabytes takes seconds under emulation.
std::string pattern(uint64_t seed, size_t size) {
  static const std::string kNoise = make_noise();
  std::string bytes;
  bytes.reserve(size);
  for (size_t start = (seed * 257) % kPeriod; bytes.size() < size; start = 0) {
    bytes.append(kNoise, start, at_most(kPeriod - start, size - bytes.size()));
  }
  return bytes;
}

Buffer::Buffer(size_t size, const std::vector<size_t>& cuts, size_t misalignment)
    : storage_(misalignment + size + ((cuts.size() + 2) * kGuardSize), kUntouched) {
  size_t begin = 0;
  for (size_t i = 0; i <= cuts.size(); ++i) {
    const size_t end = i < cuts.size() ? cuts[i] : size;
    CHECK_LE(begin, end);
    segments_.push_back({&storage_[misalignment + begin + ((i + 1) * kGuardSize)], end - begin});
    begin = end;
  }
  stored_ = segments_;
}

void Buffer::place(fid_domain* domain, Memory memory, const DeviceRange::Request& request) {
  if (memory == Memory::Host) return;
  auto* const first = static_cast<char*>(stored_.front().iov_base);
  const auto span = static_cast<size_t>(static_cast<char*>(stored_.back().iov_base) - first) +
                    stored_.back().iov_len;
  device_range_.emplace(storage_.data(), storage_.size());
  insist("fi_mr_regattr",
         [&] { return device_range_->register_part(domain, first, span, request, region_); });

  descriptors_.clear();
  for (iovec& segment : segments_) {
    const bool is_on_device = goes_to_device(memory);
    if (is_on_device) segment.iov_base = device_range_->address_of(segment.iov_base);
    descriptors_.push_back(is_on_device ? fi_mr_desc(region_.get()) : nullptr);
  }
}

std::string Buffer::contents() const {
  std::string bytes;
  for (const iovec& segment : stored_)
    bytes.append(static_cast<const char*>(segment.iov_base), segment.iov_len);
  return bytes;
}

void Buffer::scatter(const std::string& bytes, std::string& storage) const {
  size_t done = 0;
  for (const iovec& segment : stored_) {
    const size_t length = at_most(segment.iov_len, bytes.size() - done);
    const auto offset = static_cast<char*>(segment.iov_base) - storage_.data();
    done += bytes.copy(storage.data() + offset, length, done);
  }
  CHECK_EQ(done, bytes.size());
}

std::string Buffer::image_of(const std::string& bytes) const {
  std::string image(storage_.size(), kUntouched);
  scatter(bytes, image);
  return image;
}

void Buffer::expect(const std::string& bytes) const {
  const std::string expected = image_of(bytes);
  if (storage_ == expected) return;
  size_t at = 0;
  while (storage_[at] == expected[at]) ++at;
  fail("the buffer should hold " + std::to_string(bytes.size()) + " bytes, but is wrong " +
       std::to_string(storage_.data() + at - static_cast<char*>(stored_.front().iov_base)) +
       " bytes from its start, guards between segments included");
}

}  // namespace support
