// The loops that take completions. A path includes this after it defines `sender`, `receiver` and
// take_completions(), so that they are inlined and the loops cost the same on every path.
#pragma once

#include "probe.h"

static inline void finish_window(int sends_due, int receives_due) {
  do {
    int taken = 0;
    let_traffic_settle();
    while (receives_due > 0 && (taken = take_completions(&receiver))) receives_due -= taken;
    // The receiver's poll has only now sent the acknowledgement.
    if (awaits_delivery) let_message_settle();
    while ((taken = take_completions(&sender))) sends_due -= taken;
  } while (sends_due > 0 || receives_due > 0);
}

// The target is polled too, since on some paths it does the writing.
static inline void finish_writes(const volatile struct Window* window, int writes_due) {
  do {
    int taken = 0;
    // On one node, a sleep would let the target's async thread serve the writes, uncounted.
    if (!is_local) let_traffic_settle();
    take_completions(&receiver);
    while ((taken = take_completions(&sender))) writes_due -= taken;
  } while (writes_due > 0 || window->in[WindowSize - 1] != window->out[WindowSize - 1]);
}

static void poll_empty(void) {
  for (int i = 0; i < Operations; i++) take_completions(&sender);
}
