#include "api/rdm/rdm_endpoint.hpp"

#include "api/api_2.hpp"
#include "api/refusing_tables.hpp"
#include "api/wait_for.hpp"
#include "rdm/short_send.hpp"

namespace lazyverbs {
namespace {

// An info that was not made by fi_getinfo may name no order, and then gets them all.
bool wants_sends_after_writes(const fi_tx_attr* transmit) {
  return transmit == nullptr || transmit->msg_order == 0 ||
         (transmit->msg_order & FI_ORDER_SAW) != 0;
}

}  // namespace

RdmEndpoint::RdmEndpoint(Domain& domain, const fi_info& info, const Address& local, void* context)
    : Endpoint(domain, info, context),
      untagged_source_mask_((caps() & FI_DIRECTED_RECV) != 0 ? 0 : FI_ADDR_UNSPEC),
      tagged_source_mask_((caps() & kTaggedDirectedReceive) != 0 ? 0 : untagged_source_mask_),
      orders_rma_with_atomics_(info.tx_attr != nullptr &&
                               (info.tx_attr->msg_order & kOrderOfRmaWithAtomics) != 0),
      // An atomic travels as a send does.
      sends_follow_writes_(wants_sends_after_writes(info.tx_attr) || orders_rma_with_atomics_),
      local_(local) {
  static constinit auto operations = make_cm_table([](fi_ops_cm& table) {
    table.getname = Entry<&RdmEndpoint::get_name>::call;
    table.setname = Entry<&RdmEndpoint::set_name>::call;
  });
  cm = &operations;
  const Bytes key = auth_key_in(domain.fabric(), info.ep_attr);
  key_ = AuthKey(key.empty() ? domain.auth_key() : key);
  // Programs ask which atomics are valid before they enable.
  install_one_sided_calls();
}

int RdmEndpoint::open(Domain& domain, const fi_info& info, fid_ep** result, void* context) {
  if ((info.caps & FI_RMA_EVENT) != 0 && !domain.mr_map().mode().counts_accesses) {
    LV_WARN(EP_CTRL, "the domain was opened without FI_RMA_EVENT; open both from the same fi_info");
    return -FI_EINVAL;
  }
  auto local =
      domain.local_address(Address::parse(info.src_addr, info.src_addrlen).value_or(Address()));
  if (!local) return local.error();
  *result = new RdmEndpoint(domain, info, *local, context);
  return 0;
}

RdmEndpoint::~RdmEndpoint() {
  if (!worker_) return;
  if (!wait_for(lock(), settings().connect_timeout, [this] { return worker().wind_down(); })) {
    LV_WARN(EP_CTRL,
            "%s closes with messages that their peers have not taken; let those make "
            "progress, or raise FI_LAZYVERBS_CONNECT_TIMEOUT from %g s",
            worker().name().text().c_str(), settings().connect_seconds());
  }
  const BiasedLock::Guard guard(lock());
  reporter().detach(worker());
  domain().traffic().close(worker().sender().traffic);
  worker_.reset();
  domain().mr_cache().drop_idle();
}

int RdmEndpoint::bind_other(Object& other) { return bind_one(other, av_); }

int RdmEndpoint::on_enable() {
  if (av_ == nullptr) {
    LV_WARN(EP_CTRL, "the endpoint has no address vector; bind one");
    return -FI_ENOAV;
  }
  Runtime& runtime = domain().fabric().runtime();
  const TransportParams transports{domain().executor(),
                                   domain().protection(),
                                   domain().mr_cache(),
                                   domain().mr_map(),
                                   runtime.connections(),
                                   runtime.liveness(),
                                   reporter(),
                                   domain().has_automatic_progress(),
                                   may_share_memory_,
                                   key_,
                                   traffic_class(),
                                   (caps() & (FI_REMOTE_READ | FI_REMOTE_WRITE)) != 0};
  if ((caps() & FI_RMA_EVENT) != 0) reporter().bind(domain().region_counters());
  Worker& started = worker_.emplace(
      WorkerParams{transports, av_->table(), domain().region_pins(), domain().revocations(),
                   (caps() & FI_SOURCE_ERR) != 0, orders_rma_with_atomics_});
  const int error = guarded([&] {
    reporter().attach(started);
    return started.listen(local_);
  });
  if (error != 0) {
    reporter().detach(started);
    worker_.reset();
    return error;
  }
  domain().traffic().open(started.sender().traffic);
  const auto fill = [](auto& table) {
    add_sends(table);
    add_receives(table);
  };
  static auto tagged_calls = make_table<fi_ops_tagged>(fill);
  static auto untagged_calls = make_table<fi_ops_msg>(fill);
  install_short_writes();
  tagged = &tagged_calls;
  msg = &untagged_calls;
  return 0;
}

void RdmEndpoint::on_flags_changed() {
  PostedReceives& receives = worker().receiver().receives();
  receives.set_min_multi_receive(min_multi_receive_);
  worker().receiver().divert(Receiver::DefaultFlags, !receives.is_plain(receive_flags()));
  has_plain_sends_ = (transmit_flags() & (kWaitsForPeer | FI_COMPLETION)) == FI_COMPLETION;
}

int RdmEndpoint::cancel(void* context) {
  if (!worker_) return not_enabled<int>();
  worker().cancel(context);
  return 0;
}

size_t* RdmEndpoint::option(int name) {
  return name == FI_OPT_MIN_MULTI_RECV ? &min_multi_receive_ : nullptr;
}

int RdmEndpoint::permit_shared_memory(bool is_permitted) {
  if (is_permitted == may_share_memory_) return 0;
  if (worker_) {
    LV_WARN(EP_CTRL,
            "the endpoint has already chosen its transports; set the option before fi_enable");
    return -FI_EOPBADSTATE;
  }
  if (domain().port().node_local) {
    LV_WARN(EP_CTRL,
            "shared memory is this domain's only transport; unset FI_LAZYVERBS_DEVICES to use a "
            "device");
    return -FI_EOPNOTSUPP;
  }
  may_share_memory_ = is_permitted;
  return 0;
}

int RdmEndpoint::refused(int error) noexcept {
  if (worker_) worker().end_batch();
  return error;
}

int RdmEndpoint::get_name(void* buffer, size_t* room) {
  const BiasedLock::Guard guard(lock());
  // The size is known before the port is.
  if (!worker_ && *room >= local_.socket_size() && local_.port() == 0) return not_enabled<int>();
  return give_name(worker_ ? worker().name() : local_, buffer, room);
}

int RdmEndpoint::set_name(void* name, size_t size) {
  const BiasedLock::Guard guard(lock());
  if (worker_) {
    LV_WARN(EP_CTRL, "the endpoint already has its name; set it before fi_enable");
    return -FI_EOPBADSTATE;
  }
  auto local = domain().local_address(name, size);
  if (local) local_ = *local;
  return local.error();
}

}  // namespace lazyverbs
