// Each receive and probe finds the message that MPI's matching rules give it.
#include <stdbool.h>
#include <stdlib.h>

#include "job.h"
#include "message.h"
#include "phases.h"

// Large and small alternate, so that a quick protocol gets the chance to overtake a slow one.
static const int kMixedSizes[] = {70 * KiB, 0, 29 * KiB, 8, 3000, 1, 200, 64};
enum { Kinds = COUNT_OF(kMixedSizes), BurstLength = 8 * Kinds, DataTag = 1, UnusedTag = 999 };

static int size_of(int serial) { return kMixedSizes[serial % Kinds]; }

// Messages to the next rank. The one with serial i has the tag i % tags.
struct Burst {
  int count;
  struct Message messages[BurstLength];
  MPI_Request requests[BurstLength];
};

static void start_burst(struct Burst* burst, int count, int tags) {
  burst->count = count;
  for (int i = 0; i < count; i++) {
    burst->messages[i] = outgoing(job.next, size_of(i), i % tags, i);
    start_send(&burst->messages[i], &burst->requests[i]);
  }
}

static void finish_burst(struct Burst* burst) {
  for (int i = 0; i < burst->count; i++) finish_send(&burst->messages[i], &burst->requests[i]);
}

static void receive_now(struct Message* message) {
  MPI_Request request;
  start_receive(message, message->peer, message->tag, &request);
  finish_receive(message, &request);
}

// Every receive could take every message, so only the order pairs them up.
static void exchange_in_order(bool receives_first) {
  struct Burst out;
  struct Message in[BurstLength];
  MPI_Request receives[BurstLength];
  if (!receives_first) {
    start_burst(&out, BurstLength, 1);
    MPI_Barrier(MPI_COMM_WORLD);
  }
  for (int i = 0; i < BurstLength; i++) {
    in[i] = incoming(job.previous, size_of(i), 0, i);
    start_receive(&in[i], i % 3 == 1 ? MPI_ANY_SOURCE : job.previous, i % 5 == 2 ? MPI_ANY_TAG : 0,
                  &receives[i]);
  }
  if (receives_first) {
    // Not a signal, which a wildcard would take.
    MPI_Barrier(MPI_COMM_WORLD);
    start_burst(&out, BurstLength, 1);
  }
  for (int i = 0; i < BurstLength; i++) finish_receive(&in[i], &receives[i]);
  finish_burst(&out);
}

static void receive_by_tag_in_reverse(void) {
  struct Burst out;
  start_burst(&out, Kinds, Kinds);
  for (int i = Kinds - 1; i >= 0; i--) {
    struct Message in = incoming(job.previous, size_of(i), i, i);
    receive_now(&in);
  }
  finish_burst(&out);
}

void check_order(void) {
  exchange_in_order(true);
  exchange_in_order(false);
  receive_by_tag_in_reverse();
}

// Every other rank sends to `root`, which learns from the status whose message it got.
static void gather_from_any_source(int root, int size) {
  MPI_Request request;
  if (job.rank != root) {
    struct Message out = outgoing(root, size, job.rank, size);
    start_send(&out, &request);
    finish_send(&out, &request);
    return;
  }
  bool* heard = allocate(job.size, sizeof(bool));
  heard[root] = true;
  for (int i = 1; i < job.size; i++) {
    struct Message in = incoming(root, size, 0, size);
    MPI_Status status;
    start_receive(&in, MPI_ANY_SOURCE, MPI_ANY_TAG, &request);
    MPI_Wait(&request, &status);
    const int source = status.MPI_SOURCE;
    if (source < 0 || source >= job.size || heard[source]) fail("rank %d was not due", source);
    heard[source] = true;
    expect_instead(&in, source, source, size);
    accept_message(&in, &status);
  }
  free(heard);
}

void check_wildcards(void) {
  for (int i = 0; i < Kinds; i++) {
    gather_from_any_source(i % job.size, size_of(i));
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

static void expect_nothing(int source, int tag) {
  int found = 0;
  MPI_Iprobe(source, tag, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  if (found) fail("a probe found a message with tag %d that should not be there", tag);
}

void check_probe(void) {
  struct Burst out;
  start_burst(&out, Kinds, Kinds);
  for (int i = 0; i < Kinds; i++) {
    struct Message in = incoming(job.previous, size_of(i), i, i);
    MPI_Status status;
    MPI_Probe(in.peer, in.tag, MPI_COMM_WORLD, &status);
    check_envelope(&in, &status);
    // A probe leaves the message in place, and it is the oldest.
    int found = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &found, &status);
    if (!found) fail("the message with tag %d was gone after a probe", in.tag);
    check_envelope(&in, &status);
    expect_nothing(MPI_ANY_SOURCE, UnusedTag);
    receive_now(&in);
    expect_nothing(in.peer, in.tag);
  }
  finish_burst(&out);
}

// No synchronous sends here: Open MPI 4.1 hangs when MPI_Mrecv takes one.
void check_matched_probe(void) {
  struct Burst out;
  struct Message in[Kinds];
  MPI_Message claims[Kinds];
  MPI_Status status;
  start_burst(&out, Kinds, Kinds);
  for (int i = 0; i < Kinds; i++) {
    in[i] = incoming(job.previous, size_of(i), i, i);
    if (i % 2) {
      MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &claims[i], &status);
    } else {
      for (int found = 0; !found;) {
        MPI_Improbe(job.previous, i, MPI_COMM_WORLD, &found, &claims[i], &status);
      }
    }
    check_envelope(&in[i], &status);
    expect_nothing(job.previous, i);
  }
  for (int i = Kinds - 1; i >= 0; i--) {
    MPI_Mrecv(in[i].bytes, in[i].capacity, MPI_BYTE, &claims[i], &status);
    accept_message(&in[i], &status);
  }
  finish_burst(&out);
}

// The message must pass over a cancelled receive and land in the one posted after it.
void check_cancel(void) {
  static const int kSize = 500;
  unsigned char* withdrawn = allocate(kSize, 1);
  struct Message in = incoming(job.previous, kSize, DataTag, 0),
                 out = outgoing(job.next, kSize, DataTag, 0);
  MPI_Request doomed, receive, send;
  MPI_Status status;
  int cancelled = 0;
  MPI_Irecv(withdrawn, kSize, MPI_BYTE, job.previous, DataTag, MPI_COMM_WORLD, &doomed);
  start_receive(&in, in.peer, DataTag, &receive);
  MPI_Cancel(&doomed);
  MPI_Wait(&doomed, &status);
  MPI_Test_cancelled(&status, &cancelled);
  if (!cancelled) fail("a receive that nothing matched was not cancelled");
  signal_previous();
  start_send(&out, &send);
  finish_receive(&in, &receive);
  finish_send(&out, &send);
  for (int i = 0; i < kSize; i++) {
    if (withdrawn[i]) fail("byte %d of a cancelled receive was written", i);
  }
  free(withdrawn);
}
