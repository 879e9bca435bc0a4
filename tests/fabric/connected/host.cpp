#include "fabric/connected/host.hpp"

#include <rdma/fi_errno.h>
#include <unistd.h>

#include <cctype>
#include <utility>

#include "support/ports.hpp"

namespace connected {
namespace {

Info find_info(const HostOptions& options) {
  const Port& port = test_port(options.port);
  if (options.type == FI_EP_DGRAM) return choose_entry(get_info(hints_for(options)), options);
  const std::string& node = options.is_ipv6 ? port.ipv6 : port.ipv4;
  return get_info(hints_for(options), {.node = node.c_str(), .flags = FI_SOURCE});
}

}  // namespace

Info hints_for(const HostOptions& options) {
  Info hints = make_hints(options.type);
  hints->caps = FI_MSG;
  hints->domain_attr->mr_mode = kMrMode;
  hints->domain_attr->threading = options.threading;
  if (options.type != FI_EP_DGRAM) {
    hints->addr_format = options.is_ipv6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
  }
  if (options.type == FI_EP_MSG) {
    hints->caps |= FI_RMA | FI_ATOMIC;
    hints->mode = FI_RX_CQ_DATA;
    hints->domain_attr->cq_data_size = sizeof(uint32_t);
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

Info choose_entry(const Info& list, const HostOptions& options) {
  for (const fi_info* entry : list.entries()) {
    if (is_on_port(*entry, options.port)) return Info(fi_dupinfo(entry));
  }
  fail("no entry is on " + test_port(options.port).device);
}

HostOptions on_port(size_t port, HostOptions options) {
  options.port = port;
  return options;
}

uint16_t private_port(unsigned index) {
  return static_cast<uint16_t>(10000 + (static_cast<unsigned>(getpid()) % 10000 * 2) + index);
}

void expect_refusal(ssize_t status, Where where) {
  if (status >= 0 || status == -FI_EAGAIN) fail("not refused: " + std::to_string(status), where);
}

Host::Host(const HostOptions& wanted) : Host(wanted, find_info(wanted)) {}

Host::Host(const HostOptions& wanted, Info chosen) : options(wanted), info(std::move(chosen)) {
  CHECK_EQ(fi_fabric(info->fabric_attr, fabric.out(), nullptr), 0);
  events.open(fabric.get(), options.wait);
  if (!options.defers_domain) open_domain(info.get());
}

void Host::open_domain(fi_info* entry) {
  CHECK_EQ(fi_domain(fabric.get(), entry, domain.out(), nullptr), 0);
  completions.open(domain.get(), FI_CQ_FORMAT_DATA, 0, false, options.wait);
}

Completion Host::expect_done(const void* context, uint64_t flags, Where where) {
  const Note note(where);
  const Completion completion = completions.take(context);
  CHECK_EQ(-completion.error, 0);
  // verbs leaves FI_MSG and FI_RMA out of some completions.
  if (!is_testing_other_provider()) CHECK_EQ(completion.flags, flags);
  return completion;
}

void Host::expect_error(const void* context, int error, Where where) {
  const Note note(where);
  const int reported = completions.take(context).error;
  CHECK(reported != 0);
  // verbs reports nearly everything as FI_EIO.
  if (!is_testing_other_provider()) CHECK_EQ(-reported, -error);
}

}  // namespace connected
