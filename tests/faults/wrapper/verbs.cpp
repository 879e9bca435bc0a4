// libibverbs' exported functions.
#include <algorithm>
#include <cerrno>
#include <climits>

#include "faults/wrapper/control.hpp"
#include "faults/wrapper/extended.hpp"
#include "faults/wrapper/interpose.hpp"
#include "faults/wrapper/overload.hpp"
#include "faults/wrapper/strict.hpp"

#define VERB(name) REAL(name, "IBVERBS_1.1")
#define CREATE(function, ...) ::wrapper::create(__func__, CALLER, function, __VA_ARGS__)

namespace wrapper {
namespace {

constinit std::atomic<bool> are_port_errors_fatal = false;
constinit std::atomic<bool> is_iwarp = false;
constinit std::atomic<int> most_cq_entries = INT_MAX;
constinit std::atomic<unsigned> registered_access = 0;
constinit std::atomic<void (*)(ibv_qp*)> inspect_ready = nullptr;

template <class Object, class... Parameters, class... Arguments>
Object* create(const char* name, const void* caller, Object* (*real)(Parameters...),
               Arguments... arguments) {
  if (call_fails(name, caller)) return nullptr;
  Object* object = real(arguments...);
  note_object(object, name, caller);
  return object;
}

// The plugin ignores these results, so a refusal would be a silent leak.
int expect_released(int error, const char* name, const void* caller) {
  if (error != 0 && is_plugin(caller)) breach("%s gave %d: the object is in use", name, error);
  return error;
}

template <class Object>
int destroy(const char* name, const void* caller, int (*real)(Object*), Object* object) {
  forget_object(object);
  return expect_released(real(object), name, caller);
}

bool is_strict_for(const void* caller) { return strict::profile() != nullptr && is_plugin(caller); }

std::nullptr_t refused_with(int error) {
  errno = error;
  return nullptr;
}

}  // namespace

void show_ready_queue_pairs(void (*inspect)(ibv_qp*)) { inspect_ready = inspect; }

void pretend_iwarp() { is_iwarp = true; }

void limit_completion_queues(int entries) { most_cq_entries = entries; }

unsigned take_registered_access() { return registered_access.exchange(0); }

void report_port_errors_as_fatal() { are_port_errors_fatal = true; }

}  // namespace wrapper

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {
using namespace wrapper;

EXPORTED ibv_device** ibv_get_device_list(int* count) {
  ibv_device** list = CREATE(VERB(ibv_get_device_list), count);
  for (ibv_device** each = list; is_iwarp && each != nullptr && *each != nullptr; ++each) {
    (*each)->transport_type = IBV_TRANSPORT_IWARP;
  }
  return list;
}

EXPORTED void ibv_free_device_list(ibv_device** list) {
  forget_object(list);
  VERB(ibv_free_device_list)(list);
}

// librdmacm's contexts come through here too.
EXPORTED ibv_context* ibv_open_device(ibv_device* device) {
  ibv_context* context = CREATE(VERB(ibv_open_device), device);
  if (context != nullptr) divert_operations(context);
  return context;
}

EXPORTED int ibv_close_device(ibv_context* context) {
  return destroy(__func__, CALLER, VERB(ibv_close_device), context);
}

EXPORTED int ibv_query_device(ibv_context* context, ibv_device_attr* limits) {
  if (call_fails(__func__, CALLER)) return ENOMEM;
  const int error = VERB(ibv_query_device)(context, limits);
  if (error == 0 && is_strict_for(CALLER)) strict::shrink(*limits);
  limits->max_cqe = std::min<int>(limits->max_cqe, most_cq_entries);
  return error;
}

EXPORTED int ibv_query_pkey(ibv_context* context, uint8_t port, int index, __be16* key) {
  return call_fails(__func__, CALLER) ? -1 : VERB(ibv_query_pkey)(context, port, index, key);
}

// NOLINTNEXTLINE(readability-identifier-naming)
EXPORTED ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t room,
                                      uint32_t flags, size_t size) {
  if (call_fails("ibv_query_gid_table", CALLER)) return -ENOMEM;
  return REAL(_ibv_query_gid_table, "IBVERBS_1.11")(context, entries, room, flags, size);
}

EXPORTED int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const int status = VERB(ibv_get_async_event)(context, event);
  if (status == 0 && event->event_type == IBV_EVENT_PORT_ERR && are_port_errors_fatal) {
    event->event_type = IBV_EVENT_DEVICE_FATAL;
  }
  return status;
}

EXPORTED ibv_pd* ibv_alloc_pd(ibv_context* context) { return CREATE(VERB(ibv_alloc_pd), context); }

