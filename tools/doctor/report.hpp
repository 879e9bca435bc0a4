// All that one run has learnt.
#pragma once

#include <sys/types.h>

#include <algorithm>
#include <string>
#include <vector>

#include "verbs/inventory.hpp"

namespace lazyverbs::doctor {

enum class Severity : uint8_t { Note, Warning, Error };

inline const char* name_of(Severity severity) {
  if (severity == Severity::Note) return "note";
  return severity == Severity::Warning ? "warning" : "error";
}

struct Finding {
  Severity severity;
  // Scripts match it, so it never changes. lazyverbs-doctor(1) lists them all.
  const char* id;
  std::string problem;
  std::string remedy;
};

struct Holder {
  pid_t pid = 0;
  uid_t uid = 0;
  std::string command;
  size_t contexts = 0;
};

struct Adapter {
  std::string name;
  // Its path under /dev, or empty if the kernel gives it none.
  std::string node;
  // None if libibverbs does not list the device.
  std::vector<Port> ports;
  std::vector<Holder> holders;
};

struct PassedLoopback {
  std::string domain;
  size_t bytes = 0;
};

// What a job gets that asks for RDM endpoints, and names no port.
struct NetworkChoice {
  // The first is the one that a rank on these processors takes.
  std::vector<Port> offered;
  std::vector<Port> passed_over;
  // Those that FI_LAZYVERBS_RAILS adds to the first.
  std::vector<Port> further_rails;
};

struct Report {
  Settings settings;
  std::string libfabric_version;
  // Empty if libfabric does not load it.
  std::string plugin;
  // What a program gets that asks for tagged RDM endpoints and names no provider. Empty if nothing.
  std::string default_provider;
  std::vector<Adapter> adapters;
  // Those whose descriptors this user cannot see, so that they may hold contexts too.
  size_t hidden_processes = 0;
  NetworkChoice network;
  std::vector<PassedLoopback> loopbacks;
  std::vector<Finding> findings;

  void add(Severity severity, const char* id, std::string problem, std::string remedy) {
    findings.push_back({severity, id, std::move(problem), std::move(remedy)});
  }
  size_t count(Severity severity) const {
    return static_cast<size_t>(std::ranges::count(findings, severity, &Finding::severity));
  }
};

}  // namespace lazyverbs::doctor
