#include "faults/support/fault_node.hpp"

#include <rdma/fi_errno.h>

#include <cstdlib>
#include <utility>

#include "faults/wrapper/control.hpp"
#include "support/ports.hpp"
#include "support/user.hpp"

namespace faults {
namespace {

constexpr uint64_t kEveryAccess =
    FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;

// No fault strikes while it lives.
class NoFaults {
 public:
  NoFaults() = default;
  NoFaults(const NoFaults&) = delete;
  NoFaults& operator=(const NoFaults&) = delete;
  ~NoFaults() { wrapper::arm(fault_); }

 private:
  wrapper::Fault* fault_ = wrapper::arm(nullptr);
};

NodeOptions node_options(const FaultNodeOptions& wanted) {
  NodeOptions options = for_verbs(wanted.type, {.wait = FI_WAIT_FD, .stage = Stage::Fabric});
  options.cq_format = FI_CQ_FORMAT_TAGGED;
  options.memory = wanted.memory;
  options.has_overrides = true;
  if (wanted.type == FI_EP_RDM) {
    options.caps |= FI_TAGGED | FI_RMA | FI_ATOMIC;
    options.mr_mode &= wanted.has_own_keys ? 0 : ~FI_MR_LOCAL;
    options.data_progress = wanted.progress;
  }
  return options;
}

Info discover(const FaultNodeOptions& options) {
  const Info hints = hints_for(node_options(options));
  // The host may be of either family.
  hints->addr_format = FI_FORMAT_UNSPEC;
  // iWARP has none.
  hints->domain_attr->cq_data_size = 0;
  const std::string port = std::to_string(options.port);
  fi_info* list = nullptr;
  insist("fi_getinfo", [&] {
    return fi_getinfo(kApiVersion, options.host.c_str(), options.port != 0 ? port.c_str() : nullptr,
                      FI_SOURCE, hints.get(), &list);
  });
  return Info(list);
}

}  // namespace

void load_provider() {
  static bool is_loaded = false;
  require_link();
  if (std::exchange(is_loaded, true)) return;
  setenv("FI_LAZYVERBS_CONNECT_TIMEOUT", "6", 0);
  setenv("FI_LAZYVERBS_RNDV_CHUNK", "128k", 0);
  has_injected_failure = wrapper::has_failed_a_call;
  get_info(make_hints());
}

std::string host_of(size_t index) { return test_host(index); }

Info find_entry(const FaultNodeOptions& options) {
  load_provider();
  if (options.exposes_discovery) return discover(options);
  // Never destroyed: the entries' destructors are in the plugin.
  static auto* known = new std::map<std::string, Info>;
  const NoFaults no_faults;
  Info& entry = (*known)[options.host + " " + std::to_string(options.port) + " " +
                         std::to_string(options.type) + " " + std::to_string(options.progress) +
                         (options.has_own_keys ? " own keys" : "") +
                         (options.memory != Memory::Host ? " HMEM" : "")];
  if (entry.get() == nullptr) entry = discover(options);
  return Info(fi_dupinfo(entry.get()));
}

FaultNode::FaultNode(const FaultNodeOptions& wanted)
    : Node(node_options(wanted), find_entry(wanted)) {
  std::optional<NoFaults> no_faults;
  if (!wanted.exposes_discovery) no_faults.emplace();
  open_domain(info.get());
  no_faults.reset();
  open_cqs();
  if (wanted.type == FI_EP_MSG) return;
  insist("fi_domain_bind", [&] { return fi_domain_bind(domain.get(), events.handle().fid(), 0); });
  open_endpoint();
  bind_av();
  bind_cqs();
  if (wanted.type == FI_EP_RDM) {
    fi_cntr_attr counting{};
    insist("fi_cntr_open",
           [&] { return fi_cntr_open(domain.get(), &counting, counter.out(), nullptr); });
    insist("binding the counter", [&] { return fi_ep_bind(ep(), counter.fid(), FI_READ); });
  }
  insist("fi_enable", [&] { return fi_enable(ep()); });
}

// A fault may end a test with events unread.
FaultNode::~FaultNode() {
  endpoint.close();
  events.forget_untaken();
}

void FaultNode::register_memory(Owned<fid_mr>& region, void* start, size_t size) const {
  insist("fi_mr_reg", [&] {
    return fi_mr_reg(domain.get(), start, size, kEveryAccess, 0, 0, 0, region.out(), nullptr);
  });
}

char* FaultNode::register_memory(Owned<fid_mr>& region, const DeviceRange& range, void* start,
                                 size_t size) const {
  insist("fi_mr_regattr",
         [&] { return range.register_part(domain.get(), start, size, {kEveryAccess}, region); });
  return static_cast<char*>(range.address_of(start));
}

void FaultNode::listen(Owned<fid_pep>& listener, fi_info* entry) {
  insist("fi_passive_ep",
         [&] { return fi_passive_ep(fabric.get(), entry, listener.out(), nullptr); });
  insist("fi_pep_bind", [&] { return fi_pep_bind(listener.get(), events.handle().fid(), 0); });
  insist("fi_listen", [&] { return fi_listen(listener.get()); });
}

ssize_t FaultNode::post(Ticket& ticket, Callback<ssize_t(void*)> call) {
  auto* fresh = reinterpret_cast<Ticket>(posted + 1);
  const ssize_t status = call(fresh);
  if (status != 0) return status;
  ++posted;
  operations_[ticket = fresh];
  return 0;
}

std::optional<Outcome> FaultNode::take(Ticket& ticket) {
  if (ticket == nullptr) return {};
  const std::optional<Outcome> outcome = operations_.at(ticket);
  if (outcome) operations_.erase(std::exchange(ticket, nullptr));
  return outcome;
}

Outcome FaultNode::await(Ticket ticket, Where where) {
  return wait_for("a completion", [&] { return take(ticket); }, where);
}

// The node's CQ is polled just before this.
bool FaultNode::poll() {
  const std::list<Completion> entries = tx().take_all();
  for (const Completion& entry : entries) {
    if (entry.op_context == nullptr && entry.error != 0) {
      CHECK(wrapper::has_failed_a_call() && entry.error != FI_EOVERRUN);
      ++drops;
      continue;
    }
    const auto found = operations_.find(entry.op_context);
    if (found == operations_.end() || found->second) {
      fail("a repeated or spurious completion, with the error " + std::to_string(entry.error));
    }
    found->second = {entry.error, entry.len, entry.tag, entry.data};
    ++completed;
  }
  return !entries.empty();
}

}  // namespace faults
