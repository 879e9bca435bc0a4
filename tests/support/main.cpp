// The runner. Each test gets a fresh process, which inherits the environment set here.
#include <criterion/criterion.h>
#include <criterion/internal/ordered-set.h>
#include <criterion/options.h>

#include <cstdlib>
#include <string>

#include "support/info.hpp"
#include "support/ports.hpp"
#include "support/spawning.hpp"

namespace {

// For a hang inside the provider, which no wait of ours can see.
double test_timeout_seconds() {
  const char* wanted = std::getenv("LAZYVERBS_TEST_TIMEOUT");
  return wanted != nullptr ? std::strtod(wanted, nullptr) : 240;
}

// The program is TREE/bin/fabric-tests, and libtool leaves the plugin in TREE/.libs.
std::string plugin_directory() {
  char* program = realpath("/proc/self/exe", nullptr);
  std::string path = program != nullptr ? program : "";
  std::free(program);
  return path.substr(0, path.rfind("/bin/")) + "/.libs";
}

void prepare_environment() {
  setenv("FI_PROVIDER_PATH", plugin_directory().c_str(), 1);
  setenv("FI_PROVIDER", support::provider_name(), 1);
  // Before 1.18.1 the built-in verbs provider opens every device, unless a setting is invalid.
  if (fi_version() < FI_VERSION(1, 19) && !support::is_testing_other_provider()) {
    setenv("FI_VERBS_TX_SIZE", "-1", 1);
  }
  if (support::is_testing_shared_memory()) {
    setenv("FI_LAZYVERBS_DEVICES", "none", 1);
  } else {
    setenv("FI_LAZYVERBS_SHM", "0", 1);
  }
  // Debian's libfabric links PSM, whose signal handlers would hide a crash and write files.
  setenv("IPATH_NO_BACKTRACE", "1", 1);
}

// Criterion 2.4's own --timeout only shortens the timeouts that suites or tests already have.
void limit_test_time(const criterion_test_set& all) {
  for (auto* node = all.suites->first; node != nullptr; node = node->next) {
    const auto* suite = reinterpret_cast<criterion_suite_set*>(node + 1);
    for (auto* inner = suite->tests->first; inner != nullptr; inner = inner->next) {
      reinterpret_cast<criterion_test*>(inner + 1)->data->timeout = test_timeout_seconds();
    }
  }
}

}  // namespace

#ifdef __SANITIZE_ADDRESS__
// GCC 12's ASan takes a plugin's thread-local block for one with glibc 2.19's header if it happens
// to lie 16 bytes into a page, and the leak check then crashes. It finds such blocks anyway, as the
// dynamic linker's.
extern "C" [[gnu::visibility("default"), gnu::no_sanitize("address", "undefined")]] const char*
__asan_default_options() {
  return "intercept_tls_get_addr=0";
}
#endif

// Criterion starts a test by looking up main at run time.
[[gnu::visibility("default")]] int main(int argc, char** argv) {
  prepare_environment();
  support::keep_children_out_of_asan();
  criterion_test_set* tests = criterion_initialize();
  limit_test_time(*tests);
  const bool succeeded =
      criterion_handle_args(argc, argv, true) == 0 || criterion_run_all_tests(tests) != 0;
  criterion_finalize(tests);
  return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
