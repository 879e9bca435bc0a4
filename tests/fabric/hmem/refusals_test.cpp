// What needs the processor, and regions that cannot be made.
#include <criterion/criterion.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "fabric/hmem/peer_memory.hpp"
#include "fabric/hmem/rig.hpp"
#include "support/kernel_counts.hpp"

using namespace hmem;

namespace {

constexpr int kCudaApiOption = 10;

// Device memory of one page, which is not yet registered.
struct Unregistered {
  int register_in(Node& node, Naming naming = Naming::ByDmabuf) {
    return range.register_part(node.its_domain(), bytes.data(), bytes.size(), {.naming = naming},
                               region);
  }

  std::string bytes = std::string(4096, 'x');
  DeviceRange range{bytes.data(), bytes.size()};
  Owned<fid_mr> region;
};

ssize_t send_as_inject(Node& node, fi_addr_t peer, Buffer& buffer) {
  const fi_msg message{buffer.segments().data(), buffer.descriptors(), 1, peer, nullptr, 0};
  return fi_sendmsg(node.ep(), &message, FI_INJECT);
}

template <class Value>
int set_endpoint_option(const Node& node, int name, Value value) {
  return fi_setopt(node.endpoint.fid(), FI_OPT_ENDPOINT, name, &value, sizeof value);
}

template <class Value>
Value endpoint_option(const Node& node, int name) {
  Value value{};
  size_t size = sizeof value;
  CHECK_EQ(fi_getopt(node.endpoint.fid(), FI_OPT_ENDPOINT, name, &value, &size), 0);
  return value;
}

}  // namespace

Test(hmem, an_adapter_without_dmabufs_or_a_peer_memory_module_is_refused_with_the_remedy) {
  require_ib_transport();
  capture_log(FI_LOG_WARN);
  Node rdm(with_device_memory());
  Node connected(for_verbs(FI_EP_MSG, with_device_memory()));
  for (Node* node : {&rdm, &connected}) {
    Unregistered memory;
    let_adapter_take_dmabufs(false);
    CHECK_EQ(memory.register_in(*node), -FI_EOPNOTSUPP);
    expect_logged("use an adapter that takes dma-bufs");
    CHECK_EQ(memory.register_in(*node, Naming::ByAddress), -FI_EFAULT);
    expect_logged("load a peer-memory module");
  }
  load_peer_memory();
  for (Node* node : {&rdm, &connected})
    CHECK_EQ(Unregistered().register_in(*node, Naming::ByAddress), 0);
}

Test(hmem, a_bad_region_is_refused) {
  require_link();
  capture_log(FI_LOG_WARN);
  Node plain({.memory = Memory::Host});
  CHECK_EQ(Unregistered().register_in(plain), -FI_ENOSYS);
  expect_logged("ask fi_getinfo for FI_HMEM");

  Node node(with_device_memory());
  const auto refusal_of = [&](const void* parts, size_t count, uint64_t flags) {
    fi_mr_attr attributes{};
    attributes.mr_iov = static_cast<const iovec*>(parts);
    attributes.iov_count = count;
    attributes.iface = FI_HMEM_ROCR;
    Owned<fid_mr> region;
    return fi_mr_regattr(node.its_domain(), &attributes, flags, region.out());
  };
  char bytes[8];
  const iovec two[] = {{bytes, 4}, {&bytes[4], 4}};
  CHECK_EQ(refusal_of(two, 2, 0), -FI_EINVAL);
  expect_logged("has one part");
  const iovec everything{nullptr, SIZE_MAX};
  CHECK_EQ(refusal_of(&everything, 1, 0), -FI_EINVAL);
  expect_logged("true length");
  const Dmabuf closed{-1, 0, 8, nullptr};
  CHECK_EQ(refusal_of(&closed, 1, kDmabufFlag), -FI_EINVAL);
  expect_logged("give one that is open");
  // The processor can reach that.
  CHECK_EQ(refusal_of(two, 2, FI_HMEM_HOST_ALLOC), 0);
}

