#include "fabric/scale/pages.hpp"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>

#include "support/check.hpp"

// A sanitizer replaces malloc with one that has no heap to trim.
extern "C" void* heap_allocate(size_t size) asm("__libc_malloc");
extern "C" void heap_free(void* block) asm("__libc_free");

namespace scale {
namespace {

constexpr int kReadWrite = PROT_READ | PROT_WRITE;
constexpr int kAnonymous = MAP_PRIVATE | MAP_ANONYMOUS;
constexpr size_t kThird = kPagesSize / 3;

char* remote_place() {
  static std::atomic<uintptr_t> next = uintptr_t{0x2000} << 32U;
  return reinterpret_cast<char*>(next += 16 * kPagesSize);
}

char* map(char* start, size_t size, int flags, Via via) {
  return via == Via::Libc ? static_cast<char*>(mmap(start, size, kReadWrite, flags, -1, 0))
                          : reinterpret_cast<char*>(
                                syscall(SYS_mmap, start, size, kReadWrite, flags, -1, off_t{0}));
}

void fill_gap(char* start, size_t size, Via via) {
  CHECK(map(start, size, kAnonymous | MAP_FIXED_NOREPLACE, via) == start);
}

void unmap(char* start, size_t size, Via via) {
  CHECK_EQ(via == Via::Libc ? munmap(start, size) : syscall(SYS_munmap, start, size), 0);
}

char* remap(char* start, size_t size, size_t new_size, int flags, char* to, Via via) {
  void* result =
      via == Via::Libc
          ? mremap(start, size, new_size, flags, to)
          : reinterpret_cast<void*>(syscall(SYS_mremap, start, size, new_size, flags, to));
  CHECK(result != MAP_FAILED);
  return static_cast<char*>(result);
}

void advise(char* start, size_t size, int advice, Via via) {
  CHECK_EQ(
      via == Via::Libc ? madvise(start, size, advice) : syscall(SYS_madvise, start, size, advice),
      0);
}

void set_break(char* end, Via via) {
  CHECK(via == Via::Libc ? brk(end) == 0 : reinterpret_cast<char*>(syscall(SYS_brk, end)) == end);
}

void unmap_all(char* start, Via via) {
  unmap(start, kPagesSize, via);
  fill_gap(start, kPagesSize, via);
}

void unmap_the_middle(char* start, Via via) {
  unmap(start + kThird, kThird, via);
  fill_gap(start + kThird, kThird, via);
}

void move_away(char* start, Via via) {
  constexpr int kFlags = MREMAP_MAYMOVE | MREMAP_FIXED;
  unmap(remap(start, kPagesSize, kPagesSize, kFlags, remote_place(), via), kPagesSize, via);
  fill_gap(start, kPagesSize, via);
}

void move_only_the_pages(char* start, Via via) {
  constexpr int kFlags = MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP;
  unmap(remap(start, kPagesSize, kPagesSize, kFlags, remote_place(), via), kPagesSize, via);
}

void move_others_here(char* start, Via via) {
  char* others = map(remote_place(), kPagesSize, kAnonymous, via);
  remap(others, kPagesSize, kPagesSize, MREMAP_MAYMOVE | MREMAP_FIXED, start, via);
}

void shrink_and_grow(char* start, Via via) {
  remap(start, kPagesSize, kThird, 0, nullptr, via);
  remap(start, kThird, kPagesSize, 0, nullptr, via);
}

void grow_past_an_obstacle(char* start, Via via) {
  fill_gap(start + kPagesSize, kThird, via);
  char* moved = remap(start, kPagesSize, 2 * kPagesSize, MREMAP_MAYMOVE, nullptr, via);
  unmap(moved, 2 * kPagesSize, via);
  unmap(start + kPagesSize, kThird, via);
  fill_gap(start, kPagesSize, via);
}

void map_over(char* start, Via via) {
  CHECK(map(start, kPagesSize, kAnonymous | MAP_FIXED, via) == start);
}

void drop_pages(char* start, Via via) { advise(start + kThird, kThird, MADV_DONTNEED, via); }

void offer_pages(char* start, Via via) {
  advise(start, kPagesSize, MADV_FREE, via);
  advise(start, kPagesSize, MADV_PAGEOUT, via);
}

// The end of the heap. It is never given back, since malloc may have gone past it by then.
class PagesAtBreak : public Pages {
 public:
  PagesAtBreak() {
    // With this much to spare, malloc leaves the break alone.
    constexpr int kSpare = 16 << 20;
    mallopt(M_TRIM_THRESHOLD, 4 * kSpare);
    mallopt(M_MMAP_THRESHOLD, 2 * kSpare);
    heap_free(heap_allocate(kSpare));
    const auto page = static_cast<uintptr_t>(getpagesize());
    data_ = reinterpret_cast<char*>((reinterpret_cast<uintptr_t>(sbrk(0)) + page) & ~(page - 1));
    set_break(data_ + kPagesSize, Via::Libc);
  }
};

void lower_the_break(char* start, Via via) {
  CHECK(sbrk(0) == start + kPagesSize);
  set_break(start, via);
  set_break(start + kPagesSize, via);
}

// A block between two that stay in use, so that malloc gives the same one out again.
class PagesFromMalloc : public Pages {
 public:
  PagesFromMalloc() {
    for (size_t in_a_row = 0; in_a_row < 3;) {
      char* block = static_cast<char*>(heap_allocate(kPagesSize));
      const bool follows =
          !blocks_.empty() && static_cast<size_t>(block - blocks_.back()) <= kPagesSize + 16;
      in_a_row = follows ? in_a_row + 1 : 1;
      blocks_.push_back(block);
    }
    data_ = blocks_[blocks_.size() - 2];
  }
  ~PagesFromMalloc() override {
    for (char* block : blocks_) heap_free(block);
  }

