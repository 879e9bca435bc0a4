// The first GPU of NVIDIA's driver or of AMD's runtime, which is loaded at run time. A failure ends
// the program.
#pragma once

#include <rdma/fi_domain.h>
#include <stddef.h>

// Exit statuses.
enum { Failed = 1, NotRun = 2 };

// Gives what libfabric calls its memory.
enum fi_hmem_iface gpu_open(void);

// Whole pages, which last until the program ends.
char* gpu_allocate(size_t size);

// Both wait until the bytes are there.
void gpu_write(char* to, const char* from, size_t size);
void gpu_read(char* to, const char* from, size_t size);

// A dma-buf of a whole allocation, or -1 if the driver makes none.
int gpu_export(char* allocation, size_t size);
