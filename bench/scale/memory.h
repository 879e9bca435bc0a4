// What this process holds, in bytes.
#pragma once

struct Memory {
  double heap;      // Handed out by malloc, touched or not.
  double resident;  // Touched, without the pages of programs and libraries.
  double pinned;
};

// Of the mappings through which providers talk to ranks on the same node.
struct SharedMemory {
  double proportional;  // Each touched page, divided by the processes that map it.
  double largest_mapping;
};

struct Memory memory_now(void);
struct Memory memory_since(struct Memory before);
struct SharedMemory shared_memory_now(void);
