// Memory, and the ways in which an application can put other pages at the same addresses.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace scale {

// A library that hooks libc sees only the first.
enum class Via : uint8_t { Libc, SystemCall };
constexpr Via kBothWays[] = {Via::Libc, Via::SystemCall};

// Large enough for a rendezvous, and small enough for malloc to take it from the heap.
constexpr size_t kPagesSize = size_t{96} << 10U;

// kPagesSize bytes that can be read and written.
class Pages {
 public:
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;
  virtual ~Pages() = default;

  [[nodiscard]] char* data() const { return data_; }

 protected:
  Pages() = default;
  char* data_ = nullptr;
};

// Far from where the kernel puts other threads' mappings, so that a gap in it stays free.
class MappedPages : public Pages {
 public:
  // Private and anonymous.
  MappedPages();
  MappedPages(int flags, int file);
  ~MappedPages() override;

  // After they have been unmapped. False while they are still there.
  [[nodiscard]] bool try_to_map_again() const;
};

// Afterwards the memory is usable again, and at least its middle page is another.
struct Change {
  std::string name;
  Via via;
  std::unique_ptr<Pages> (*make_pages)();
  void (*action)(char* start, Via via);

  void apply(const Pages& pages) const { action(pages.data(), via); }
};

// These are safe from any thread.
std::vector<Change> changes_to_mappings();
// Those, and the ones that shrink the heap.
std::vector<Change> all_changes();

// A forked child that only holds on to what it has inherited.
class IdleChild {
 public:
  explicit IdleChild(Via via);
  IdleChild(const IdleChild&) = delete;
  IdleChild& operator=(const IdleChild&) = delete;
  ~IdleChild();

 private:
  pid_t pid_;
};

}  // namespace scale
