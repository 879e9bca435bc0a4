// The hints and the calls of the programs that move device memory.
#include <criterion/criterion.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <set>

#include "fabric/hmem/peer_memory.hpp"
#include "fabric/hmem/rig.hpp"

using namespace hmem;

namespace {

constexpr uint64_t kBothComms = FI_LOCAL_COMM | FI_REMOTE_COMM;
constexpr int kNcclMrMode = FI_MR_LOCAL | FI_MR_ENDPOINT | FI_MR_HMEM | kBasicMode;

Info consumer_hints(uint64_t caps, int mr_mode, fi_threading threading) {
  require_ib_transport();
  Info hints = make_hints();
  hints->caps = caps | FI_HMEM;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->domain_attr->mr_mode = mr_mode;
  hints->domain_attr->threading = threading;
  return hints;
}

Info nccl_hints(uint64_t caps, fi_threading threading) {
  Info hints = consumer_hints(caps | kBothComms, kNcclMrMode, threading);
  hints->domain_attr->mr_key_size = 2;
  return hints;
}

// Two ranks, opened from the first and the second entry.
struct Ranks {
  explicit Ranks(const Info& list, void (*before_enabling)(Node&) = nullptr)
      : a(kOptions, choose_entry(list, {})), b(kOptions, choose_entry(list, {.port = 1})) {
    for (Node* node : {&a, &b}) {
      if (before_enabling != nullptr) before_enabling(*node);
      CHECK_EQ(fi_enable(node->ep()), 0);
    }
    for (Node* node : {&a, &b}) CHECK(node->insert(a.name()) == kA && node->insert(b.name()) == kB);
  }

  static constexpr fi_addr_t kA = 0;
  static constexpr fi_addr_t kB = 1;
  static inline const NodeOptions kOptions{
      .caps = 0, .stage = Stage::Bound, .memory = Memory::Device, .has_overrides = false};
  Node a;
  Node b;
};

// A whole allocation, as these programs register one.
struct Allocation : Buffer {
  Allocation(Node& node, size_t size, uint64_t access, Naming naming, uint64_t key = fresh_seed())
      : Buffer(size, {}, 0), bytes(pattern(fresh_seed(), size)) {
    place(node.its_domain(), Memory::Device, {access, key, naming});
    write(bytes);
  }
  [[nodiscard]] uint64_t address() const { return reinterpret_cast<uintptr_t>(start()); }
  uint64_t key() { return fi_mr_key(handle().get()); }

  std::string bytes;
};

void configure_as_nccl(Node& node) {
  // FI_OPT_SHARED_MEMORY_PERMITTED, and FI_OPT_CUDA_API_PERMITTED.
  for (const int option : {11, 10}) {
    const bool no = false;
    CHECK_EQ(fi_setopt(node.endpoint.fid(), FI_OPT_ENDPOINT, option, &no, sizeof no), 0);
  }
}

void finish(Node& node, ssize_t status, const void* context, Where where = Where::current()) {
  const Note note(where);
  CHECK_EQ(status, 0);
  CHECK_EQ(-node.tx().take(context).error, 0);
}

// The processor would fault on those bytes, so their arrival shows that the adapter has read them.
void flush_as_nccl(Node& node, fi_addr_t itself, Allocation& written) {
  char word[4];
  finish(node,
         fi_read(node.ep(), word, sizeof word, nullptr, itself, written.address(), written.key(),
                 word),
         word);
  CHECK(std::string_view(word, sizeof word) == written.contents().substr(0, sizeof word));
}

void send_and_receive_as_nccl(Naming naming, uint32_t version) {
  const Info hints = nccl_hints(FI_TAGGED | FI_MSG | FI_RMA | FI_READ, FI_THREAD_SAFE);
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  Ranks ranks(get_info(hints, {.version = version}), configure_as_nccl);

  // It posts the whole of its buffer, whatever is going to come.
  constexpr size_t kChunk = 512 * kKiB;
  Allocation out(ranks.a, kChunk, FI_SEND | FI_RECV | FI_REMOTE_READ, naming);
  Allocation in(ranks.b, kChunk, FI_SEND | FI_RECV | FI_REMOTE_READ, naming);
  for (const size_t size : {size_t{8}, size_t{32768}, kChunk}) {
    CHECK_EQ(fi_trecv(ranks.b.ep(), in.start(), kChunk, in.descriptor(), FI_ADDR_UNSPEC, 5, 0, &in),
             0);
    finish(ranks.a, fi_tsend(ranks.a.ep(), out.start(), size, out.descriptor(), Ranks::kB, 5, &out),
           &out);
    CHECK_EQ(ranks.b.rx().take(&in).len, size);
    flush_as_nccl(ranks.b, Ranks::kB, in);
    CHECK(in.contents().starts_with(out.bytes.substr(0, size)));
  }
}

}  // namespace

