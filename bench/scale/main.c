// Runs one scale test over the provider in FI_PROVIDER.
#include <stdlib.h>
#include <string.h>

#include "job.h"
#include "tests.h"

static const struct {
  const char* name;
  void (*run)(size_t count);
  size_t least, most;
} tests[] = {{"av", test_address_vector, 1, 10000000},
             {"bare", test_bare_connection, 1, MaxRanks},
             {"star", test_star, 1, MaxRanks - 1},
             {"all-to-all", test_all_to_all, 2, MaxRanks},
             {"node", test_node, 2, 256},
             {"first-contact", test_first_contact, 2, 512},
             {"ring", test_ring, 2, MaxRanks},
             {"flood", test_flood, 1, 256},
             {"directed", test_directed, 1, MaxRanks - 1},
             {"cancel", test_cancel, 1, 1000000},
             {"stopped", test_stopped, 1, MaxRanks - 2},
             {"workers", test_workers, 2, 256},
             {"contexts", test_contexts, 2, 256}};

int main(int argc, char** argv) {
  for (size_t i = 0; argc == 3 && i < sizeof tests / sizeof *tests; i++) {
    if (strcmp(argv[1], tests[i].name) != 0) continue;
    tests[i].run(parse_count(argv[2], tests[i].least, tests[i].most));
    return EXIT_SUCCESS;
  }
  fail("usage", "scale TEST COUNT; see bench/scale/run-scale --help");
}
