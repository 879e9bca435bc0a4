// An eager message from a registered buffer goes to the device without a copy.
#include <criterion/criterion.h>
#include <infiniband/verbs.h>
#include <sys/mman.h>
#include <span>

#include "faults/wrapper/control.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace support;

namespace {

std::atomic<uintptr_t> region_begin = 0;
std::atomic<uintptr_t> region_end = 0;
std::atomic<size_t> bytes_in_place = 0;

class RegisteredSends {
 public:
  // Only with RMA does the application promise to keep a region's pages.
  explicit RegisteredSends(uint64_t caps = FI_RMA)
      : bytes_(pattern(1, 256 * kKiB)),
        pair_({.caps = FI_MSG | FI_TAGGED | caps,
               .mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY}) {
    pair_.flush();
    region_begin = reinterpret_cast<uintptr_t>(bytes_.data());
    region_end = region_begin + bytes_.size();
    wrapper::show_requests([](const ibv_send_wr& request) {
      for (const ibv_sge& part : std::span(request.sg_list, static_cast<size_t>(request.num_sge))) {
        if (part.addr >= region_begin && part.addr < region_end) bytes_in_place += part.length;
      }
    });
    register_again();
  }

  void register_again() {
    region_.close();
    CHECK_EQ(fi_mr_reg(pair_.a.domain.get(), bytes_.data(), bytes_.size(), FI_SEND, 0, 0, 0,
                       region_.out(), nullptr),
             0);
  }

  void replace_pages() {
    char* page = &bytes_[64 * kKiB - region_begin % (64 * kKiB)];
    CHECK_EQ(madvise(page, 128 * kKiB, MADV_DONTNEED), 0);
    pattern(2, 128 * kKiB).copy(page, 128 * kKiB);
  }

  // Gives how many of the bytes the device took from the buffer itself.
  size_t send(size_t offset, size_t size, uint64_t flags = 0) {
    bytes_in_place = 0;
    const Receive receive(pair_.b, {.size = size});
    const iovec part{&bytes_[offset], size};
    void* desc = fi_mr_desc(region_.get());
    fi_context2 context{};
    const fi_msg message{&part, &desc, 1, pair_.to_b, &context, 0};
    CHECK_EQ(retry_while_busy([&] { return fi_sendmsg(pair_.a.ep(), &message, flags); }), 0);
    CHECK_EQ(pair_.a.tx().take(&context).error, 0);
    CHECK_EQ(receive.await().error, 0);
    receive.buffer().expect(bytes_.substr(offset, size));
    return bytes_in_place;
  }

 private:
  std::string bytes_;
  Pair pair_;
  Owned<fid_mr> region_;
};

}  // namespace

Test(zero_copy, any_part_of_a_region_that_is_used_again_goes_in_place) {
  require_device();
  RegisteredSends sends;
  sends.send(0, 64 * kKiB);
  sends.send(0, 64 * kKiB);
  wrapper::count_calls("ibv_reg_mr");
  for (const uint64_t flags : {uint64_t{0}, uint64_t{FI_MORE}}) {
    for (const size_t size : {size_t{9000}, 16 * kKiB, size_t{50000}, 64 * kKiB}) {
      const Note note("size", size);
      CHECK_EQ(sends.send(size + 1, size, flags), size);
    }
  }
  CHECK_EQ(wrapper::calls_counted(), 0);
  CHECK_EQ(sends.send(0, 8 * kKiB, FI_INJECT), 0);
  CHECK_EQ(sends.send(0, 64 * kKiB, FI_DELIVERY_COMPLETE), 0);
}

Test(zero_copy, a_region_without_fi_mr_allocated_goes_in_place_until_its_pages_change) {
  require_device();
  RegisteredSends sends(0);
  sends.send(0, 64 * kKiB);
  sends.send(0, 64 * kKiB);
  CHECK_EQ(sends.send(5, 20000), 20000);
  sends.replace_pages();
  CHECK_EQ(sends.send(64 * kKiB, 20000), 0);
}

Test(zero_copy, a_region_that_is_made_for_one_message_is_not_pinned) {
  require_device();
  RegisteredSends sends;
  for (int i = 0; i < 4; ++i) {
    CHECK_EQ(sends.send(0, 64 * kKiB), 0);
    sends.register_again();
  }
}

Test(zero_copy, a_region_beyond_the_cache_is_copied) {
  require_device();
  set_setting("FI_LAZYVERBS_MR_CACHE", "128k");
  RegisteredSends sends;
  for (int i = 0; i < 4; ++i) CHECK_EQ(sends.send(0, 64 * kKiB), 0);
}
