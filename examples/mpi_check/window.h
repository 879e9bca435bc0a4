// Memory that every rank exposes: a slot of bytes for each rank, and a few words for atomics.
#pragma once

#include <mpi.h>
#include <stdint.h>

enum WindowKind { WindowCreated, WindowAllocated, WindowDynamic };

enum { WindowWords = 1024 };

struct Window {
  MPI_Win handle;
  enum WindowKind kind;
  int slot_size;
  int64_t* words;    // Zero at first. The slots follow them.
  MPI_Aint* starts;  // By rank. Zero unless the window is dynamic.
};

// These are collective.
struct Window open_window(enum WindowKind kind, int slot_size);
void close_window(struct Window* window);

// Where this rank keeps what `origin` puts.
unsigned char* local_slot(const struct Window* window, int origin);

// Displacements in the window of `target`. The slot is this rank's.
MPI_Aint remote_slot(const struct Window* window, int target);
MPI_Aint remote_word(const struct Window* window, int target, int index);
