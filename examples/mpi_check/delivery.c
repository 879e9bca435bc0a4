// Messages of every size arrive whole, whichever end is ready first.
#include <stdlib.h>

#include "job.h"
#include "message.h"
#include "phases.h"

// Transports change protocol at sizes like these, so each is tried with its two neighbours.
static const int kBoundaries[] = {1, 32, 64, 256, 4 * KiB, 8 * KiB, 16 * KiB, 64 * KiB, MiB};
static const int kOneSizePerProtocol[] = {0, 8, 1000, 29 * KiB, 300 * KiB};
enum { LargestSize = 16 * MiB, DataTag = 1 };

static void for_every_size(void (*exchange)(int size)) {
  for (int i = 0; i < COUNT_OF(kBoundaries); i++) {
    for (int size = kBoundaries[i] - 1; size <= kBoundaries[i] + 1; size++) exchange(size);
  }
  exchange(LargestSize);
}

// As the first phase, this has both ends of every pair connect at once.
void check_all_pairs(void) {
  struct Message* out = allocate(job.size, sizeof(struct Message));
  MPI_Request* sends = allocate(job.size, sizeof(MPI_Request));
  for (int peer = 0; peer < job.size; peer++) {
    out[peer] = outgoing(peer, 100, DataTag, 0);
    start_send(&out[peer], &sends[peer]);
  }
  for (int peer = 0; peer < job.size; peer++) {
    struct Message in = incoming(peer, 100, DataTag, 0);
    MPI_Request receive;
    start_receive(&in, peer, DataTag, &receive);
    finish_receive(&in, &receive);
  }
  for (int peer = 0; peer < job.size; peer++) finish_send(&out[peer], &sends[peer]);
  free(sends);
  free(out);
}

static void receive_then_send(int size) {
  struct Message in = incoming(job.previous, size, DataTag, size);
  struct Message out = outgoing(job.next, size, DataTag, size);
  MPI_Request receive, done = MPI_REQUEST_NULL;
  start_receive(&in, in.peer, DataTag, &receive);
  signal_previous();
  // Blocking, because MPI libraries inject only those.
  MPI_Send(out.bytes, size, MPI_BYTE, out.peer, DataTag, MPI_COMM_WORLD);
  finish_send(&out, &done);
  finish_receive(&in, &receive);
}

void check_expected(void) { for_every_size(receive_then_send); }

static void send_then_receive(int size) {
  struct Message in = incoming(job.previous, size, DataTag, size);
  struct Message out = outgoing(job.next, size, DataTag, size);
  MPI_Request receive, send;
  start_send(&out, &send);
  signal_next();
  start_receive(&in, in.peer, DataTag, &receive);
  finish_send(&out, &send);
  finish_receive(&in, &receive);
}

void check_unexpected(void) { for_every_size(send_then_receive); }

static void send_synchronously(int size) {
  struct Message in = incoming(job.previous, size, DataTag, size);
  struct Message out = outgoing(job.next, size, DataTag, size);
  MPI_Request receive, send;
  int complete = 0;
  MPI_Issend(out.bytes, size, MPI_BYTE, out.peer, DataTag, MPI_COMM_WORLD, &send);
  signal_next();
  signal_previous();
  MPI_Test(&send, &complete, MPI_STATUS_IGNORE);
  if (complete) fail("a synchronous send of %d bytes ended before its receive began", size);
  signal_next();
  start_receive(&in, in.peer, DataTag, &receive);
  finish_send(&out, &send);
  finish_receive(&in, &receive);

  in = incoming(job.previous, size, DataTag, size + 1);
  out = outgoing(job.next, size, DataTag, size + 1);
  start_receive(&in, in.peer, DataTag, &receive);
  signal_previous();
  MPI_Ssend(out.bytes, size, MPI_BYTE, out.peer, DataTag, MPI_COMM_WORLD);
  finish_send(&out, &send);
  finish_receive(&in, &receive);
}

void check_synchronous(void) {
  for (int i = 0; i < COUNT_OF(kOneSizePerProtocol); i++) {
    send_synchronously(kOneSizePerProtocol[i]);
  }
}

void check_self(void) {
  for (int i = 0; i < 2 * COUNT_OF(kOneSizePerProtocol); i++) {
    const int size = kOneSizePerProtocol[i / 2], receive_first = i % 2;
    struct Message in = incoming(job.rank, size, DataTag, i);
    struct Message out = outgoing(job.rank, size, DataTag, i);
    MPI_Request receive, send;
    if (receive_first) start_receive(&in, job.rank, DataTag, &receive);
    start_send(&out, &send);
    if (!receive_first) {
      MPI_Probe(job.rank, DataTag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      start_receive(&in, job.rank, DataTag, &receive);
    }
    finish_send(&out, &send);
    finish_receive(&in, &receive);
  }
}
