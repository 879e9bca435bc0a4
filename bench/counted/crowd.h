// Many endpoints that only poll, in a process that callgrind does not follow.
#pragma once

#include "../common/rdm.h"

enum { CrowdSize = 256 };

// Starts this program again with the one word "serve_crowd".
void crowd_start(char names[CrowdSize][RdmNameSize]);
void crowd_pause(void);
// Does nothing if there is no crowd.
void crowd_end(void);
// What that process runs.
__attribute__((noreturn)) void crowd_serve(void);