Test(hmem_consumers, nccl_sends_and_receives_by_dmabuf) {
  send_and_receive_as_nccl(Naming::ByDmabuf, kApiVersion);
}

// With a libfabric before 1.18 it asks for this version.
Test(hmem_consumers, nccl_sends_and_receives_by_address) {
  load_peer_memory();
  send_and_receive_as_nccl(Naming::ByAddress, FI_VERSION(1, 6));
}

Test(hmem_consumers, nccl_writes_with_data_and_copies_by_reading_itself) {
  const Info hints = nccl_hints(FI_MSG | FI_RMA, FI_THREAD_COMPLETION);
  hints->domain_attr->cq_data_size = 4;
  Ranks ranks(get_info(hints), configure_as_nccl);
  constexpr uint64_t kAccess =
      FI_SEND | FI_RECV | FI_WRITE | FI_REMOTE_WRITE | FI_READ | FI_REMOTE_READ;
  Allocation out(ranks.a, kMiB, kAccess, Naming::ByDmabuf);
  Allocation in(ranks.b, kMiB, kAccess, Naming::ByDmabuf);

  // A small message goes to a buffer of the host's, and from there to its place.
  ranks.b.options.memory = Memory::Host;
  std::string eager(8192, '?');
  const Registration eager_region(ranks.b, eager.data(), eager.size(), kAccess);
  CHECK_EQ(fi_recv(ranks.b.ep(), eager.data(), eager.size(), fi_mr_desc(eager_region.get()),
                   FI_ADDR_UNSPEC, &eager),
           0);
  finish(ranks.a,
         fi_senddata(ranks.a.ep(), out.start(), 4000, out.descriptor(), 1, Ranks::kB, &out), &out);
  CHECK_EQ(ranks.b.rx().take(&eager).data, 1);
  const fi_rma_iov from = eager_region.remote(0, 4000);
  finish(ranks.b,
         fi_read(ranks.b.ep(), in.start(), from.len, in.descriptor(), Ranks::kB, from.addr,
                 from.key, &in),
         &in);
  CHECK(in.contents().starts_with(out.bytes.substr(0, from.len)));

  finish(ranks.a,
         fi_writedata(ranks.a.ep(), out.start(), kMiB, out.descriptor(), 2, Ranks::kB, in.address(),
                      in.key(), &out),
         &out);
  expect_remote_write(ranks.b, 2);
  flush_as_nccl(ranks.b, Ranks::kB, in);
  in.expect(out.bytes);
}

// It keeps the entries that are like the first, and takes each for an adapter.
Test(hmem_consumers, nccl_keeps_each_adapter_once) {
  const Info list = get_info(nccl_hints(FI_MSG | FI_RMA, FI_THREAD_COMPLETION));
  std::multiset<std::string> kept;
  for (const fi_info* entry : list.entries()) {
    if (entry->caps == list->caps && entry->mode == list->mode &&
        entry->addr_format == list->addr_format &&
        std::string_view(entry->fabric_attr->name) == list->fabric_attr->name)
      kept.insert(entry->domain_attr->name);
  }
  CHECK_EQ(kept.size(), active_ports().size());
  for (const Port& port : active_ports())
    CHECK(!port.is_first_of_device || kept.count(port.device) == 1);
  CHECK_EQ(list->fabric_attr->name, "Ethernet");

  // A program may ask again with what it has got.
  const Info again = get_info(Info(fi_dupinfo(list.get())));
  CHECK_EQ(again->fabric_attr->name, list->fabric_attr->name);
}

// It registers by address for each message, and closes the region at the completion.
Test(hmem_consumers, open_mpi_registers_for_each_message) {
  load_peer_memory();
  const Info hints = consumer_hints(FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | kBothComms,
                                    FI_MR_HMEM | FI_MR_ALLOCATED, FI_THREAD_DOMAIN);
  hints->domain_attr->cq_data_size = 4;
  hints->tx_attr->op_flags = hints->rx_attr->op_flags = FI_COMPLETION;
  const Info list = get_info(hints);
  CHECK((list->domain_attr->mr_mode & FI_MR_HMEM) != 0);
  Ranks ranks(list);

  for (const size_t size : {size_t{4}, size_t{30000}, 2 * kMiB}) {
    Allocation out(ranks.a, size, FI_SEND | FI_RECV, Naming::ByAddress, 0);
    Allocation in(ranks.b, size, FI_SEND | FI_RECV, Naming::ByAddress, 0);
    CHECK_EQ(fi_tsenddata(ranks.a.ep(), out.start(), size, out.descriptor(), 0, Ranks::kB, 3, &out),
             0);
    finish(ranks.b, fi_trecv(ranks.b.ep(), in.start(), size, in.descriptor(), Ranks::kA, 3, 0, &in),
           &in);
    finish(ranks.a, 0, &out);
    in.expect(out.bytes);
  }
}

