#include "message.h"

#include <stdlib.h>

#include "job.h"
#include "pattern.h"

// Odd, so that messages start off a word boundary.
enum { GuardSize = 67 };

static struct Message guarded(int peer, int size, int tag, uint64_t key) {
  unsigned char* block = allocate(1, GuardSize + size + GuardSize);
  pattern_fill(block, GuardSize, ~key);
  pattern_fill(block + GuardSize + size, GuardSize, ~key);
  return (struct Message){.bytes = block + GuardSize,
                          .size = size,
                          .capacity = size + GuardSize / 2,
                          .peer = peer,
                          .tag = tag,
                          .key = key,
                          .guard_key = ~key};
}

static void check_and_free(struct Message* message) {
  pattern_check(message->bytes, message->size, message->key);
  pattern_check(message->bytes - GuardSize, GuardSize, message->guard_key);
  pattern_check(message->bytes + message->size, GuardSize, message->guard_key);
  free(message->bytes - GuardSize);
  message->bytes = NULL;
}

struct Message outgoing(int destination, int size, int tag, int serial) {
  struct Message message =
      guarded(destination, size, tag, pattern_key(job.rank, destination, serial));
  pattern_fill(message.bytes, size, message.key);
  return message;
}

struct Message incoming(int source, int size, int tag, int serial) {
  struct Message message = guarded(source, size, tag, pattern_key(source, job.rank, serial));
  pattern_poison(message.bytes, size, message.key);
  return message;
}

void expect_instead(struct Message* message, int source, int tag, int serial) {
  message->peer = source;
  message->tag = tag;
  message->key = pattern_key(source, job.rank, serial);
}

void start_send(const struct Message* message, MPI_Request* request) {
  MPI_Isend(message->bytes, message->size, MPI_BYTE, message->peer, message->tag, MPI_COMM_WORLD,
            request);
}

void start_receive(const struct Message* message, int source, int tag, MPI_Request* request) {
  MPI_Irecv(message->bytes, message->capacity, MPI_BYTE, source, tag, MPI_COMM_WORLD, request);
}

void check_envelope(const struct Message* message, const MPI_Status* status) {
  int size = 0;
  MPI_Get_count(status, MPI_BYTE, &size);
  if (size != message->size || status->MPI_SOURCE != message->peer ||
      status->MPI_TAG != message->tag) {
    fail("got %d bytes with tag %d from rank %d, not %d bytes with tag %d from rank %d", size,
         status->MPI_TAG, status->MPI_SOURCE, message->size, message->tag, message->peer);
  }
}

void accept_message(struct Message* message, const MPI_Status* status) {
  check_envelope(message, status);
  check_and_free(message);
}

void finish_send(struct Message* message, MPI_Request* request) {
  MPI_Wait(request, MPI_STATUS_IGNORE);
  check_and_free(message);
}

void finish_receive(struct Message* message, MPI_Request* request) {
  MPI_Status status;
  MPI_Wait(request, &status);
  accept_message(message, &status);
}