 private:
  std::vector<char*> blocks_;
};

void trim_the_heap(char* start, Via /*via*/) {
  heap_free(start);
  CHECK_EQ(malloc_trim(0), 1);
  // Blocks that have been freed meanwhile may come out first.
  void* others[64]{};
  size_t count = 0;
  for (void* block = nullptr; (block = heap_allocate(kPagesSize)) != start;) {
    CHECK(count < std::size(others));
    others[count++] = block;
  }
  while (count != 0) heap_free(others[--count]);
}

template <class Kind>
std::unique_ptr<Pages> make() {
  return std::make_unique<Kind>();
}

void add_both_ways(std::vector<Change>& changes, const std::string& name,
                   void (*action)(char*, Via),
                   std::unique_ptr<Pages> (*make_pages)() = make<MappedPages>) {
  changes.push_back({name + " through libc", Via::Libc, make_pages, action});
  changes.push_back({name + " as a system call", Via::SystemCall, make_pages, action});
}

}  // namespace

MappedPages::MappedPages() : MappedPages(kAnonymous, -1) {}

MappedPages::MappedPages(int flags, int file) {
  data_ = static_cast<char*>(mmap(remote_place(), kPagesSize, kReadWrite, flags, file, 0));
  CHECK(data_ != MAP_FAILED);
}

MappedPages::~MappedPages() { munmap(data_, kPagesSize); }

bool MappedPages::try_to_map_again() const {
  return map(data_, kPagesSize, kAnonymous | MAP_FIXED_NOREPLACE, Via::SystemCall) == data_;
}

std::vector<Change> changes_to_mappings() {
  std::vector<Change> changes;
  add_both_ways(changes, "munmap", unmap_all);
  add_both_ways(changes, "munmap of a part", unmap_the_middle);
  add_both_ways(changes, "mremap to elsewhere", move_away);
  add_both_ways(changes, "MREMAP_DONTUNMAP", move_only_the_pages);
  add_both_ways(changes, "mremap from elsewhere", move_others_here);
  add_both_ways(changes, "mremap to shrink", shrink_and_grow);
  add_both_ways(changes, "mremap to grow", grow_past_an_obstacle);
  add_both_ways(changes, "MAP_FIXED", map_over);
  add_both_ways(changes, "MADV_DONTNEED", drop_pages);
  add_both_ways(changes, "MADV_FREE", offer_pages);
  return changes;
}

std::vector<Change> all_changes() {
  std::vector<Change> changes = changes_to_mappings();
  add_both_ways(changes, "brk", lower_the_break, make<PagesAtBreak>);
  changes.push_back({"malloc_trim", Via::Libc, make<PagesFromMalloc>, trim_the_heap});
  return changes;
}

IdleChild::IdleChild(Via via)
    : pid_(via == Via::Libc ? fork()
                            : static_cast<pid_t>(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0))) {
  CHECK(pid_ >= 0);
  if (pid_ != 0) return;
  syscall(SYS_prctl, PR_SET_PDEATHSIG, SIGKILL);
  for (;;) syscall(SYS_ppoll, nullptr, 0, nullptr, nullptr, 0);
}

IdleChild::~IdleChild() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

}  // namespace scale
