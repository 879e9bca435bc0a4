// What the threaded test needs of a library. Each back end defines it.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum { WorkerNameSize = 16384 };

enum Threading {
  // The process has one thread and one worker.
  OneThread,
  // Each worker has a thread of its own, and the library is told so.
  ThreadForEach,
  // Any thread may use any worker.
  AnyThread,
};

// An endpoint with its queue.
struct Worker;

struct Receive {
  void* library[8];
  uint64_t word;
  // Set by whichever thread sees it complete.
  atomic_bool is_done;
};

void library_open(enum Threading threading);
void library_report_version(void);

struct Worker* worker_open(char name[WorkerNameSize]);
void worker_connect(struct Worker* worker, const char peer[WorkerNameSize]);
// The word stays as it is until the process ends.
void worker_send(struct Worker* worker, uint64_t tag, const uint64_t* word);
void worker_receive(struct Worker* worker, uint64_t tag, struct Receive* receive);
void worker_progress(struct Worker* worker);
void worker_close(struct Worker* worker);
