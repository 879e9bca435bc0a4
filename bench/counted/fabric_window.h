// The window loop of the libfabric paths, which include this after they define post_receive(),
// try_send() and what completions.h needs.
#pragma once

#include "../common/fabric_call.h"
#include "completions.h"

struct Due {
  int sends, receives;
};

// Says whether a send must be tried again, having made room for it.
ALWAYS_INLINE bool must_retry(ssize_t result, struct Due* due) {
  if (result == 0) return false;
  if (result != -FI_EAGAIN) check("sending", result);
  due->sends -= take_completions(&sender);
  due->receives -= take_completions(&receiver);
  return true;
}

static void move_window(struct Window* window, enum SendKind kind) {
  struct Due due = {.sends = kind == Inject ? 0 : WindowSize, .receives = WindowSize};
  for (uint64_t i = 0; i < WindowSize; i++) post_receive(&window->in[i], i);
  for (uint64_t i = 0; i < WindowSize; i++) {
    while (must_retry(try_send(&window->out[i], i, kind), &due)) continue;
  }
  finish_window(due.sends, due.receives);
}
