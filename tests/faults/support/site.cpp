#include "faults/support/site.hpp"

#include <rdma/fi_errno.h>

#include <cstdlib>
#include <utility>

#include "faults/wrapper/control.hpp"
#include "support/ports.hpp"
#include "support/user.hpp"

namespace faults {
namespace {

// No fault strikes while it lives.
class Truce {
 public:
  Truce() = default;
  Truce(const Truce&) = delete;
  Truce& operator=(const Truce&) = delete;
  ~Truce() { wrapper::arm(fault_); }

 private:
  wrapper::Fault* fault_ = wrapper::arm(nullptr);
};

Info discover(const SiteOptions& options) {
  const Info hints = make_hints(options.type);
  hints->caps = FI_MSG;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  if (options.type == FI_EP_RDM) {
    hints->caps |= FI_TAGGED | FI_RMA | FI_ATOMIC;
    hints->domain_attr->data_progress = options.progress;
  } else {
    hints->domain_attr->mr_mode |= FI_MR_LOCAL;
  }
  if (options.type == FI_EP_MSG) {
    hints->caps |= FI_RMA;
    hints->mode = FI_RX_CQ_DATA;
  }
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
  get_info(make_hints());
}

void insist(const char* what, Callback<ssize_t()> call, Where where) {
  const Note caller(where);
  const Note note(what);
  ssize_t status = retry_while_busy(call);
  if (status < 0 && wrapper::has_failed_a_call()) status = retry_while_busy(call);
  CHECK_EQ(status, 0);
}

std::string host_of(size_t index) { return test_host(index); }

Info find_entry(const SiteOptions& options) {
  load_provider();
  if (options.exposes_discovery) return discover(options);
  // Never destroyed: the entries' destructors are in the plugin.
  static auto* known = new std::map<std::string, Info>;
  const Truce truce;
  Info& entry = (*known)[options.host + " " + std::to_string(options.port) + " " +
                         std::to_string(options.type) + " " + std::to_string(options.progress)];
  if (entry.get() == nullptr) entry = discover(options);
  return Info(fi_dupinfo(entry.get()));
}

Site::Site(const SiteOptions& options) : info(find_entry(options)) {
  fi_eq_attr events{};
  fi_cq_attr completions{};
  events.wait_obj = completions.wait_obj = FI_WAIT_FD;
  completions.format = FI_CQ_FORMAT_TAGGED;
  insist("fi_fabric", [&] { return fi_fabric(info->fabric_attr, fabric.out(), nullptr); });
  insist("fi_eq_open", [&] { return fi_eq_open(fabric.get(), &events, eq.out(), nullptr); });
  std::optional<Truce> truce;
  if (!options.exposes_discovery) truce.emplace();
  insist("fi_domain", [&] { return fi_domain(fabric.get(), info.get(), domain.out(), nullptr); });
  truce.reset();
  insist("fi_cq_open", [&] { return fi_cq_open(domain.get(), &completions, cq.out(), nullptr); });
  if (options.type != FI_EP_MSG) open_endpoint(options.type == FI_EP_RDM);
}

void Site::open_endpoint(bool is_rdm) {
  fi_av_attr addresses{};
  fi_cntr_attr counting{};
  fid_domain* parent = domain.get();
  insist("fi_domain_bind", [&] { return fi_domain_bind(parent, eq.fid(), 0); });
  insist("fi_av_open", [&] { return fi_av_open(parent, &addresses, av.out(), nullptr); });
  support::add_locked_memory_for_endpoint();
  insist("fi_endpoint", [&] { return fi_endpoint(parent, info.get(), endpoint.out(), nullptr); });
  insist("binding the AV", [&] { return fi_ep_bind(ep(), av.fid(), 0); });
  insist("binding the CQ", [&] { return fi_ep_bind(ep(), cq.fid(), FI_TRANSMIT | FI_RECV); });
  if (is_rdm) {
    insist("fi_cntr_open", [&] { return fi_cntr_open(parent, &counting, counter.out(), nullptr); });
    insist("binding the counter", [&] { return fi_ep_bind(ep(), counter.fid(), FI_READ); });
  }
  insist("fi_enable", [&] { return fi_enable(ep()); });
}

Address Site::name() const { return name_of(endpoint.fid()); }

fi_addr_t Site::insert(const void* peer) const {
  fi_addr_t index = FI_ADDR_NOTAVAIL;
  insist("fi_av_insert", [&] { return fi_av_insert(av.get(), peer, 1, &index, 0, nullptr) - 1; });
  return index;
}

void Site::register_memory(Owned<fid_mr>& region, void* start, size_t size) const {
  constexpr uint64_t kAccess =
      FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
  insist("fi_mr_reg", [&] {
    return fi_mr_reg(domain.get(), start, size, kAccess, 0, 0, 0, region.out(), nullptr);
  });
}

void Site::listen(Owned<fid_pep>& listener, fi_info* entry) const {
  insist("fi_passive_ep",
         [&] { return fi_passive_ep(fabric.get(), entry, listener.out(), nullptr); });
  insist("fi_pep_bind", [&] { return fi_pep_bind(listener.get(), eq.fid(), 0); });
  insist("fi_listen", [&] { return fi_listen(listener.get()); });
}

ssize_t Site::post(Ticket& ticket, Callback<ssize_t(void*)> call) {
  auto* fresh = reinterpret_cast<Ticket>(posted + 1);
  const ssize_t status = call(fresh);
  if (status != 0) return status;
  ++posted;
  operations_[ticket = fresh];
  return 0;
}

std::optional<Outcome> Site::take(Ticket& ticket) {
  if (ticket == nullptr) return {};
  const std::optional<Outcome> outcome = operations_.at(ticket);
  if (outcome) operations_.erase(std::exchange(ticket, nullptr));
  return outcome;
}

std::optional<Event> Site::take_event(fid_t source) {
  for (auto next = events_.begin(); next != events_.end(); ++next) {
    if (next->source != source) continue;
    Event event = std::move(*next);
    events_.erase(next);
    return event;
  }
  return {};
}

Outcome Site::await(Ticket ticket, Where where) {
  return wait_for("a completion", [&] { return take(ticket); }, where);
}

Event Site::await_event(fid_t source, Where where) {
  return wait_for("an event", [&] { return take_event(source); }, where);
}

void Site::complete(Ticket ticket, const Outcome& outcome) {
  const auto found = operations_.find(ticket);
  if (found == operations_.end() || found->second) {
    fail("a repeated or spurious completion, with the error " + std::to_string(outcome.error));
  }
  found->second = outcome;
  ++completed;
}

bool Site::poll() {
  const bool has_completions = cq.get() != nullptr && poll_completions();
  return (eq.get() != nullptr && poll_events()) || has_completions;
}

bool Site::poll_completions() {
  fi_cq_tagged_entry entries[8];
  const ssize_t count = fi_cq_read(cq.get(), entries, std::size(entries));
  if (count == -FI_EAGAIN) return false;
  for (ssize_t i = 0; i < count; ++i) {
    complete(entries[i].op_context, {0, entries[i].len, entries[i].tag, entries[i].data});
  }
  if (count > 0) return true;
  CHECK_EQ(count, -FI_EAVAIL);
  fi_cq_err_entry entry{};
  CHECK_EQ(fi_cq_readerr(cq.get(), &entry, 0), 1);
  CHECK(entry.err > 0);
  if (entry.op_context != nullptr) {
    complete(entry.op_context, {.error = entry.err});
    return true;
  }
  CHECK(wrapper::has_failed_a_call());
  CHECK(entry.err != FI_EOVERRUN);
  ++drops;
  return true;
}

bool Site::poll_events() {
  constexpr size_t kHeader = sizeof(fi_eq_cm_entry);
  alignas(fi_eq_cm_entry) char bytes[kHeader + 256] = {};
  Event event;
  const ssize_t size = fi_eq_read(eq.get(), &event.type, bytes, sizeof bytes, 0);
  if (size == -FI_EAGAIN) return false;
  if (size == -FI_EAVAIL) {
    fi_eq_err_entry entry{};
    entry.err_data = bytes;
    entry.err_data_size = sizeof bytes;
    CHECK_EQ(fi_eq_readerr(eq.get(), &entry, 0), sizeof entry);
    event.source = entry.fid;
    event.error = entry.err;
  } else {
    if (size < 0) fail("reading the EQ gave " + std::to_string(size));
    const auto* entry = reinterpret_cast<const fi_eq_cm_entry*>(bytes);
    event.source = entry->fid;
    if (event.type == FI_CONNREQ) {
      event.info = Info(entry->info);
      event.data.assign(bytes + kHeader, bytes + size);
    }
  }
  events_.push_back(std::move(event));
  return true;
}

}  // namespace faults
