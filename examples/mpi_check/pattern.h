// Test data. Each byte depends on its position and on a key that names the message.
#pragma once

#include <stdint.h>

// Differs between phases too, so that a left-over message never passes for a new one.
uint64_t pattern_key(int source, int destination, int serial);

void pattern_fill(unsigned char* bytes, int size, uint64_t key);
// Makes every byte differ from the pattern, so that one which never arrives is noticed.
void pattern_poison(unsigned char* bytes, int size, uint64_t key);
// Fails the job at the first byte that differs.
void pattern_check(const unsigned char* bytes, int size, uint64_t key);
