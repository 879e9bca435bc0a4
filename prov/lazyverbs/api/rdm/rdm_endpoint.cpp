#include "api/rdm/rdm_endpoint.hpp"

#include "api/api_2.hpp"
#include "api/rdm/rdm_shared_receive_context.hpp"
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

bool is_rma_target(uint64_t caps) { return (caps & (FI_REMOTE_READ | FI_REMOTE_WRITE)) != 0; }

}  // namespace

RdmEndpoint::RdmEndpoint(Domain& domain, const fi_info& info, std::shared_ptr<RdmListener> listener,
                         std::optional<uint8_t> index, void* context)
    : Endpoint(domain, info, context, index ? FI_CLASS_UNSPEC : FI_CLASS_EP,
               index ? domain.callers_through_several() : domain.callers()),
      orders_rma_with_atomics_(info.tx_attr != nullptr &&
                               (info.tx_attr->msg_order & kOrderOfRmaWithAtomics) != 0),
      // An atomic travels as a send does.
      sends_follow_writes_(wants_sends_after_writes(info.tx_attr) || orders_rma_with_atomics_),
      listener_(std::move(listener)),
      index_(index) {
  static constinit auto operations = make_cm_table([](fi_ops_cm& table) {
    table.getname = Entry<&RdmEndpoint::get_name>::call;
    table.setname = Entry<&RdmEndpoint::set_name>::call;
  });
  cm = &operations;
  const Bytes key = auth_key_in(domain.fabric(), info.ep_attr);
  key_ = AuthKey(key.empty() ? domain.auth_key() : key);
  direct_receives(caps());
  if (domain.mr_map().mode().counts_accesses &&
      (is_rma_target(caps()) || (caps() & FI_RMA_EVENT) != 0))
    counted_target_.emplace(domain.region_counters(), gate().lock());
  // Programs ask which atomics are valid before they enable.
  install_one_sided_calls();
}

void RdmEndpoint::direct_receives(uint64_t caps) {
  untagged_source_mask_ = (caps & FI_DIRECTED_RECV) != 0 ? 0 : FI_ADDR_UNSPEC;
  tagged_source_mask_ = (caps & kTaggedDirectedReceive) != 0 ? 0 : untagged_source_mask_;
}

Result<Address> RdmEndpoint::local_address_for(Domain& domain, const fi_info& info) {
  if ((info.caps & FI_RMA_EVENT) != 0 && !domain.mr_map().mode().counts_accesses) {
    LV_WARN(EP_CTRL, "the domain was opened without FI_RMA_EVENT; open both from the same fi_info");
    return Failure{-FI_EINVAL};
  }
  return domain.local_address(Address::parse(info.src_addr, info.src_addrlen).value_or(Address()));
}

int RdmEndpoint::open(Domain& domain, const fi_info& info, fid_ep** result, void* context) {
  auto local = local_address_for(domain, info);
  if (!local) return local.error();
  *result = new RdmEndpoint(domain, info, std::make_shared<RdmListener>(domain, *local, 1),
                            std::nullopt, context);
  return 0;
}

RdmEndpoint::~RdmEndpoint() {
  if (!worker_) return;
  if (shared_context_ != nullptr) {
    const BiasedLock::Guard guard(lock());
    shared_context_->receives().remove(worker());
    worker().receiver().withdraw_receives();
  }
  if (!wait_for(lock(), settings().connect_timeout, [this] { return worker().wind_down(); }))
    warn_of_untaken_messages();
  // Those receives are the context's, so the application must hear of their end.
  if (shared_context_ != nullptr) abandon(FI_RECV, true);
  {
    const BiasedLock::Guard guard(lock());
    reporter().detach();
    worker_.reset();
  }
  domain().release_spare_regions();
}

void RdmEndpoint::warn_of_untaken_messages() {
  LV_WARN(EP_CTRL,
          "%s closes with messages that their peers have not taken; let those make "
          "progress, or raise FI_LAZYVERBS_CONNECT_TIMEOUT from %g s",
          worker().name().text().c_str(), settings().connect_seconds());
}

