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
