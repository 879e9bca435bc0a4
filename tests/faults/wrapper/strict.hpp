// Strict mode: it holds the plugin's queues to the rules of hardware, and aborts at a breach.
// Without LAZYVERBS_STRICT, and for queues that it was not told of, all passes through.
#pragma once

#include <infiniband/verbs.h>

namespace wrapper::strict {

struct Profile {
  const char* name;
  uint32_t inline_bytes;
  int parts;
  int read_parts;
  int reads;
  bool has_srq;
  bool has_wr_calls;
  bool connector_sends_first;
  bool data_precedes_established;
  bool scatters_to_cqe;
};

// Null if the mode is off.
const Profile* profile();

void shrink(ibv_device_attr& limits);
bool allows(const ibv_qp_cap& wanted);

// What to ask of the device for a CQ of so many entries.
int real_entries(int entries);
void add_cq(ibv_cq* cq, int entries);
void add_srq(ibv_srq* srq, const ibv_srq_attr& wanted);
void add_qp(ibv_qp* qp, const ibv_qp_cap& wanted);
void remove_cq(ibv_cq* cq);
void remove_srq(ibv_srq* srq);
int destroy_qp(ibv_qp* qp, int (*destroy)(ibv_qp*));

// The QP is the passive side of a connection, and must not send before it has received.
void note_accepted(ibv_context* context, uint32_t qp_number);

int post_send(ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** refused);
int post_receive(ibv_qp* qp, ibv_recv_wr* list, ibv_recv_wr** refused);
int post_shared_receive(ibv_srq* srq, ibv_recv_wr* list, ibv_recv_wr** refused);
int poll(ibv_cq* cq, int room, ibv_wc* completions);

}  // namespace wrapper::strict
