// Every rank calls each phase. One that returns has passed on that rank.
#pragma once

// delivery.c
void check_all_pairs(void);
void check_expected(void);
void check_unexpected(void);
void check_synchronous(void);
void check_self(void);

// matching.c
void check_order(void);
void check_wildcards(void);
void check_probe(void);
void check_matched_probe(void);
void check_cancel(void);

// collectives.c
void check_collectives(void);

// epochs.c
void check_fence(void);
void check_post_start(void);
void check_locks(void);
void check_dynamic(void);

// atomics.c
void check_accumulate(void);
void check_fetch_and_op(void);
void check_compare_and_swap(void);

// threads.c
void check_threads(void);
