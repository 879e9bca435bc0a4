// The TCP connection over which the two ends trade names and keep in step, outside the timed loops.
#pragma once

#include <stddef.h>

void channel_listen(const char* host, const char* port);
// Waits for the listener to appear.
void channel_connect(const char* host, const char* port);
// Sends `ours` and receives as much into `theirs`, calling `idle` while it waits.
void channel_trade(const void* ours, void* theirs, size_t size, void (*idle)(void));
