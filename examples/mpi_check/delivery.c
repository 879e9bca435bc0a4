// Messages of every size arrive whole, whichever end is ready first.
#include <stdlib.h>

#include "job.h"
#include "message.h"
#include "phases.h"

// Transports change protocol at sizes like these, so each is tried with its two neighbours.
static const int BOUNDARIES[] = {1, 32, 64, 256, 4 * KIB, 8 * KIB, 16 * KIB, 64 * KIB, MIB};
static const int ONE_SIZE_PER_PROTOCOL[] = {0, 8, 1000, 29 * KIB, 300 * KIB};
enum { LARGEST = 16 * MIB, TAG = 1 };

static void for_every_size(void (*exchange)(int size)) {
  for (int i = 0; i < COUNT_OF(BOUNDARIES); i++) {
    for (int size = BOUNDARIES[i] - 1; size <= BOUNDARIES[i] + 1; size++) exchange(size);
  }
  exchange(LARGEST);
}

// As the first phase, this has both ends of every pair connect at once.
void check_all_pairs(void) {
  struct message* out = allocate(job.size, sizeof(struct message));
  MPI_Request* sends = allocate(job.size, sizeof(MPI_Request));
  for (int peer = 0; peer < job.size; peer++) {
    out[peer] = outgoing(peer, 100, TAG, 0);
    start_send(&out[peer], &sends[peer]);
  }
  for (int peer = 0; peer < job.size; peer++) {
    struct message in = incoming(peer, 100, TAG, 0);
    MPI_Request receive;
    start_receive(&in, peer, TAG, &receive);
    finish_receive(&in, &receive);
  }
  for (int peer = 0; peer < job.size; peer++) finish_send(&out[peer], &sends[peer]);
  free(sends);
  free(out);
}

static void receive_then_send(int size) {
  struct message in = incoming(job.previous, size, TAG, size);
  struct message out = outgoing(job.next, size, TAG, size);
  MPI_Request receive, done = MPI_REQUEST_NULL;
  start_receive(&in, in.peer, TAG, &receive);
  signal_previous();
  // Blocking, because MPI libraries inject only those.
  MPI_Send(out.bytes, size, MPI_BYTE, out.peer, TAG, MPI_COMM_WORLD);
  finish_send(&out, &done);
  finish_receive(&in, &receive);
}

void check_expected(void) { for_every_size(receive_then_send); }

static void send_then_receive(int size) {
  struct message in = incoming(job.previous, size, TAG, size);
  struct message out = outgoing(job.next, size, TAG, size);
  MPI_Request receive, send;
  start_send(&out, &send);
  signal_next();
  start_receive(&in, in.peer, TAG, &receive);
  finish_send(&out, &send);
  finish_receive(&in, &receive);
}

void check_unexpected(void) { for_every_size(send_then_receive); }

static void send_synchronously(int size) {
  struct message in = incoming(job.previous, size, TAG, size);
  struct message out = outgoing(job.next, size, TAG, size);
  MPI_Request receive, send;
  int complete = 0;
  MPI_Issend(out.bytes, size, MPI_BYTE, out.peer, TAG, MPI_COMM_WORLD, &send);
  signal_next();
  signal_previous();
  MPI_Test(&send, &complete, MPI_STATUS_IGNORE);
  if (complete) fail("a synchronous send of %d bytes ended before its receive began", size);
  signal_next();
  start_receive(&in, in.peer, TAG, &receive);
  finish_send(&out, &send);
  finish_receive(&in, &receive);

  in = incoming(job.previous, size, TAG, size + 1);
  out = outgoing(job.next, size, TAG, size + 1);
  start_receive(&in, in.peer, TAG, &receive);
  signal_previous();
  MPI_Ssend(out.bytes, size, MPI_BYTE, out.peer, TAG, MPI_COMM_WORLD);
  finish_send(&out, &send);
  finish_receive(&in, &receive);
}

void check_synchronous(void) {
  for (int i = 0; i < COUNT_OF(ONE_SIZE_PER_PROTOCOL); i++) {
    send_synchronously(ONE_SIZE_PER_PROTOCOL[i]);
  }
}

void check_self(void) {
  for (int i = 0; i < 2 * COUNT_OF(ONE_SIZE_PER_PROTOCOL); i++) {
    const int size = ONE_SIZE_PER_PROTOCOL[i / 2], receive_first = i % 2;
    struct message in = incoming(job.rank, size, TAG, i);
    struct message out = outgoing(job.rank, size, TAG, i);
    MPI_Request receive, send;
    if (receive_first) start_receive(&in, job.rank, TAG, &receive);
    start_send(&out, &send);
    if (!receive_first) {
      MPI_Probe(job.rank, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      start_receive(&in, job.rank, TAG, &receive);
    }
    finish_send(&out, &send);
    finish_receive(&in, &receive);
  }
}
