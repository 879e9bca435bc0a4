#include "support/completion_queue.hpp"
#include "support/info.hpp"

#include <rdma/fi_errno.h>

#include <cstring>

namespace support {
namespace {

constexpr size_t kBatch = 16;

// Each format's entry begins with that of the one before.
size_t entry_size(fi_cq_format format) {
  switch (format) {
    case FI_CQ_FORMAT_CONTEXT:
      return sizeof(fi_cq_entry);
    case FI_CQ_FORMAT_MSG:
      return sizeof(fi_cq_msg_entry);
    case FI_CQ_FORMAT_DATA:
      return sizeof(fi_cq_data_entry);
    default:
      return sizeof(fi_cq_tagged_entry);
  }
}

}  // namespace

CompletionQueue::~CompletionQueue() {
  if (untaken_.empty()) return;
  const Completion& first = untaken_.front();
  fail(std::to_string(untaken_.size()) + " unexpected completions; the first has the flags " +
       fi_tostr(&first.flags, FI_TYPE_CQ_EVENT_FLAGS) + " and says " + fi_strerror(first.error));
}

void CompletionQueue::open(fid_domain* domain, fi_cq_format format, size_t size, bool reads_sources,
                           fi_wait_obj wait) {
  fi_cq_attr attributes{};
  attributes.format = format;
  attributes.size = size;
  attributes.wait_obj = wait;
  insist("fi_cq_open", [&] { return fi_cq_open(domain, &attributes, cq_.out(), nullptr); });
  entry_size_ = entry_size(format);
  reads_sources_ = reads_sources;
}

bool CompletionQueue::poll() {
  if (cq_.get() == nullptr || polling_ == Polling::Paused) return false;
  if (polling_ == Polling::ProgressOnly) {
    const ssize_t status = fi_cq_read(cq_.get(), nullptr, 0);
    CHECK(status == 0 || status == -FI_EAGAIN || status == -FI_EAVAIL);
    return false;
  }

  alignas(fi_cq_tagged_entry) unsigned char entries[kBatch * sizeof(fi_cq_tagged_entry)];
  fi_addr_t sources[kBatch];
  const ssize_t count = reads_sources_ ? fi_cq_readfrom(cq_.get(), entries, kBatch, sources)
                                       : fi_cq_read(cq_.get(), entries, kBatch);
  if (count == -FI_EAGAIN) return false;
  if (count == -FI_EAVAIL) {
    read_error();
    return true;
  }
  if (count <= 0 || count > ssize_t{kBatch}) fail("reading the CQ gave " + std::to_string(count));
  for (size_t i = 0; i < static_cast<size_t>(count); ++i) {
    fi_cq_tagged_entry entry{};
    std::memcpy(&entry, entries + (i * entry_size_), entry_size_);
    untaken_.push_back({entry, reads_sources_ ? sources[i] : FI_ADDR_NOTAVAIL});
  }
  return true;
}

void CompletionQueue::read_error() {
  fi_cq_err_entry entry{};
  CHECK_EQ(fi_cq_readerr(cq_.get(), &entry, 0), 1);
  CHECK(entry.err > 0);
  untaken_.push_back({{entry.op_context, entry.flags, entry.len, entry.buf, entry.data, entry.tag},
                      FI_ADDR_NOTAVAIL,
                      entry.err,
                      entry.olen});
}

Completion CompletionQueue::take(const void* context) {
  wait_until("a completion", [&] { return has(context); });
  auto found = untaken_.begin();
  while (found->op_context != context) ++found;
  const Completion completion = *found;
  untaken_.erase(found);
  return completion;
}

Completion CompletionQueue::expect_done(const void* context, uint64_t flags, Where where) {
  const Note note(where);
  const Completion completion = take(context);
  CHECK_EQ(-completion.error, 0);
  // verbs leaves FI_MSG and FI_RMA out of some completions.
  if (!is_testing_other_provider()) CHECK_EQ(completion.flags, flags);
  return completion;
}

void CompletionQueue::expect_error(const void* context, int error, Where where) {
  const Note note(where);
  const int reported = take(context).error;
  CHECK(reported != 0);
  // verbs reports nearly everything as FI_EIO.
  if (!is_testing_other_provider()) CHECK_EQ(-reported, -error);
}

bool CompletionQueue::has(const void* context) const {
  for (const Completion& completion : untaken_) {
    if (completion.op_context == context) return true;
  }
  return false;
}

}  // namespace support
