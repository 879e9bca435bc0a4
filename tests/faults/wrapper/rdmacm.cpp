// librdmacm's exported functions.
#include <rdma/rdma_cma.h>
#include <unistd.h>

#include <atomic>
#include <set>
#include <string_view>
#include <thread>

#include "faults/wrapper/interpose.hpp"
#include "faults/wrapper/overload.hpp"
#include "faults/wrapper/strict.hpp"

#define CM(name) REAL(name, "RDMACM_1.0")
#define UNLESS_IT_FAILS(call) (::wrapper::call_fails(__func__, CALLER) ? -1 : (call))

namespace wrapper {
namespace {

constinit std::atomic<bool> paths_have_lids = false;

// Connections whose last handshake packet is held back, so that their data overtakes it.
std::set<rdma_cm_id*>& unconfirmed() {
  static auto* ids = new std::set<rdma_cm_id*>;
  return *ids;
}

int confirm(rdma_cm_id* id) { return REAL(rdma_establish, "RDMACM_1.2")(id); }

void confirm_if_held(rdma_cm_id* id) {
  const auto held = lock(Part::Confirmations);
  if (unconfirmed().erase(id) != 0) confirm(id);
}

void confirm_later(rdma_cm_id* id) {
  constexpr useconds_t kDelayMicroseconds = 30000;
  const auto held = lock(Part::Confirmations);
  unconfirmed().insert(id);
  std::thread([id] {
    usleep(kDelayMicroseconds);
    confirm_if_held(id);
  }).detach();
}

// Who sends first on FI_EP_MSG is the application's business.
bool is_rdm_handshake(const rdma_conn_param& parameters) {
  return std::string_view(static_cast<const char*>(parameters.private_data),
                          parameters.private_data_len)
      .starts_with("LZVR");
}

}  // namespace

void give_paths_a_lid() { paths_have_lids = true; }

}  // namespace wrapper

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {
using namespace wrapper;

EXPORTED rdma_event_channel* rdma_create_event_channel() {
  if (call_fails(__func__, CALLER)) return nullptr;
  rdma_event_channel* channel = CM(rdma_create_event_channel)();
  note_object(channel, __func__, CALLER);
  return channel;
}

EXPORTED void rdma_destroy_event_channel(rdma_event_channel* channel) {
  forget_object(channel);
  CM(rdma_destroy_event_channel)(channel);
}

EXPORTED int rdma_create_id(rdma_event_channel* channel, rdma_cm_id** id, void* owner,
                            rdma_port_space space) {
  const int status = UNLESS_IT_FAILS(CM(rdma_create_id)(channel, id, owner, space));
  if (status == 0) note_object(*id, __func__, CALLER);
  return status;
}

EXPORTED int rdma_destroy_id(rdma_cm_id* id) {
  confirm_if_held(id);
  forget_object(id);
  return CM(rdma_destroy_id)(id);
}

EXPORTED int rdma_get_cm_event(rdma_event_channel* channel, rdma_cm_event** event) {
  const int status = CM(rdma_get_cm_event)(channel, event);
  if (status != 0) return status;
  note_object(*event, "an unacknowledged event", CALLER);
  if ((*event)->event == RDMA_CM_EVENT_ROUTE_RESOLVED && paths_have_lids) {
    (*event)->id->route.path_rec->dlid = htons(1);
  }
  if ((*event)->event == RDMA_CM_EVENT_CONNECT_REQUEST) {
    note_object((*event)->id, "a request's id", CALLER);
  }
  return 0;
}

EXPORTED int rdma_ack_cm_event(rdma_cm_event* event) {
  forget_object(event);
  return CM(rdma_ack_cm_event)(event);
}

EXPORTED int rdma_set_option(rdma_cm_id* id, int level, int name, void* value, size_t size) {
  return UNLESS_IT_FAILS(CM(rdma_set_option)(id, level, name, value, size));
}

EXPORTED int rdma_bind_addr(rdma_cm_id* id, sockaddr* address) {
  return UNLESS_IT_FAILS(CM(rdma_bind_addr)(id, address));
}

EXPORTED int rdma_listen(rdma_cm_id* id, int backlog) {
  return UNLESS_IT_FAILS(CM(rdma_listen)(id, backlog_for(backlog)));
}

EXPORTED int rdma_resolve_addr(rdma_cm_id* id, sockaddr* from, sockaddr* to, int timeout) {
  if (step_times_out(CALLER)) return -1;
  return UNLESS_IT_FAILS(CM(rdma_resolve_addr)(id, from, to, timeout));
}

EXPORTED int rdma_resolve_route(rdma_cm_id* id, int timeout) {
  if (step_times_out(CALLER)) return -1;
  return UNLESS_IT_FAILS(CM(rdma_resolve_route)(id, timeout));
}

EXPORTED int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* attributes, int* mask) {
  return UNLESS_IT_FAILS(REAL(rdma_init_qp_attr, "RDMACM_1.2")(id, attributes, mask));
}

EXPORTED int rdma_connect(rdma_cm_id* id, rdma_conn_param* parameters) {
  return UNLESS_IT_FAILS(CM(rdma_connect)(id, parameters));
}

EXPORTED int rdma_accept(rdma_cm_id* id, rdma_conn_param* parameters) {
  if (is_plugin(CALLER) && is_rdm_handshake(*parameters)) {
    strict::note_accepted(id->verbs, parameters->qp_num);
  }
  return UNLESS_IT_FAILS(CM(rdma_accept)(id, parameters));
}

EXPORTED int rdma_establish(rdma_cm_id* id) {
  if (call_fails(__func__, CALLER)) return -1;
  const strict::Profile* profile = strict::profile();
  if (profile == nullptr || !profile->data_precedes_established || !is_plugin(CALLER)) {
    return confirm(id);
  }
  confirm_later(id);
  return 0;
}

EXPORTED int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
  return UNLESS_IT_FAILS(CM(rdma_notify)(id, event));
}

EXPORTED int rdma_reject(rdma_cm_id* id, const void* data, uint8_t size) {
  return UNLESS_IT_FAILS(CM(rdma_reject)(id, data, size));
}

EXPORTED int rdma_disconnect(rdma_cm_id* id) {
  confirm_if_held(id);
  return UNLESS_IT_FAILS(CM(rdma_disconnect)(id));
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
