// lazyverbs-doctor: says whether the provider will work on this node, and what to do if not.
#include <iostream>
#include <span>
#include <stdexcept>

#include "tools/doctor/checks.hpp"
#include "tools/doctor/output.hpp"
#include "tools/doctor/survey.hpp"
#include "util/version.hpp"

namespace lazyverbs::doctor {
namespace {

constexpr int kHealthy = 0;
constexpr int kNotHealthy = 1;
constexpr int kNotChecked = 2;

constexpr const char* kUsage = R"(usage: lazyverbs-doctor [--json] [--loopback] [--strict]

Checks whether the lazyverbs provider will work for this user, in this environment.

  --json      print one JSON object
  --loopback  move checked data through each port; without this, no device is opened
  --strict    count warnings as errors
  --version   print the version

Exit status: 0 healthy, 1 not healthy, 2 not checked. See lazyverbs-doctor(1).
)";

struct Options {
  bool json = false;
  bool loopback = false;
  bool strict = false;
  bool help = false;
  bool version = false;
};

Options parse_options(std::span<char*> arguments) {
  Options options;
  for (const std::string_view argument : arguments) {
    if (argument == "--json") {
      options.json = true;
    } else if (argument == "--loopback") {
      options.loopback = true;
    } else if (argument == "--strict") {
      options.strict = true;
    } else if (argument == "--help" || argument == "-h") {
      options.help = true;
    } else if (argument == "--version") {
      options.version = true;
    } else {
      throw std::invalid_argument("unknown argument '" + std::string(argument) + "'; see --help");
    }
  }
  return options;
}

Settings check_settings(Report& report) {
  Settings chosen;
  define_settings();
  for (std::string& complaint : read_settings(chosen)) {
    report.add(Severity::Warning, "setting", std::move(complaint),
               "correct or unset it; fi_lazyverbs(7) lists the settings");
  }
  if (chosen.selects_no_device() && !chosen.shared_memory) {
    report.add(Severity::Error, "setting",
               "FI_LAZYVERBS_DEVICES=none and FI_LAZYVERBS_SHM=0 leave no transport", "unset one");
  }
  return chosen;
}

Report examine(const Options& options) {
  Report report;
  survey_adapters({}, report);
  check_libfabric(report);
  const Settings& chosen = report.settings = check_settings(report);
  // The connectors follow the settings, which can be read only after libfabric's checks.
  if (chosen.wireup || !chosen.interface.empty()) survey_adapters(chosen, report);
  if (!chosen.selects_no_device()) {
    check_adapters(chosen, report);
    check_network(chosen, report);
    check_limits(chosen, report);
    check_device_memory(chosen, options.loopback, report);
  }
  check_kernel(chosen, report);
  if (options.loopback) check_loopback(chosen, report);
  return report;
}

int run(const Options& options) {
  bool is_healthy = true;
  if (options.help) {
    std::cout << kUsage;
  } else if (options.version) {
    std::cout << "lazyverbs-doctor " << kMajorVersion << '.' << kMinorVersion << '\n';
  } else {
    const Report report = examine(options);
    is_healthy = report.count(Severity::Error) == 0 &&
                 (!options.strict || report.count(Severity::Warning) == 0);
    (options.json ? print_json : print_text)(std::cout, report, is_healthy);
  }
  if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
  return is_healthy ? kHealthy : kNotHealthy;
}

}  // namespace
}  // namespace lazyverbs::doctor

int main(int argc, char** argv) {
  using namespace lazyverbs::doctor;
  try {
    return run(parse_options({argv + 1, argv + argc}));
  } catch (const std::exception& failure) {
    std::cerr << "lazyverbs-doctor: " << failure.what() << '\n';
    return kNotChecked;
  }
}
