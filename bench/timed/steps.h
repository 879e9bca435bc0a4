// Counts what a ping-pong over a device does beside its instructions.
#pragma once

#include <stddef.h>

struct Steps {
  // Sent by all devices of this machine, as far as their drivers count them.
  double packets;
  // This process's calls of the read and write kinds, which ring a software device's doorbells.
  double system_calls;
  // How often one of its threads has gone to sleep.
  double sleeps;
};

struct Steps steps_now(void);
// Reports the steps since `before` for each of so many round trips.
void steps_report(struct Steps before, size_t size, size_t round_trips);
