// Adds up, over a job's processes, the memory through which providers reach ranks on the same node.
#pragma once

#include <stddef.h>

struct Census;

// Before the processes are forked.
struct Census* census_create(void);
void census_add_this_process(struct Census* census);
void census_report(struct Census* census, size_t ranks);