EXPORTED int ibv_dealloc_pd(ibv_pd* pd) {
  forget_object(pd);
  return extended::dealloc_parent(pd) ? 0 : destroy(__func__, CALLER, VERB(ibv_dealloc_pd), pd);
}

// The parentheses keep a macro of the same name away.
EXPORTED ibv_mr*(ibv_reg_mr)(ibv_pd* pd, void* start, size_t size, int access) {
  registered_access |= static_cast<unsigned>(access);
  return CREATE(VERB(ibv_reg_mr), pd, start, size, access);
}

EXPORTED ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* start, size_t size, uint64_t address,
                                  unsigned access) {
  registered_access |= access;
  return CREATE(REAL(ibv_reg_mr_iova2, "IBVERBS_1.8"), pd, start, size, address, access);
}

EXPORTED int ibv_dereg_mr(ibv_mr* region) {
  return destroy(__func__, CALLER, VERB(ibv_dereg_mr), region);
}

EXPORTED ibv_ah* ibv_create_ah(ibv_pd* pd, ibv_ah_attr* wanted) {
  return CREATE(VERB(ibv_create_ah), pd, wanted);
}

EXPORTED int ibv_destroy_ah(ibv_ah* handle) {
  return destroy(__func__, CALLER, VERB(ibv_destroy_ah), handle);
}

EXPORTED ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return CREATE(REAL(ibv_create_comp_channel, "IBVERBS_1.0"), context);
}

EXPORTED int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return destroy(__func__, CALLER, REAL(ibv_destroy_comp_channel, "IBVERBS_1.0"), channel);
}

EXPORTED ibv_cq* ibv_create_cq(ibv_context* context, int entries, void* owner,
                               ibv_comp_channel* channel, int vector) {
  const bool is_strict = is_strict_for(CALLER);
  const int real_entries = is_strict ? strict::real_entries(entries) : entries;
  ibv_cq* cq = CREATE(VERB(ibv_create_cq), context, real_entries, owner, channel, vector);
  if (cq != nullptr && is_strict) strict::add_cq(cq, entries);
  return cq;
}

EXPORTED int ibv_destroy_cq(ibv_cq* cq) {
  strict::remove_cq(cq);
  extended::remove_user(cq);
  return destroy(__func__, CALLER, VERB(ibv_destroy_cq), cq);
}

EXPORTED ibv_srq* ibv_create_srq(ibv_pd* pd, ibv_srq_init_attr* wanted) {
  const bool is_strict = is_strict_for(CALLER);
  if (is_strict && !strict::profile()->has_srq) return refused_with(EOPNOTSUPP);
  const ibv_srq_attr exact = wanted->attr;
  ibv_srq* srq = CREATE(VERB(ibv_create_srq), pd, wanted);
  if (srq != nullptr && is_strict) strict::add_srq(srq, wanted->attr = exact);
  if (srq != nullptr) extended::add_user(srq, pd);
  return srq;
}

EXPORTED int ibv_modify_srq(ibv_srq* srq, ibv_srq_attr* attributes, int mask) {
  return call_fails(__func__, CALLER) ? ENOMEM : VERB(ibv_modify_srq)(srq, attributes, mask);
}

EXPORTED int ibv_destroy_srq(ibv_srq* srq) {
  strict::remove_srq(srq);
  extended::remove_user(srq);
  return destroy(__func__, CALLER, VERB(ibv_destroy_srq), srq);
}

EXPORTED ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* wanted) {
  const bool is_strict = is_strict_for(CALLER);
  const ibv_qp_cap exact = wanted->cap;
  if (is_strict && !strict::allows(exact)) return refused_with(EINVAL);
  ibv_qp* qp = CREATE(VERB(ibv_create_qp), pd, wanted);
  if (qp != nullptr && is_strict) strict::add_qp(qp, wanted->cap = exact);
  if (qp != nullptr) extended::add_user(qp, pd);
  return qp;
}

EXPORTED int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attributes, int mask) {
  // Only a device that has stopped all traffic refuses the error state.
  const bool can_fail = (mask & IBV_QP_STATE) == 0 || attributes->qp_state != IBV_QPS_ERR;
  if (can_fail && call_fails(__func__, CALLER)) return ENOMEM;
  if ((mask & IBV_QP_STATE) != 0 && transition_times_out(qp, attributes->qp_state, CALLER))
    return ETIMEDOUT;
  const int error = VERB(ibv_modify_qp)(qp, attributes, mask);
  const auto inspect = inspect_ready.load();
  if (error == 0 && inspect != nullptr && qp->state == IBV_QPS_RTS) inspect(qp);
  return error;
}

EXPORTED int ibv_destroy_qp(ibv_qp* qp) {
  forget_object(qp);
  extended::remove_user(qp);
  return expect_released(strict::destroy_qp(qp, VERB(ibv_destroy_qp)), __func__, CALLER);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
