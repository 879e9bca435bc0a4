#pragma once

#include "transport/rc/shared_queues.hpp"
#include "verbs/verbs_qp.hpp"

namespace lazyverbs::rc {

class Ep;

// One queue pair on an endpoint's shared queues, and the work requests that go through it.
// The posting calls give 0, -FI_EAGAIN if there is no room, or the device's refusal.
class Qp : public ShortQueue, Immovable {
 public:
  static constexpr TransportId kTransport = FI_LAZYVERBS_LINK_VERBS;

  static constexpr size_t kMaxShort = QueuePair::kMaxInline;
  static constexpr size_t kMaxSmall = kMaxShort;
  static constexpr bool kCompletesAtOnce = false;
  static constexpr bool kNeedsRkeys = true;
  static constexpr bool kBatches = true;

  // `wake` fires for the QP's asynchronous events. `posted` is for its SendQueue.
  static Result<std::unique_ptr<Qp>> create(SharedQueues& queues, Ep& ep, Route& route, Timer& wake,
                                            QueuePair handle, uint32_t posted);
  ~Qp();

  const QueuePair& handle() const { return verbs_.handle(); }
  Ep& ep() const { return ep_; }
  Route& route() const { return route_; }
  SendQueue& sends() { return verbs_.sends(); }
  ReceiveQueue& receives() const { return *receives_; }
  const AsyncEvents& events() { return verbs_.events(); }

  // Whether an arriving packet is to be delivered.
  bool admits_packets() const { return admits_packets_; }
  void admit_packets(bool admits) {
    admits_packets_ = admits;
    flowing_ = admits && may_flow_;
  }
  // For an Ep that must see all completions itself, at least for now.
  void let_flow(bool may_flow) {
    may_flow_ = may_flow;
    admit_packets(admits_packets_);
  }
  // Whether its completions can go straight to the transport's user, without the Ep.
  bool flowing() const { return flowing_; }

  // The short path: one inline work request, built in place. The result is an errno.
  [[gnu::always_inline]] bool has_short_room(size_t /*size*/, bool tracked) {
    return sends().has_slot() && (!tracked || sends().has_spare_op());
  }
  template <class Pack>
  [[nodiscard, gnu::always_inline]] int send_short(size_t size, Completion comp, Pack pack) {
    SharedQueues::Staging& staging = staging_;
    pack(staging.packet.data());
    staging.part.length = static_cast<uint32_t>(size);
    sends().take_slot(staging.request, IBV_SEND_INLINE, comp);
    return sends().posted_as(staging.request,
                             staging.post_send(handle().get(), &staging.request, &staging.refused));
  }
  template <class Pack>
  [[gnu::always_inline]] void add_to_batch(size_t size, Completion comp, Pack pack) {
    Batch::Entry& entry = queues_.tx_resources().batch->add(handle().get());
    entry.parts[0] = {reinterpret_cast<uintptr_t>(entry.bytes.data()), static_cast<uint32_t>(size),
                      0};
    entry.request.sg_list = entry.parts.data();
    entry.request.num_sge = 1;
    entry.request.opcode = IBV_WR_SEND;
    sends().take_slot(entry.request, IBV_SEND_INLINE, comp);
    pack(entry.bytes.data());
  }
  bool has_put_room(size_t size) { return has_short_room(size, true); }
  // Straight from the caller's buffer.
  [[nodiscard, gnu::always_inline]] int put_short(Bytes from, RemoteMemory to, Completion comp) {
    SharedQueues::Staging& staging = staging_;
    staging.written_part.addr = reinterpret_cast<uintptr_t>(from.data());
    staging.written_part.length = static_cast<uint32_t>(from.size());
    staging.write.wr.rdma = {to.address, static_cast<uint32_t>(to.key)};
    sends().take_slot(staging.write, IBV_SEND_INLINE, comp);
    return sends().posted_as(staging.write,
                             staging.post_write(handle().get(), &staging.write, &staging.refused));
  }

  SharedQueues::Staging& staging() const { return staging_; }

  void note_use() { last_use_ = queues_.next_use(); }
  uint64_t last_use() const { return queues_.use_of(last_use_); }

  [[nodiscard]] int send(Bytes header, IoSlice payload, Completion comp, unsigned flags = 0);
  [[nodiscard]] int get(MutableBytes into, const MemHandle* memh, RemoteMemory from,
                        Completion comp);
  [[nodiscard]] int put(IoSlice from, const MemHandle* memh, RemoteMemory to, Completion comp,
                        unsigned flags = 0);

  // A write or a read of registered memory.
  [[nodiscard]] int transfer(bool is_write, ibv_sge local, RemoteMemory remote, Completion comp,
                             unsigned flags = 0);

  // Whether either of the next two holds, in one test.
  bool needs_attention() const { return attention_ != 0; }
  // For Ep::notify_on_progress().
  void notify_on_progress() { attention_ |= kWantsProgress; }
  void report_progress(IfaceEvents& events) {
    if ((attention_ & kWantsProgress) == 0) return;
    attention_ &= ~kWantsProgress;
    events.on_progress(route_);
  }
  // Its Ep is a ResumableEp, which counts packets and has some of its own.
  void count_packets() { attention_ |= kCountsPackets; }
  bool counts_packets() const { return (attention_ & kCountsPackets) != 0; }

  // For one that has never been connected. Only destroying this may follow.
  QueuePair abandon();

  // As VerbsQp's.
  void begin_drain();
  VerbsQp::Drain drain(IfaceEvents& events) {
    return verbs_.drain([&] { events.drain(); }, [this] { return own_receives_->all_returned(); });
  }

 private:
  static constexpr uint8_t kWantsProgress = 1;
  static constexpr uint8_t kCountsPackets = 2;

  Qp(SharedQueues& queues, Ep& ep, Route& route, Timer& wake, QueuePair handle, uint32_t posted);

  int send_large(Bytes header, IoSlice payload, Completion comp, unsigned flags);

  bool flowing_ = false;
  bool admits_packets_ = false;
  bool may_flow_ = true;
  uint8_t attention_ = 0;
  uint32_t last_use_ = 0;
  SharedQueues& queues_;
  SharedQueues::Staging& staging_;
  Ep& ep_;
  Route& route_;
  ReceiveQueue* receives_;
  // Declared before the QP, so that the buffers outlive it.
  std::unique_ptr<ReceiveQueue> own_receives_;
  VerbsQp verbs_;
};

}  // namespace lazyverbs::rc
