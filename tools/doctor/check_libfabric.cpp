#include <dlfcn.h>
#include <glob.h>
#include <link.h>
#include <strings.h>

#include <array>
#include <cstdio>
#include <filesystem>

#include "tools/doctor/checks.hpp"
#include "tools/doctor/child.hpp"
#include "tools/doctor/text.hpp"
#include "verbs/handles.hpp"

namespace lazyverbs::doctor {
namespace {

constexpr const char* kPluginFile = "/liblazyverbs-fi.so";

constexpr const char* kAliasFile = "/liblazyverbs-as-rxm-fi.so";

// The path of a plugin that this process has loaded, or else nothing.
std::string mapped_plugin(std::string file) {
  const int is_found = dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* wanted) {
        std::string& name = *static_cast<std::string*>(wanted);
        if (!std::string_view(object->dlpi_name).ends_with(name)) return 0;
        name = object->dlpi_name;
        return 1;
      },
      &file);
  return is_found != 0 ? file : std::string();
}

// Gives 'v' if libfabric has its verbs provider, or else '-'; the same with 'a' for our alias of
// rxm; and then the plugin's path, unless libfabric has not found it or has unloaded it again.
std::string load_providers() {
  select_only_lazyverbs();
  fi_param* first = nullptr;
  int count = 0;
  if (fi_getparams(&first, &count) != 0) throw std::runtime_error("fi_getparams failed");
  const Owned<fi_param, fi_freeparams> owner(first);
  // Disabled, the verbs provider is in no list, but has left this setting behind.
  const bool has_verbs = std::any_of(first, first + count, [](const fi_param& each) {
    return std::string_view(each.name) == "FI_VERBS_TX_SIZE";
  });
  return std::string{has_verbs ? 'v' : '-', mapped_plugin(kAliasFile).empty() ? '-' : 'a'} +
         mapped_plugin(kPluginFile);
}

// The first copy on libfabric's path, or else in the prefix of this program.
std::string find_plugin_file() {
  std::vector<std::string> directories = split(variable("FI_PROVIDER_PATH"), ":");
  std::error_code unknown;
  const std::string prefix =
      std::filesystem::read_symlink("/proc/self/exe", unknown).parent_path().parent_path();
  directories.push_back(prefix + "/lib*/libfabric");
  directories.push_back(prefix + "/lib/*/libfabric");
  for (const std::string& directory : directories) {
    glob_t matches{};
    const Owned<glob_t, globfree> owner(&matches);
    if (glob((directory + kPluginFile).c_str(), 0, nullptr, &matches) == 0) {
      return matches.gl_pathv[0];
    }
  }
  return {};
}

void explain_missing_plugin(Report& report) {
  const std::string file = find_plugin_file();
  if (file.empty()) {
    return report.add(Severity::Error, "plugin-not-found",
                      "libfabric does not find liblazyverbs-fi.so",
                      "install lazyverbs, and put the plugin's directory in FI_PROVIDER_PATH");
  }
  const Outcome loading = run_in_child([&] {
    if (dlopen(file.c_str(), RTLD_NOW) == nullptr) throw std::runtime_error(dlerror());
    return std::string();
  });
  if (loading.succeeded) {
    report.add(Severity::Error, "plugin-not-found", "libfabric does not find " + file,
               "export FI_PROVIDER_PATH=" + file.substr(0, file.rfind('/')));
  } else {
    report.add(Severity::Error, "plugin-unloadable", "the plugin does not load: " + loading.text,
               "install what is missing, or build lazyverbs against the oldest libfabric in use");
  }
}

// FI_PROVIDER lists the providers to use, or after a ^ those to leave out.
bool filter_admits(const char* name) {
  const std::string filter = variable("FI_PROVIDER");
  const bool is_negated = filter.starts_with('^');
  const std::vector<std::string> names = split(filter.substr(is_negated ? 1 : 0), ",;");
  const bool is_listed = std::ranges::any_of(
      names, [&](const std::string& each) { return strcasecmp(each.c_str(), name) == 0; });
  return names.empty() || is_listed != is_negated;
}

bool is_verbs_disabled() { return std::atoi(variable("FI_VERBS_TX_SIZE").c_str()) < 0; }

