#include "support/node.hpp"

#include "support/ports.hpp"
#include "support/transfer.hpp"
#include "support/user.hpp"

namespace support {
namespace {

constexpr uint64_t kMarkerTag = 0x4d41524b45520000;

Info find_info(const NodeOptions& options) {
  if (options.type != FI_EP_RDM && !is_testing_other_provider()) require_device();
  const std::string host = test_host(options.port, options.address_format == FI_SOCKADDR_IN6);
  const Info hints = make_hints(options.type);
  hints->caps = options.caps;
  hints->addr_format = options.address_format;
  hints->domain_attr->threading = options.threading;
  hints->domain_attr->data_progress = options.data_progress;
  hints->domain_attr->mr_mode = options.mr_mode;
  hints->domain_attr->av_type = options.av_type;
  hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = options.order;
  hints->tx_attr->op_flags = hints->rx_attr->op_flags = options.op_flags;
  hints->tx_attr->op_flags |= options.transmit_flags;
  return get_info(hints, {.node = host.c_str(), .service = options.service, .flags = FI_SOURCE});
}

NodeOptions on_next_port(NodeOptions options) {
  ++options.port;
  return options;
}

}  // namespace

Node::Node(const NodeOptions& wanted) : options(wanted), info(find_info(wanted)) {
  if (options.sharing < Sharing::Fabric) {
    CHECK_EQ(fi_fabric(info->fabric_attr, fabric.out(), nullptr), 0);
  }
  if (options.sharing < Sharing::Domain) {
    fid_fabric* parent = owner_of(Sharing::Fabric).fabric.get();
    CHECK_EQ(fi_domain(parent, info.get(), domain.out(), nullptr), 0);
  }
  fid_domain* parent = owner_of(Sharing::Domain).domain.get();
  if (options.sharing < Sharing::Av) {
    fi_av_attr av_attributes{};
    av_attributes.type = options.av_type;
    CHECK_EQ(fi_av_open(parent, &av_attributes, av.out(), nullptr), 0);
  }
  if (options.sharing < Sharing::Queues) {
    const bool reads_sources = (options.caps & FI_SOURCE) != 0;
    const auto open = [&](CompletionQueue& queue) {
      queue.open(parent, options.cq_format, options.cq_size, reads_sources, options.cq_wait);
    };
    open(tx());
    if (options.separate_cqs) open(rx());
  }
  info->tx_attr->msg_order &= ~options.waived_order;
  add_locked_memory_for_endpoint();
  CHECK_EQ(fi_endpoint(parent, info.get(), endpoint.out(), nullptr), 0);
  if (options.stage == Stage::Opened) return;
  bind_av();
  bind_cqs();
  if (options.stage == Stage::Enabled) CHECK_EQ(fi_enable(ep()), 0);
}

void Node::bind_av() { CHECK_EQ(fi_ep_bind(ep(), owner_of(Sharing::Av).av.fid(), 0), 0); }

void Node::bind_cqs() {
  const uint64_t flags = options.bind_flags;
  if (options.separate_cqs) {
    CHECK_EQ(fi_ep_bind(ep(), tx().handle().fid(), FI_TRANSMIT | flags), 0);
    CHECK_EQ(fi_ep_bind(ep(), rx().handle().fid(), FI_RECV | flags), 0);
  } else {
    CHECK_EQ(fi_ep_bind(ep(), tx().handle().fid(), FI_TRANSMIT | FI_RECV | flags), 0);
  }
}

void Node::set_polling(Polling polling) {
  tx().set_polling(polling);
  rx().set_polling(polling);
}

Address Node::name() const { return name_of(endpoint.fid()); }

fi_addr_t Node::insert(const Address& peer) {
  fi_addr_t address = FI_ADDR_NOTAVAIL;
  CHECK_EQ(fi_av_insert(owner_of(Sharing::Av).av.get(), &peer.any, 1, &address, 0, nullptr), 1);
  CHECK(address != FI_ADDR_NOTAVAIL);
  return address;
}

Pair::Pair(const NodeOptions& options)
    : a(options), b(on_next_port(options)), to_b(a.insert(b.name())), to_a(b.insert(a.name())) {}

void Pair::flush(Where where) { support::flush(a, to_b, b, where); }

void flush(Node& sender, fi_addr_t destination, Node& receiver, Where where) {
  const Note note(where);
  const Receive marker(receiver, {.tag = kMarkerTag, .call = Call::Msg, .flags = FI_COMPLETION});
  const Send send(sender, destination, {.tag = kMarkerTag, .call = Call::Inject});
  CHECK_EQ(-marker.await().error, 0);
}

}  // namespace support
