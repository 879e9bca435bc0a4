// The scale tests; bench/scale/run-scale --help gives the method of each.
#pragma once

#include <stddef.h>

void test_address_vector(size_t addresses);
void test_bare_connection(size_t connections);
void test_star(size_t peers);
void test_all_to_all(size_t endpoints);
void test_node(size_t ranks);