Test(hmem, a_buffer_outside_its_descriptors_region_is_refused) {
  require_link();
  capture_log(FI_LOG_WARN);
  Pair pair(with_device_memory());
  Buffer buffer(100, {}, 0);
  buffer.place(pair.a.its_domain(), Memory::Device);
  void* const desc = buffer.descriptor();
  const auto expect_refusals = [&](const Node& node, size_t size) {
    CHECK_EQ(fi_send(node.ep(), buffer.start(), size, desc, 0, nullptr), -FI_EINVAL);
    expect_logged("not within");
    CHECK_EQ(fi_recv(node.ep(), buffer.start(), size, desc, FI_ADDR_UNSPEC, nullptr), -FI_EINVAL);
    expect_logged("not within");
    CHECK_EQ(fi_write(node.ep(), buffer.start(), size, desc, 0, 0, 0, nullptr), -FI_EINVAL);
    expect_logged("not within");
  };
  expect_refusals(pair.a, 101);
  expect_refusals(pair.b, 100);
  buffer.handle().close();
  expect_refusals(pair.a, 100);
}

Test(hmem, a_receive_whose_region_has_been_closed_fails) {
  require_link();
  Pair pair(with_device_memory());
  for (const size_t size : kSizeOfEachProtocol) {
    Buffer buffer(size, {}, 0);
    buffer.place(pair.b.its_domain(), Memory::Device);
    fi_context2 context{};
    CHECK_EQ(
        fi_recv(pair.b.ep(), buffer.start(), size, buffer.descriptor(), FI_ADDR_UNSPEC, &context),
        0);
    buffer.handle().close();
    Send(pair.a, pair.to_b, {.size = size}).expect_done();
    CHECK_EQ(pair.b.rx().take(&context).error, FI_EINVAL);
    buffer.expect("");
  }
}

Test(hmem, injects_and_atomics_need_the_applications_functions) {
  capture_log(FI_LOG_WARN);
  Rig rig(Reach::OverVerbs);
  Region region(rig.b, 64);
  const fi_rma_iov word = region.piece(8, 8).remote;
  Buffer buffer(8, {}, 0);
  buffer.place(rig.a.its_domain(), Memory::Device);

  CHECK_EQ(send_as_inject(rig.a, rig.to_b, buffer), -FI_EOPNOTSUPP);
  expect_logged("FI_INJECT needs the processor");
  CHECK_EQ(fi_atomic(rig.a.ep(), buffer.start(), 1, buffer.descriptor(), rig.to_b, word.addr,
                     word.key, FI_UINT64, FI_SUM, nullptr),
           -FI_EOPNOTSUPP);
  expect_logged("fi_hmem_override_ops");

  set_overrides(rig.a.its_domain());
  CHECK_EQ(Atomic(rig.a, rig.to_b, Piece{word}, fetch_add(1)).await(), FI_EACCES);
  CHECK(take_log().find("a peer's atomic needs the processor") != std::string::npos);
  region.expect();

  set_overrides(rig.b.its_domain());
  Atomic(rig.a, rig.to_b, region.piece(8, 8), fetch_add(1)).expect_done();
  Write(rig.a, rig.to_b, flagged(region.piece(16, 40), FI_INJECT)).expect_done();
  region.await();
  const Receive receive(rig.b, {.size = 500});
  receive.expect(Send(rig.a, rig.to_b, {.size = 500, .call = Call::Msg, .flags = FI_INJECT}));

  fail_overrides_with(-FI_EIO);
  CHECK_EQ(send_as_inject(rig.a, rig.to_b, buffer), -FI_EIO);
}

Test(hmem, incomplete_functions_are_refused) {
  require_link();
  const Node node(with_device_memory());
  fi_hmem_override_ops overrides{sizeof overrides, nullptr, nullptr};
  CHECK_EQ(fi_set_ops(node.domain.fid(), FI_SET_OPS_HMEM_OVERRIDE, 0, &overrides, nullptr),
           -FI_EINVAL);
  CHECK_EQ(fi_set_ops(node.domain.fid(), "no_such_ops", 0, &overrides, nullptr), -FI_ENOSYS);
}

