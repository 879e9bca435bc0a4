#include "support/node.hpp"

#include "support/ports.hpp"
#include "support/transfer.hpp"
#include "support/user.hpp"

#include <algorithm>
#include <cctype>

namespace support {
namespace {

constexpr uint64_t kMarkerTag = 0x4d41524b45520000;

Info find_info(const NodeOptions& options) {
  if (options.type != FI_EP_RDM) require_device();
  if (options.memory != Memory::Host && is_testing_iwarp()) skip("iWARP has no FI_HMEM");
  if (options.type == FI_EP_DGRAM) return choose_entry(get_info(hints_for(options)), options);
  const std::string host = test_host(options.port, options.is_ipv6());
  return get_info(hints_for(options),
                  {.node = host.c_str(), .service = options.service, .flags = FI_SOURCE});
}

}  // namespace

NodeOptions for_verbs(fi_ep_type type, NodeOptions options) {
  options.type = type;
  options.caps = FI_MSG | (type == FI_EP_MSG ? FI_RMA | FI_ATOMIC : 0);

  options.mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  options.order = 0;
  options.cq_format = FI_CQ_FORMAT_DATA;
  options.stage = std::min(options.stage, Stage::Queues);
  options.has_eq = true;
  return options;
}

NodeOptions on_port(size_t port, NodeOptions options) {
  options.port = port;
  return options;
}

Info hints_for(const NodeOptions& options) {
  Info hints = make_hints(options.type);
  hints->caps = options.caps;
  if (options.type != FI_EP_DGRAM) hints->addr_format = options.address_format;
  hints->domain_attr->threading = options.threading;
  hints->domain_attr->data_progress = options.data_progress;
  hints->domain_attr->mr_mode = options.mr_mode;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = options.order;
  hints->tx_attr->op_flags = hints->rx_attr->op_flags = options.op_flags;
  hints->tx_attr->op_flags |= options.transmit_flags;
  if (options.type == FI_EP_RDM) {
    hints->domain_attr->av_type = options.av_type;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
  } else if (options.type == FI_EP_MSG) {
    hints->mode = FI_RX_CQ_DATA;
    hints->domain_attr->cq_data_size = is_testing_iwarp() ? 0 : sizeof(uint32_t);
  }
  if (options.memory != Memory::Host && options.type != FI_EP_DGRAM) {
    hints->caps |= FI_HMEM;
    hints->domain_attr->mr_mode |= FI_MR_HMEM;
  }
  if (options.shares_receives) hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
  return hints;
}

// A provider may add to the device's name, as verbs does in "rxe0-dgram".
bool is_on_port(const fi_info& entry, size_t port) {
  const std::string& device = test_port(port).device;
  const std::string name = entry.domain_attr->name;
  return name.starts_with(device) && std::isalnum(name[device.size()]) == 0;
}

Info choose_entry(const Info& list, const NodeOptions& options) {
  for (const fi_info* entry : list.entries()) {
    if (is_on_port(*entry, options.port)) return Info(fi_dupinfo(entry));
  }
  fail("no entry is on " + test_port(options.port).device);
}

Node::Node(const NodeOptions& wanted) : Node(wanted, find_info(wanted)) {}

Node::Node(const NodeOptions& wanted, Info chosen) : options(wanted), info(std::move(chosen)) {
  if (options.sharing < Sharing::Fabric) {
    insist("fi_fabric", [&] { return fi_fabric(info->fabric_attr, fabric.out(), nullptr); });
  }
  if (options.has_eq) events.open(owner_of(Sharing::Fabric).fabric.get(), options.wait);
  if (options.stage == Stage::Fabric) return;
  if (options.sharing < Sharing::Domain) open_domain(info.get());
  if (options.sharing < Sharing::Queues) open_cqs();
  if (options.stage == Stage::Queues) return;
  open_endpoint();
  if (options.stage == Stage::Opened) return;
  bind_av();
  bind_cqs();
  if (options.stage == Stage::Enabled) insist("fi_enable", [&] { return fi_enable(ep()); });
}

void Node::open_domain(fi_info* entry) {
  fid_fabric* parent = owner_of(Sharing::Fabric).fabric.get();
  insist("fi_domain", [&] { return fi_domain(parent, entry, domain.out(), nullptr); });
  if ((entry->caps & FI_HMEM) == 0) return;
  // The stand-in's pages count against that limit, and a real device's do not.
  require_unlimited_locked_memory();
  // Each region keeps its dma-buf's, and some tests have thousands of buffers.
  if (default_memory() != Memory::Host) set_soft_limit(RLIMIT_NOFILE, 4096);
  if (options.has_overrides || entry->domain_attr->name == std::string_view("local"))
    set_overrides(domain.get());
}

void Node::open_cqs() {
  const auto open = [&](CompletionQueue& queue) {
    queue.open(owner_of(Sharing::Domain).domain.get(), options.cq_format, options.cq_size,
               (options.caps & FI_SOURCE) != 0, options.wait);
  };
  open(tx());
  if (options.separate_cqs) open(rx());
}

void Node::open_av() {
  if (options.sharing >= Sharing::Av) return;
  fi_av_attr attributes{};
  attributes.type = options.av_type;
  attributes.rx_ctx_bits = options.context_bits;
  fid_domain* parent = owner_of(Sharing::Domain).domain.get();
  insist("fi_av_open", [&] { return fi_av_open(parent, &attributes, av.out(), nullptr); });
}

void Node::open_endpoint() {
  fid_domain* parent = owner_of(Sharing::Domain).domain.get();
  open_av();
  info->tx_attr->msg_order &= ~options.waived_order;
  add_locked_memory_for_endpoint();
  insist("fi_endpoint", [&] { return fi_endpoint(parent, info.get(), endpoint.out(), nullptr); });
}

void Node::bind_av() {
  insist("binding the AV", [&] { return fi_ep_bind(ep(), owner_of(Sharing::Av).av.fid(), 0); });
}

void Node::bind_cqs() {
  const auto bind = [&](CompletionQueue& queue, uint64_t directions) {
    insist("binding a CQ",
           [&] { return fi_ep_bind(ep(), queue.handle().fid(), directions | options.bind_flags); });
  };
  bind(tx(), options.separate_cqs ? FI_TRANSMIT : FI_TRANSMIT | FI_RECV);
  if (options.separate_cqs) bind(rx(), FI_RECV);
}

void Node::set_polling(Polling polling) {
  tx().set_polling(polling);
  rx().set_polling(polling);
}

Address Node::name() const { return name_of(endpoint.fid()); }

fi_addr_t Node::insert(const void* peer) {
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  fid_av* table = owner_of(Sharing::Av).av.get();
  insist("fi_av_insert", [&] { return fi_av_insert(table, peer, 1, &address, 0, nullptr) - 1; });
  CHECK(address != FI_ADDR_NOTAVAIL);
  return address;
}

Pair::Pair(const NodeOptions& options)
    : a(options),
      b(on_port(options.port + 1, options)),
      to_b(a.insert(b.name())),
      to_a(b.insert(a.name())) {}

void Pair::flush(Where where) { support::flush(a, to_b, b, where); }

void flush(Node& sender, fi_addr_t destination, Node& receiver, Where where) {
  const Note note(where);
  const Receive marker(receiver, {.tag = kMarkerTag, .call = Call::Msg, .flags = FI_COMPLETION});
  const Send send(sender, destination, {.tag = kMarkerTag, .call = Call::Inject});
  CHECK_EQ(-marker.await().error, 0);
}

}  // namespace support
