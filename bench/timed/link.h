// What the timed tests need of a transport: tagged messages to one peer. Each back end defines it.
#pragma once

#include <stddef.h>

// A lane is a tag. Each may have MaxWindow sends and as many receives under way.
enum Lane { DataLane, SignalLane, Lanes };
enum { MaxWindow = 64, LinkNameSize = 16384 };

// Operations that have not completed.
struct Pending {
  int sends, receives;
};
extern struct Pending link_pending[Lanes];

void link_open(char name[LinkNameSize]);
void link_connect(const char peer[LinkNameSize]);
void link_report_version(void);
void link_send(enum Lane lane, const void* data, size_t size);
void link_receive(enum Lane lane, void* data, size_t size);
void link_progress(void);
void link_close(void);
