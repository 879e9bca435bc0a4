#pragma once

#include <rdma/fi_domain.h>

#include <list>
#include <utility>

#include "support/owned.hpp"
#include "support/progress.hpp"

namespace support {

// An entry of any format, or an error entry. What the format lacks is zero.
struct Completion : fi_cq_tagged_entry {
  fi_addr_t source = FI_ADDR_NOTAVAIL;
  int error = 0;
  size_t overflow = 0;
};

enum class Polling : uint8_t {
  Read,          // Takes completions out of the queue.
  ProgressOnly,  // Reads zero entries, so completions pile up in the provider.
  Paused,        // Makes no call.
};

// A CQ, and the completions read from it that the test has not yet asked for. Any that is left
// at the end fails the test, which is how every test catches a spurious or repeated completion.
class CompletionQueue : public Polled {
 public:
  CompletionQueue() = default;
  ~CompletionQueue() override;

  void open(fid_domain* domain, fi_cq_format format, size_t size, bool reads_sources,
            fi_wait_obj wait = FI_WAIT_NONE);
  Owned<fid_cq>& handle() { return cq_; }

  void set_polling(Polling polling) { polling_ = polling; }
  bool poll() override;

  // Waits for the completion with this context.
  Completion take(const void* context);
  // The same, and check the outcome.
  Completion expect_done(const void* context, uint64_t flags, Where where = Where::current());
  void expect_error(const void* context, int error, Where where = Where::current());
  std::list<Completion> take_all() { return std::exchange(untaken_, {}); }
  [[nodiscard]] bool has(const void* context) const;
  [[nodiscard]] size_t untaken() const { return untaken_.size(); }

 private:
  void read_error();

  Owned<fid_cq> cq_;
  size_t entry_size_ = 0;
  bool reads_sources_ = false;
  Polling polling_ = Polling::Read;
  std::list<Completion> untaken_;
};

}  // namespace support
