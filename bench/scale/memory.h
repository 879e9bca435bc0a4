// What this process holds, in bytes.
#pragma once

struct Memory {
  double heap;      // Handed out by malloc, touched or not.
  double resident;  // Touched, without the pages of programs and libraries.
  double pinned;
};

// The bytes on a line of /proc such as "VmPin:  4 kB", or 0 if it has another label.
double memory_bytes_of(const char* label, const char* line);
struct Memory memory_now(void);
struct Memory memory_since(struct Memory before);
