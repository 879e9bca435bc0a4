// How far apart the cores of two processes on one machine are. A hypervisor may move its processors
// between cores that share a cache and cores that do not, which changes latency several times over.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Gives both ends the leader's number.
typedef size_t Agree(size_t ours);

// Both ends make each of these calls together. Without this one, nothing is measured.
void distance_open(bool leads, Agree* agree);
void distance_begin_run(void);
// False if the processors have moved since the run began, and it is worth repeating. Otherwise the
// leader reports the distance, which holds for the figures that it reports next.
bool distance_end_run(size_t size);