// Its regions have only remote access, and one of its calls has a descriptor in place of an array.
Test(hmem_consumers, mpich_sends_and_writes_from_its_regions) {
  load_peer_memory();
  const Info hints =
      consumer_hints(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | FI_MULTI_RECV,
                     FI_MR_HMEM | kBasicMode, FI_THREAD_DOMAIN);
  hints->tx_attr->op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
  Ranks ranks(get_info(hints));
  Allocation out(ranks.a, 100, kRemoteAccess, Naming::ByAddress);
  Allocation in(ranks.b, 100, kRemoteAccess, Naming::ByAddress);

  const auto in_place_of_array = [](const Allocation& buffer) {
    return static_cast<void**>(buffer.descriptor());
  };
  const fi_msg_tagged receive{
      in.segments().data(), in_place_of_array(in), 1, Ranks::kA, 1, 0, &in, 0};
  CHECK_EQ(fi_trecvmsg(ranks.b.ep(), &receive, FI_COMPLETION), 0);
  finish(ranks.a,
         fi_tsenddata(ranks.a.ep(), out.start(), 100, out.descriptor(), 0, Ranks::kB, 1, &out),
         &out);
  in.expect(out.bytes);
  finish(ranks.b, 0, &in);

  in.write(in.bytes);
  const fi_rma_iov target{in.address(), 100, in.key()};
  const fi_msg_rma write{
      out.segments().data(), in_place_of_array(out), 1, Ranks::kB, &target, 1, &out, 0};
  finish(ranks.a, fi_writemsg(ranks.a.ep(), &write, FI_COMPLETION | FI_DELIVERY_COMPLETE), &out);
  in.expect(out.bytes);
}

// Its heap is one region, in which it writes, reads, and injects small values from the host.
Test(hmem_consumers, nvshmem_accesses_its_heap) {
  const Info hints =
      consumer_hints(FI_RMA | FI_ATOMIC, FI_MR_HMEM | FI_MR_LOCAL | kBasicMode, FI_THREAD_SAFE);
  hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
  Ranks ranks(get_info(hints));
  constexpr uint64_t kAccess = FI_READ | FI_WRITE | kRemoteAccess;
  Allocation near(ranks.a, kMiB, kAccess, Naming::ByDmabuf);
  Allocation far(ranks.b, kMiB, kAccess, Naming::ByDmabuf);

  finish(ranks.a,
         fi_write(ranks.a.ep(), near.start(), kMiB, near.descriptor(), Ranks::kB, far.address(),
                  far.key(), &near),
         &near);
  far.expect(near.bytes);
  CHECK_EQ(fi_inject_write(ranks.a.ep(), "flag", 4, Ranks::kB, far.address(), far.key()), 0);
  finish(ranks.a,
         fi_read(ranks.a.ep(), near.start(), 4, near.descriptor(), Ranks::kB, far.address(),
                 far.key(), &near),
         &near);
  CHECK(near.contents().starts_with("flag"));

  // For most providers it does not offer this, and nothing would then say what a buffer is.
  hints->domain_attr->mr_mode &= ~FI_MR_HMEM;
  CHECK_EQ(get_info_status(hints), -FI_ENODATA);
}

// As fabtests and oneCCL may, it names a dma-buf's bytes by their offsets.
Test(hmem_consumers, a_dmabuf_may_have_no_base_address) {
  Ranks ranks(
      get_info(consumer_hints(FI_TAGGED, FI_MR_HMEM | FI_MR_LOCAL | kBasicMode, FI_THREAD_SAFE)));
  Allocation out(ranks.a, 5000, FI_SEND, Naming::ByDmabufWithoutBase);
  const Receive receive(ranks.b, {.size = 5000, .tag = 1});
  const auto* offset =
      reinterpret_cast<const void*>(out.address() % static_cast<uint64_t>(sysconf(_SC_PAGESIZE)));
  finish(ranks.a, fi_tsend(ranks.a.ep(), offset, 5000, out.descriptor(), Ranks::kB, 1, &out), &out);
  CHECK_EQ(-receive.await().error, 0);
  receive.buffer().expect(out.bytes);
}