Test(shm_hmem, the_node_local_domain_needs_those_functions_and_no_adapter) {
  require_shared_memory();
  capture_log(FI_LOG_WARN);
  NodeOptions options = with_device_memory({.stage = Stage::Fabric});
  Node node(options);
  CHECK_EQ(fi_domain(node.fabric.get(), node.info.get(), node.domain.out(), nullptr), 0);
  CHECK_EQ(Unregistered().register_in(node), -FI_EOPNOTSUPP);
  expect_logged("a domain without an adapter");

  Pair pair(with_device_memory());
  for (const size_t size : kSizeOfEachProtocol) transfer(pair, {.size = size});
  CHECK(override_calls() != 0);
  CHECK_EQ(open_contexts(), 0);
}

Test(shm_hmem, a_copy_that_fails_ends_its_operation_in_error) {
  require_shared_memory();
  Pair pair(with_device_memory());
  Region region(pair.b, kRendezvousSize);
  fail_overrides_with(1);
  for (const size_t size : kSizeOfEachProtocol) {
    const Note note("size", size);
    pair.a.options.memory = Memory::Host;
    const Receive receive(pair.b, {.size = size});
    Send(pair.a, pair.to_b, {.size = size}).expect_done();
    CHECK_EQ(receive.await().error, FI_EIO);
    CHECK(Write(pair.a, pair.to_b, Piece{region.piece(0, size).remote}).await() != 0);

    pair.a.options.memory = Memory::Device;
    CHECK(Write(pair.a, pair.to_b, Piece{region.piece(0, size).remote}).await() != 0);
    if (size != kRendezvousSize) Send(pair.a, pair.to_b, {.size = size}).expect_error();
  }
  fail_overrides_with(0);
  transfer(pair, {.size = kRendezvousSize});
  region.expect();
}

Test(hmem, the_options_say_who_reaches_the_device) {
  require_link();
  const Node node(with_device_memory({.stage = Stage::Bound}));
  CHECK_EQ(set_endpoint_option(node, kCudaApiOption, false), 0);
  CHECK(!endpoint_option<bool>(node, kCudaApiOption));
  CHECK_EQ(set_endpoint_option(node, kCudaApiOption, 0), -FI_EINVAL);

  const int impossible = is_testing_shared_memory() ? FI_HMEM_P2P_REQUIRED : FI_HMEM_P2P_DISABLED;
  for (const int mode :
       {FI_HMEM_P2P_ENABLED, FI_HMEM_P2P_REQUIRED, FI_HMEM_P2P_DISABLED, FI_HMEM_P2P_PREFERRED}) {
    CHECK_EQ(set_endpoint_option(node, FI_OPT_FI_HMEM_P2P, mode),
             mode == impossible ? -FI_EOPNOTSUPP : 0);
    CHECK_EQ(endpoint_option<int>(node, FI_OPT_FI_HMEM_P2P) == mode, mode != impossible);
  }
  CHECK_EQ(set_endpoint_option(node, FI_OPT_FI_HMEM_P2P, 4), -FI_EINVAL);
}

Test(hmem, a_setting_withholds_it) {
  require_link();
  set_setting("FI_LAZYVERBS_HMEM", "off");
  CHECK_EQ(get_info_status(hints_for(with_device_memory())), -FI_ENODATA);
  CHECK_EQ(get_info_status(hints_for({.memory = Memory::Host})), 0);
}

Test(hmem, host_memory_opens_no_adapter_within_a_node) {
  Rig rig(Reach::OnTheNode);
  rig.a.options.memory = rig.b.options.memory = Memory::Host;
  Region region(rig.b, kRendezvousSize);
  for (const size_t size : kSizeOfEachProtocol) {
    const Receive receive(rig.b, {.size = size});
    receive.expect(Send(rig.a, rig.to_b, {.size = size}));
    Write(rig.a, rig.to_b, region.piece(0, size)).expect_done();
  }
  region.await();
  CHECK_EQ(open_contexts(), 0);
}
