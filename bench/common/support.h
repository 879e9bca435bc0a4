// Failing, allocating, reading numbers and the clock, and reporting: what every benchmark needs.
#pragma once

#include <stddef.h>

__attribute__((noreturn)) void fail(const char* what, const char* why);
// Fails with errno's text.
__attribute__((noreturn)) void fail_call(const char* call);

// Zeroed and aligned to a page.
void* allocate(size_t size);
// Zeroed, and shared with processes that are forked later.
void* allocate_shared(size_t size);
// To the hard limits on descriptors and locked memory, for a process that stands in for many.
void lift_limits(void);
size_t parse_count(const char* text, size_t least, size_t most);
double seconds_now(void);
// The time of the fastest of so many calls, since anything else that runs only adds time.
double fastest_seconds(int calls, void (*batch)(void* argument), void* argument);

// Prints "METRIC <tab> AT <tab> VALUE", where AT is the size or the count that it was measured at.
void report(const char* metric, size_t at, double value);
void report_version(const char* version);
