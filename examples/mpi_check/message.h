// The buffer at either end of one checked point-to-point message.
#pragma once

#include <mpi.h>
#include <stdint.h>

struct Message {
  unsigned char* bytes;  // Not aligned, and between guards that show a write out of bounds.
  int size;
  int capacity;  // What a receive may offer. Bytes past `size` must stay untouched all the same.
  int peer, tag;
  uint64_t key, guard_key;
};

// Both ends name the same size, tag and serial. The serial tells apart messages with one tag.
struct Message outgoing(int destination, int size, int tag, int serial);
struct Message incoming(int source, int size, int tag, int serial);
// For a wildcard receive, whose sender is known only afterwards.
void expect_instead(struct Message* message, int source, int tag, int serial);

void start_send(const struct Message* message, MPI_Request* request);
// `source` and `tag` may be wildcards.
void start_receive(const struct Message* message, int source, int tag, MPI_Request* request);

// Checks that a status from a probe or a receive describes this message.
void check_envelope(const struct Message* message, const MPI_Status* status);

// These check the bytes and free the buffer.
void finish_send(struct Message* message, MPI_Request* request);
void finish_receive(struct Message* message, MPI_Request* request);
void accept_message(struct Message* message, const MPI_Status* status);
