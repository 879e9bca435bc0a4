// An RDM worker whose peers are played by the caller. It needs no device and no thread.
#pragma once

#include <deque>
#include <map>

#include "cm/rdmacm_connector.hpp"
#include "rdm/worker.hpp"

namespace fuzz {

using namespace lazyverbs;

class Rig;

// Lowers the limit on unexpected messages so far that a few reach it. Call it before any Rig.
constexpr size_t kUnexpectedLimit = 65536;
void lower_unexpected_limit();

// Holds on to what is posted as a device would, and touches its memory only at the end.
class FakeEp final : public Ep {
 public:
  struct Posted {
    Completion completion;
    MutableBytes into{};
    Bytes from{};
  };

  explicit FakeEp(Rig& rig) : Ep(FI_LAZYVERBS_LINK_SELF, Status::Ready), rig_(rig) {}

  bool send(Bytes header, IoSlice payload, Completion completion) override;
  Result<MemHandle> reg(Bytes range, RegFor purpose, MrDesc desc) override;
  size_t max_transfer() const override { return 2 * kMaxPacketPayload; }
  bool get(MutableBytes into, const MemHandle* memh, RemoteMemory from,
           Completion completion) override;
  bool put(IoSlice from, const MemHandle* memh, RemoteMemory to, Completion completion) override;
  bool needs_rkeys() const override;
  bool flush(FlushMark& /*mark*/) override { return posted.empty(); }
  void abort(int /*error*/) override { set_status(Status::Failing); }

  std::deque<Posted> posted;
  bool has_room = true;
  bool can_reg = true;
  // What a peer would remember: the latest operations of the worker's that it was told of.
  uint32_t sender_id = 0;
  uint32_t receiver_id = 0;
  uint32_t listing = 0;
  uint32_t lookup_id = 0;

 private:
  Rig& rig_;
};

// Each operation's buffer is freed at its completion, so that a sanitizer sees any later use.
class Rig {
 public:
  static constexpr size_t kPeers = 2;
  static constexpr size_t kRegionSize = 256;
  static constexpr uint64_t kOpenKey =
      region_key::make(1, region_key::kReadable | region_key::kWritable | region_key::kPlain);
  static constexpr uint64_t kReadOnlyKey = region_key::make(2, region_key::kReadable);

  enum class Kind : uint8_t { Plain, Send, MultiReceive, Claim };
  struct Work {
    void* context;
    Kind kind;
    std::vector<std::byte> buffer;
  };

  Rig();
  // Loses the peers and cancels the receives. Every operation must then have ended, once.
  ~Rig();

  Worker& worker() { return worker_; }
  // The last peer stands for one behind an adapter.
  [[nodiscard]] bool is_remote(const Ep& ep) { return &ep == peer(kPeers - 1).ep.get(); }
  Peer& peer(size_t index) { return *worker_.peers().at(index); }
  FakeEp& ep(size_t index) { return static_cast<FakeEp&>(*peer(index).ep); }
  [[nodiscard]] uint64_t region_address(uint64_t key) const;

  // Calls `post`, which gives a libfabric result, for a new operation.
  template <class Post>
  void start(Kind kind, size_t size, Post post, void* context = nullptr) {
    if (context == nullptr) context = reinterpret_cast<void*>(++last_context_);
    Work& work = pending_[context] = {context, kind, std::vector<std::byte>(size)};
    if (post(work) != 0) pending_.erase(context);
    settle();
  }

  // Returns false if the packet cost the connection. The peer then has a new one.
  bool feed(size_t index, Bytes packet);
  void complete_oldest(size_t index, int error);
  void lose(size_t index);
  void cancel(size_t nth);
  // The context of a message that was claimed and not yet received, or null.
  void* take_claim();

  [[nodiscard]] bool is_being_sent(const RndvFrag& frag) const;
  [[nodiscard]] size_t successes() const { return successes_; }

 private:
  void settle();
  void note_completion(const CqEntry& entry, int error);

  std::map<void*, Work> pending_;
  std::vector<void*> claims_;
  uintptr_t last_context_ = 0;
  size_t successes_ = 0;
  std::vector<std::byte> open_region_;
  std::vector<std::byte> read_only_region_;

  LivenessWord liveness_;
  AsyncThread async_thread_;

  Device device_{async_thread_};
  ProtectionDomain::Owner nobody_;
  ProtectionDomain protection_{device_, Port(), async_thread_, nobody_};
  MemMonitor mem_monitor_;
  BufferBudget budget_;
  BufferPool buffers_{budget_};
  MrCache mr_cache_{async_thread_, mem_monitor_};
  ConnectionList connections_;
  RdmacmConnector connector_{async_thread_, connections_};
  AddressTable addresses_;
  Listeners listeners_{{{async_thread_}, connector_}};
  TrafficLedger traffic_;
  MrMap mr_map_{{}};
  Revocations revocations_;
  RegionPins pins_{{}, async_thread_, protection_, mem_monitor_, revocations_};
  CompletionQueue queue_{sizeof(CqEntry)};
  Reporter reporter_;
  Worker worker_;
};

// Runs the program that the bytes spell. Returns how many operations succeeded.
size_t run_program(const uint8_t* bytes, size_t size);

}  // namespace fuzz