// The verbs provider is left out, because it would open devices.
std::string first_provider() {
  setenv("FI_VERBS_TX_SIZE", "-1", 1);
  const Owned<fi_info, fi_freeinfo> hints(fi_allocinfo());
  if (!hints) throw std::bad_alloc();
  hints->ep_attr->type = FI_EP_RDM;
  hints->caps = FI_TAGGED;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  fi_info* first = nullptr;
  if (fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, 0, hints.get(), &first) != 0) return {};
  const Owned<fi_info, fi_freeinfo> owner(first);
  return first->fabric_attr->prov_name;
}

// libfabric asks its own providers before any plugin.
void check_default_provider(bool has_verbs, bool has_alias, Report& report) {
  const auto has_port = [](const Adapter& adapter) {
    return std::ranges::any_of(adapter.ports, [](const Port& port) {
      return port.active && port.routable_address() != nullptr;
    });
  };
  if (has_verbs && !is_verbs_disabled() && filter_admits("verbs") &&
      std::ranges::any_of(report.adapters, has_port)) {
    report.default_provider = "verbs;ofi_rxm";
  } else if (const Outcome first = run_in_child(first_provider); first.succeeded) {
    report.default_provider = first.text;
  }
  if (!filter_admits("lazyverbs") || report.default_provider.empty() ||
      report.default_provider.starts_with("lazyverbs") ||
      (has_alias && report.default_provider == "verbs;ofi_rxm"))
    return;
  report.add(Severity::Warning, "other-provider-first",
             "a program that names no provider gets " + report.default_provider + ", not lazyverbs",
             "export FI_PROVIDER=lazyverbs");
}

void describe_alias(Report& report) {
  report.add(
      Severity::Note, "rxm-alias",
      "verbs;ofi_rxm is lazyverbs here, and libfabric's own ofi_rxm is hidden, also over tcp",
      "give every process that talks to this one the same FI_PROVIDER_PATH; to have rxm back, take "
      "lazyverbs-as-rxm out of it");
  if (filter_admits("verbs")) return;
  report.add(Severity::Warning, "rxm-alias-excluded",
             "FI_PROVIDER=" + variable("FI_PROVIDER") + " leaves out the name verbs;ofi_rxm",
             "export FI_PROVIDER=verbs,lazyverbs");
}

void check_built_in_verbs(Report& report) {
  if (is_verbs_disabled()) return;
  std::array<int, 3> version{};
  std::sscanf(report.libfabric_version.c_str(), "%d.%d.%d", &version[0], &version[1], &version[2]);
  if (version < std::array{1, 18, 1}) {
    report.add(Severity::Warning, "verbs-opens-devices",
               "the verbs provider of libfabric " + report.libfabric_version +
                   " opens every device in every process, whatever FI_PROVIDER says",
               "export FI_VERBS_TX_SIZE=-1, which disables it, or use libfabric 1.18.1 or later");
  } else if (filter_admits("verbs")) {
    report.add(Severity::Note, "verbs-opens-devices",
               "libfabric's verbs provider opens every device for a program that names no provider",
               "export FI_PROVIDER=lazyverbs");
  }
}

}  // namespace

void check_libfabric(Report& report) {
  const int unused = 0;
  report.libfabric_version = fi_tostr(&unused, FI_TYPE_VERSION);
  const Outcome loading = run_in_child(load_providers);
  const bool has_loaded = loading.succeeded && loading.text.size() >= 2;
  const bool has_alias = has_loaded && loading.text[1] == 'a';
  if (!filter_admits("lazyverbs") && !(has_alias && filter_admits("verbs"))) {
    report.add(Severity::Error, "provider-excluded",
               "FI_PROVIDER=" + variable("FI_PROVIDER") + " leaves lazyverbs out",
               "export FI_PROVIDER=lazyverbs, after any conda environment has been activated");
  }
  if (!has_loaded) {
    return report.add(Severity::Error, "plugin-unloadable",
                      "libfabric fails while it loads its providers: " + loading.text,
                      "run FI_LOG_LEVEL=debug fi_info -l, and remove the plugin that it stops at");
  }
  report.plugin = loading.text.substr(2);
  if (report.plugin.empty()) explain_missing_plugin(report);
  if (loading.text.front() == 'v') check_built_in_verbs(report);
  if (has_alias) describe_alias(report);
  check_default_provider(loading.text.front() == 'v', has_alias, report);
}

}  // namespace lazyverbs::doctor
