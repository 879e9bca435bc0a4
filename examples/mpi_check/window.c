#include "window.h"

#include <stdlib.h>
#include <string.h>

#include "job.h"

enum { WordSize = sizeof(int64_t), WordBytes = WindowWords * WordSize };

struct Window open_window(enum WindowKind kind, int slot_size) {
  struct Window window = {
      .kind = kind, .slot_size = slot_size, .starts = allocate(job.size, sizeof(MPI_Aint))};
  const int size = WordBytes + (job.size * slot_size);
  if (kind == WindowAllocated) {
    MPI_Win_allocate(size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window.words, &window.handle);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, job.rank, 0, window.handle);
    memset(window.words, 0, (size_t)size);
    MPI_Win_unlock(job.rank, window.handle);
    MPI_Barrier(MPI_COMM_WORLD);
    return window;
  }
  window.words = allocate(size, 1);
  if (kind == WindowCreated) {
    MPI_Win_create(window.words, size, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window.handle);
    return window;
  }
  MPI_Aint start = 0;
  MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window.handle);
  MPI_Win_attach(window.handle, window.words, size);
  MPI_Get_address(window.words, &start);
  MPI_Allgather(&start, 1, MPI_AINT, window.starts, 1, MPI_AINT, MPI_COMM_WORLD);
  return window;
}

void close_window(struct Window* window) {
  if (window->kind == WindowDynamic) {
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_detach(window->handle, window->words);
  }
  MPI_Win_free(&window->handle);
  if (window->kind != WindowAllocated) free(window->words);
  free(window->starts);
}

static MPI_Aint slot_offset(const struct Window* window, int origin) {
  return WordBytes + ((MPI_Aint)origin * window->slot_size);
}

unsigned char* local_slot(const struct Window* window, int origin) {
  return (unsigned char*)window->words + slot_offset(window, origin);
}

MPI_Aint remote_slot(const struct Window* window, int target) {
  return window->starts[target] + slot_offset(window, job.rank);
}

MPI_Aint remote_word(const struct Window* window, int target, int index) {
  return window->starts[target] + ((MPI_Aint)index * WordSize);
}
