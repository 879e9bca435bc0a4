#include "tools/doctor/survey.hpp"

#include <unistd.h>

#include <filesystem>

#include "tools/doctor/text.hpp"
#include "verbs/sysfs.hpp"

namespace lazyverbs::doctor {
namespace {

Adapter& adapter_named(std::vector<Adapter>& adapters, const std::string& name) {
  const auto known = std::ranges::find(adapters, name, &Adapter::name);
  return known != adapters.end() ? *known : adapters.emplace_back(Adapter{name, {}, {}, {}});
}

std::vector<Adapter> list_adapters(const Settings& chosen) {
  std::vector<Adapter> adapters;
  for (const Port& port : list_ports(chosen)) {
    adapter_named(adapters, port.device_name).ports.push_back(port);
  }
  // The kernel may have devices that libibverbs leaves out.
  for (const std::string& name : sysfs::list_directory("/sys/class/infiniband")) {
    adapter_named(adapters, name);
  }
  const std::string nodes = "/sys/class/infiniband_verbs/";
  for (const std::string& node : sysfs::list_directory(nodes)) {
    const std::string name = sysfs::read_line(nodes + node + "/ibdev");
    if (!name.empty()) adapter_named(adapters, name).node = "/dev/infiniband/" + node;
  }
  return adapters;
}

// What a process has open. Nothing if this user may not look.
std::optional<std::vector<std::string>> open_files(const std::string& process) {
  const std::string directory = process + "/fd/";
  if (access(directory.c_str(), R_OK) != 0 && errno == EACCES) return std::nullopt;
  std::vector<std::string> paths;
  for (const std::string& descriptor : sysfs::list_directory(directory)) {
    std::error_code error;
    paths.push_back(std::filesystem::read_symlink(directory + descriptor, error));
    if (error == std::errc::permission_denied) return std::nullopt;
  }
  return paths;
}

// libibverbs opens the device's node once for each context.
void find_holders(Report& report) {
  for (const std::string& entry : sysfs::list_directory("/proc")) {
    const pid_t pid = std::atoi(entry.c_str());
    if (pid <= 0) continue;
    const std::string process = "/proc/" + entry;
    const auto files = open_files(process);
    if (!files) {
      ++report.hidden_processes;
      continue;
    }
    for (Adapter& adapter : report.adapters) {
      const auto contexts = static_cast<size_t>(std::ranges::count(*files, adapter.node));
      if (adapter.node.empty() || contexts == 0) continue;
      const auto uid = std::strtoul(line_after(process + "/status", "Uid:").c_str(), nullptr, 10);
      adapter.holders.push_back(
          {pid, static_cast<uid_t>(uid), sysfs::read_line(process + "/comm"), contexts});
    }
  }
}

}  // namespace

void survey_adapters(const Settings& chosen, Report& report) {
  report.adapters = list_adapters(chosen);
  if (!report.adapters.empty()) find_holders(report);
}

}  // namespace lazyverbs::doctor
