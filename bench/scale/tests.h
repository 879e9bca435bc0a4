// The scale tests; bench/scale/run-scale --help gives the method of each.
#pragma once

#include <stddef.h>

void test_address_vector(size_t addresses);
void test_bare_connection(size_t connections);
void test_star(size_t peers);
void test_all_to_all(size_t endpoints);
void test_node(size_t ranks);
void test_first_contact(size_t ranks);
void test_ring(size_t endpoints);
void test_flood(size_t senders);
void test_directed(size_t peers);
void test_cancel(size_t receives);
void test_stopped(size_t peers);
void test_workers(size_t count);
void test_contexts(size_t count);
