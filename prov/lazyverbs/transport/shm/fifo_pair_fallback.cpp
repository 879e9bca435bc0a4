// What takes over when a copy across processes fails: the peer is asked to put the bytes in the
// ring.
//
// They then come behind the records that must follow them. So for an EagerCma or a Fetch, those
// records are deferred, and the peer posts nothing new until we are through.
#include <algorithm>

#include "mr/memory_map.hpp"
#include "transport/shm/fifo_pair.hpp"
#include "transport/shm/poller.hpp"

namespace lazyverbs::shm {
namespace {

constexpr size_t kCopyWindow = 8;
// Far above a full ring and the answers to all our requests.
constexpr size_t kMaxDeferred = size_t{4} << 20;

}  // namespace

void FifoPair::begin_copy(const Copy& transfer) noexcept try {
  if (!copies_) copies_ = std::make_unique<Copies>();
  copies_->transfers.push_back(transfer);
  if (transfer.read == nullptr) {
    packet_bound_ = 0;
    own_ctl().deferring = 1;
  }
  request_copies();
} catch (const std::bad_alloc&) {
  give_up_for_memory();
}

void FifoPair::request_copies() {
  for (Copy& transfer : copies_->transfers) {
    while (transfer.asked < transfer.size && copies_->unanswered < kCopyWindow) {
      const size_t size = std::min(transfer.size - transfer.asked, kMaxPacketPayload);
      const RemoteMemory from{transfer.address + transfer.asked, transfer.key.value_or(0)};
      put_or_backlog(transfer.key ? RecordKind::RegionCopyRequest : RecordKind::CopyRequest,
                     bytes_of(Access{from, size, 0}));
      transfer.asked += size;
      ++copies_->unanswered;
    }
    if (copies_->unanswered == kCopyWindow) break;
  }
  if (is_copying()) wait_for_peer();
}

bool FifoPair::on_copy_request(RecordKind kind, Bytes body) {
  Access access{};
  if (body.size() != sizeof access || backlog_.size() > 4 * kMaxPending) return false;
  std::memcpy(&access, body.data(), sizeof access);
  const auto [address, key] = access.target;
  const AddressRange range{address, address + access.size};
  if (access.size == 0 || access.size > kMaxPacketPayload || range.end < range.begin) return false;
  const bool is_given =
      kind == RecordKind::RegionCopyRequest
          ? poller_.mr_map().resolve(key, address, access.size, FI_REMOTE_READ).has_value()
          : has_given(range);
  const bool is_there = is_given && is_mapped(range);
  put_or_backlog(RecordKind::CopyData,
                 {reinterpret_cast<const std::byte*>(address), is_there ? access.size : 0});
  return true;
}

bool FifoPair::on_copy_data(Bytes bytes) {
  if (!is_copying()) return false;
  Copy& front = copies_->transfers.front();
  const size_t size = std::min(front.size - front.arrived, kMaxPacketPayload);
  if (!bytes.empty() && bytes.size() != size) return false;
  --copies_->unanswered;
  ++copies_->answers;
  front.has_gaps = front.has_gaps || bytes.empty();
  if (front.read != nullptr) {
    copy_bytes(front.read->into.data() + front.arrived, bytes.data(), bytes.size());
  } else if (bytes.empty()) {
    on_cma_failed(-EFAULT, front.size);
    stop_reading();
  } else if (!front.fetched_to) {
    poller_.events().on_copied(route_, bytes);
  } else if (const auto target = poller_.mr_map().resolve(front.fetched_to->key,
                                                          front.fetched_to->address + front.arrived,
                                                          size, FI_REMOTE_WRITE)) {
    copy_bytes(target->data(), bytes.data(), size);
  } else {
    refuse_request();
  }
  if (reader_.is_stopped()) return true;
  front.arrived += size;
  if (front.arrived != front.size) {
    request_copies();
    return true;
  }
  const Copy whole = front;
  copies_->transfers.pop_front();
  request_copies();
  if (whole.read == nullptr) return stop_deferring();
  if (whole.key) {
    check_region_again(*whole.read, !whole.has_gaps);
  } else if (whole.has_gaps) {
    on_cma_failed(-EFAULT, whole.size);
  } else {
    whole.read->step = Pending::Step::Done;
    note_completions();
  }
  return true;
}

bool FifoPair::defer(RecordKind kind, Bytes body) {
  copies_->deferred_bytes += span_of(body.size());
  copies_->deferred.push_back({kind, {body.begin(), body.end()}});
  return copies_->deferred_bytes <= kMaxDeferred;
}

bool FifoPair::stop_deferring() {
  ++served_;
  packet_bound_ = kMaxPacket + 1;
  std::deque<CopiedRecord>& deferred = copies_->deferred;
  while (!deferred.empty() && !is_deferring() && !reader_.is_stopped()) {
    const CopiedRecord record = std::move(deferred.front());
    deferred.pop_front();
    copies_->deferred_bytes -= span_of(record.body.size());
    if (!on_record(record.kind, record.body)) return false;
  }
  if (is_deferring()) return true;
  own_ctl().deferring = 0;
  // Even a count of none tells the peer that it may go on.
  put_or_backlog(RecordKind::Served, bytes_of(std::exchange(served_, 0)));
  return true;
}

}  // namespace lazyverbs::shm
