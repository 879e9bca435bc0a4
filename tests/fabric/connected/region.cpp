#include "fabric/connected/region.hpp"

#include <atomic>

namespace connected {

Region::Region(Node& host, size_t size, uint64_t access, const std::vector<size_t>& cuts)
    : Buffer(size, cuts, 0), host_(host), size_(size) {
  descriptors_.resize(count());
  if ((host.info->domain_attr->mr_mode & FI_MR_LOCAL) == 0) return;
  if (size != 0 && (host.info->caps & FI_HMEM) != 0 && goes_to_device(host.options.memory)) {
    place(host.domain.get(), Memory::Device, {access});

    return;
  }
  const iovec& last = segments().back();
  const size_t span =
      static_cast<size_t>(static_cast<char*>(last.iov_base) - static_cast<char*>(start())) +
      last.iov_len;
  CHECK_EQ(fi_mr_reg(host.domain.get(), start(), span, access, 0, 0, 0, region_.out(), nullptr), 0);
  descriptors_.assign(count(), fi_mr_desc(region_.get()));
}

Remote Region::remote() const {
  return {reinterpret_cast<uintptr_t>(start()), fi_mr_key(region_.get())};
}

fi_msg Region::message(fi_addr_t peer, uint64_t data) {
  return {vector(), descriptors(), count(), peer, this, data};
}

std::string Region::fill() {
  static std::atomic<uint64_t> seed = 0;
  std::string bytes = pattern(++seed, size_);
  write(bytes);
  return bytes;
}

void Region::post_receive(fid_ep* endpoint, Where where) {
  const Note note(where);
  CHECK_EQ(fi_recv(endpoint, start(), size_, descriptor(), FI_ADDR_UNSPEC, this), 0);
}

void Region::post_send(fid_ep* endpoint, fi_addr_t destination, Where where) {
  const Note note(where);
  const auto send = [&] {
    return fi_send(endpoint, start(), size_, descriptor(), destination, this);
  };
  CHECK_EQ(retry_while_busy(send), 0);
}

Completion Region::expect_received(const std::string& bytes, uint64_t more_flags, Where where) {
  const Note note(where);
  const Completion completion = host_.tx().expect_done(this, FI_MSG | FI_RECV | more_flags);
  CHECK_EQ(completion.len, bytes.size());
  expect(bytes);
  return completion;
}

void Region::expect_sent(Where where) { host_.tx().expect_done(this, FI_MSG | FI_SEND, where); }

}  // namespace connected
