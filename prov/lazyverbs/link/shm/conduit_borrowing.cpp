// What takes over when a copy across processes fails: the peer is asked to put the bytes in the
// ring.
//
// They then come behind the records that must follow them. So for a Loan or a Fetch, those records
// are deferred, and the peer posts nothing new until we are through.
#include <algorithm>

#include "link/shm/conduit.hpp"
#include "link/shm/switchboard.hpp"
#include "memory/memory_map.hpp"

namespace lazyverbs::shm {
namespace {

constexpr size_t kBorrowWindow = 8;
// Far above a full ring and the answers to all our requests.
constexpr size_t kMaxDeferred = size_t{4} << 20;

}  // namespace

void Conduit::begin_borrowing(const Borrowed& transfer) noexcept try {
  if (!borrowing_) borrowing_ = std::make_unique<Borrowing>();
  borrowing_->transfers.push_back(transfer);
  if (transfer.read == nullptr) {
    packet_bound_ = 0;
    own_post().deferring = 1;
  }
  ask_for_borrowed();
} catch (const std::bad_alloc&) {
  give_up_for_memory();
}

void Conduit::ask_for_borrowed() {
  for (Borrowed& transfer : borrowing_->transfers) {
    while (transfer.asked < transfer.size && borrowing_->unanswered < kBorrowWindow) {
      const size_t size = std::min(transfer.size - transfer.asked, kMaxPacketPayload);
      put_or_backlog(
          RecordKind::Borrow,
          bytes_of(Access{{transfer.from.address + transfer.asked, transfer.from.key}, size, 0}));
      transfer.asked += size;
      ++borrowing_->unanswered;
    }
    if (borrowing_->unanswered == kBorrowWindow) break;
  }
  if (is_borrowing()) wait_for_peer();
}

// The process may have just made its memory private, so the peer gets only what it was given.
bool Conduit::on_borrow(Bytes body) {
  Access access{};
  if (body.size() != sizeof access || backlog_.size() > 4 * kMaxPending) return false;
  std::memcpy(&access, body.data(), sizeof access);
  const auto [address, key] = access.target;
  const AddressRange range{address, address + access.size};
  if (access.size == 0 || access.size > kMaxPacketPayload || range.end < range.begin) return false;
  const auto has_lent = [&](const Pending& each) {
    return each.step != Pending::Step::Done && each.source.contains(range);
  };
  const bool is_given =
      key != 0
          ? regions_.resolve(key, address, access.size, FI_REMOTE_READ) != nullptr
          : std::ranges::any_of(pending_, has_lent) || board_.events().has_granted(route_, range);
  const bool is_there = is_given && is_mapped(range);
  put_or_backlog(RecordKind::Borrowed,
                 {reinterpret_cast<const std::byte*>(address), is_there ? access.size : 0});
  return true;
}

bool Conduit::on_borrowed(Bytes bytes) {
  if (!is_borrowing()) return false;
  Borrowed& front = borrowing_->transfers.front();
  const size_t size = std::min(front.size - front.arrived, kMaxPacketPayload);
  if (!bytes.empty() && bytes.size() != size) return false;
  --borrowing_->unanswered;
  ++borrowing_->answers;
  front.has_gaps = front.has_gaps || bytes.empty();
  if (front.read != nullptr) {
    copy_bytes(front.read->into.data() + front.arrived, bytes.data(), bytes.size());
  } else if (bytes.empty()) {
    on_pull_failed(-EFAULT, front.size);
    stop_reading();
  } else if (!front.fetched_to) {
    board_.events().on_borrowed(route_, bytes);
  } else if (std::byte* target =
                 regions_.resolve(front.fetched_to->key, front.fetched_to->address + front.arrived,
                                  size, FI_REMOTE_WRITE)) {
    copy_bytes(target, bytes.data(), size);
  } else {
    refuse_request();
  }
  if (reader_.is_stopped()) return true;
  front.arrived += size;
  if (front.arrived != front.size) {
    ask_for_borrowed();
    return true;
  }
  const Borrowed whole = front;
  borrowing_->transfers.pop_front();
  ask_for_borrowed();
  if (whole.read == nullptr) return stop_deferring();
  on_read_copied(*whole.read, !whole.has_gaps);
  return true;
}

bool Conduit::defer(RecordKind kind, Bytes body) {
  borrowing_->deferred_bytes += span_of(body.size());
  borrowing_->deferred.push_back({kind, {body.begin(), body.end()}});
  return borrowing_->deferred_bytes <= kMaxDeferred;
}

bool Conduit::stop_deferring() {
  ++served_;
  packet_bound_ = kMaxPacket + 1;
  std::deque<CopiedRecord>& deferred = borrowing_->deferred;
  while (!deferred.empty() && !is_deferring() && !reader_.is_stopped()) {
    const CopiedRecord record = std::move(deferred.front());
    deferred.pop_front();
    borrowing_->deferred_bytes -= span_of(record.body.size());
    if (!on_record(record.kind, record.body)) return false;
  }
  if (is_deferring()) return true;
  own_post().deferring = 0;
  // Even a count of none tells the peer that it may go on.
  put_or_backlog(RecordKind::Served, bytes_of(std::exchange(served_, 0)));
  return true;
}

}  // namespace lazyverbs::shm