void RdmEndpoint::abandon(uint64_t direction, bool was_flushed) {
  // A connection that is given up ends within seconds, and until then may use the buffers.
  constexpr std::chrono::minutes kLongestDrain{1};
  {
    const BiasedLock::Guard guard(lock());
    worker().restart_flush();
  }
  if (!was_flushed || !wait_for(lock(), settings().connect_timeout,
                                [&] { return worker().abandon(direction, false); }))
    wait_for(lock(), kLongestDrain, [&] { return worker().abandon(direction, true); });
}

int RdmEndpoint::bind_other(Object& other) {
  return dynamic_cast<Av*>(&other) != nullptr ? bind_one(other, av_)
                                              : bind_one(other, shared_context_);
}

int RdmEndpoint::on_enable() {
  if (av_ == nullptr) {
    LV_WARN(EP_CTRL, "the endpoint has no address vector; bind one");
    return -FI_ENOAV;
  }
  auto listeners = listener_->start();
  if (!listeners) return listeners.error();
  Domain& owner = domain();
  Runtime& runtime = owner.fabric().runtime();
  if ((caps() & FI_RMA_EVENT) != 0) reporter().bind(owner.region_counters());
  // A pair's second context may bring a wait object at any time.
  const bool is_waited_for =
      owner.has_automatic_progress() || index_ || reporter().can_be_waited_for();
  Worker& started = worker_.emplace(
      WorkerParams{.transports = {executor(), owner.protection(), owner.buffers(),
                                  runtime.connector(owner.port().wireup), runtime.liveness(),
                                  reporter(), owner.has_automatic_progress(), is_waited_for, key_,
                                  traffic_class(), is_rma_target(caps()), owner.rails()},
                   .listeners = **listeners,
                   .addresses = av_->table(),
                   .mem_monitor = runtime.mem_monitor(),
                   .mr_cache = owner.mr_cache(),
                   .mr_map = owner.mr_map(),
                   .region_pins = owner.region_pins(),
                   .revocations = owner.revocations(),
                   .traffic = owner.traffic(),
                   .context = index_.value_or(0),
                   .shared_receives =
                       shared_context_ != nullptr ? &shared_context_->receives().posted() : nullptr,
                   .counts_in_regions = counted_target_.has_value(),
                   .report_unknown_sources = (caps() & FI_SOURCE_ERR) != 0,
                   .orders_rma_with_atomics = orders_rma_with_atomics_});
  const int error = guarded([&] {
    reporter().attach(started);
    if (shared_context_ != nullptr) shared_context_->receives().add(started);
    return 0;
  });
  if (error != 0) {
    reporter().detach();
    worker_.reset();
    return error;
  }
  install_message_calls();
  install_short_writes();
  return 0;
}

template <class Table>
Table* RdmEndpoint::message_calls() const {
  constexpr auto kMake = [](size_t kind) {
    const bool shares_receives = (kind & 1) != 0;
    return make_table<Table>([=](Table& table) {
      constexpr auto kRefuse = [](auto... /*unused*/) -> ssize_t { return refuse_own_receive(); };
      add_sends(table, (kind & 2) != 0, (kind & 4) != 0);
      if (!shares_receives) return add_receives(table);
      table.recv = kRefuse;
      table.recvv = kRefuse;
      table.recvmsg = kRefuse;
    });
  };
  static std::array tables{kMake(0), kMake(1), kMake(2), kMake(3),
                           kMake(4), kMake(5), kMake(6), kMake(7)};
  return &tables[(shared_context_ != nullptr ? 1 : 0) + (domain().rails() != nullptr ? 2 : 0) +
                 (domain().device_copier() != nullptr ? 4 : 0)];
}

void RdmEndpoint::install_message_calls() {
  tagged = message_calls<fi_ops_tagged>();
  msg = message_calls<fi_ops_msg>();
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

int RdmEndpoint::refused(int error) noexcept {
  if (worker_) worker().end_batch();
  return error;
}

}  // namespace lazyverbs
