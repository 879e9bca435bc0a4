#include "support/kernel_counts.hpp"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "support/check.hpp"
#include "support/files.hpp"
#include "support/ports.hpp"
#include "support/shared_memory.hpp"

namespace support {
namespace {

// One run for all kinds, because starting a program is slow under emulation.
constexpr const char* kListCommand =
    "PATH=$PATH:/usr/sbin:/sbin; "
    "printf 'resource show %s\\n' ctx pd cq srq mr qp cm_id | rdma -b /dev/stdin";

// Such as "dev rxe0 pdn 3 users 2 ctxn 1 pid 412 comm fabric-tests".
class Line {
 public:
  explicit Line(const char* text) : text_(std::string(" ") + text) {}

  [[nodiscard]] std::string field(const std::string& name) const {
    const size_t found = text_.find(" " + name + " ");
    if (found == std::string::npos) return "";
    const size_t start = found + name.size() + 2;
    return text_.substr(start, text_.find_first_of(" /\n", start) - start);
  }

  [[nodiscard]] bool has(const std::string& name) const { return !field(name).empty(); }

  // Numbers are unique only within a device.
  [[nodiscard]] std::string id(const std::string& number) const {
    return field("dev") + field("link") + ":" + field(number);
  }

 private:
  std::string text_;
};

std::vector<Line> list_resources() {
  // Such a kernel may lack the socket that the command needs.
  if (find_paths("/sys/class/infiniband/*").empty()) return {};
  // The shell cannot load a sanitized wrapper, and this process has it already.
  unsetenv("LD_PRELOAD");
  FILE* output = popen(kListCommand, "re");
  CHECK(output != nullptr);
  std::vector<Line> lines;
  char text[1024];
  while (std::fgets(text, sizeof text, output) != nullptr) lines.emplace_back(text);
  const Note note(kListCommand);
  CHECK_EQ(pclose(output), 0);
  return lines;
}

std::set<std::string> our_thread_ids() {
  std::set<std::string> ids;
  for (const std::string& path : find_paths("/proc/self/task/*")) ids.insert(last_component(path));
  return ids;
}

// A line also names the objects that its own depends on, so the order matters.
size_t& counter_for(const Line& line, Resources& resources) {
  if (line.has("cm-idn")) return resources.cm_ids;
  if (line.has("srqn")) return resources.srqs;
  if (line.has("lqpn")) return resources.qps;
  if (line.has("mrn")) return resources.regions;
  if (line.has("cqn")) return resources.cqs;
  CHECK(line.has("pdn"));
  return resources.pds;
}

}  // namespace

size_t open_contexts() {
  size_t count = 0;
  for (const std::string& path : find_paths("/proc/self/fd/*")) {
    char target[64] = "";
    if (readlink(path.c_str(), target, sizeof target - 1) < 0) continue;
    if (std::string_view(target).starts_with("/dev/infiniband/uverbs")) ++count;
  }
  return count;
}

size_t pinned_bytes() {
  constexpr std::string_view kLabel = "VmPin:";
  const std::string status = read_file("/proc/self/status");
  const size_t found = status.find(kLabel);
  CHECK(found != std::string::npos);
  return std::strtoul(&status[found + kLabel.size()], nullptr, 10) * 1024;
}

Resources ResourceCounter::count() {
  const std::vector<Line> lines = list_resources();
  const std::set<std::string> threads = our_thread_ids();
  for (const Line& line : lines) {
    if (line.has("ctxn") && threads.contains(line.field("pid"))) {
      our_contexts_.insert(line.id("ctxn"));
    }
  }

  Resources resources;
  std::set<std::string> our_pds;
  std::set<std::string> pds_with_qps;
  for (const Line& line : lines) {
    const bool is_ours = threads.contains(line.field("pid")) ||
                         our_contexts_.contains(line.id("ctxn")) ||
                         our_pds.contains(line.id("pdn"));
    const bool is_context = line.has("ctxn") && !line.has("pdn") && !line.has("cqn");
    if (!is_ours || is_context) continue;
    size_t& counter = counter_for(line, resources);
    ++counter;
    if (&counter == &resources.pds) our_pds.insert(line.id("pdn"));
    if (&counter == &resources.qps) pds_with_qps.insert(line.id("pdn"));
  }
  resources.pds_with_qps = pds_with_qps.size();
  resources.segments = mapped_segments().size();
  resources.shared_mappings = count_shared_mappings();
  resources.sockets = count_local_sockets(false);
  resources.listeners = count_local_sockets(true);
  return resources;
}

void Resources::expect_connections(size_t ends, Where where) const {
  const Note note(where);
  const size_t local = is_testing_shared_memory() ? ends : 0;
  CHECK_EQ(qps, ends - local);
  CHECK_EQ(segments, local);
  CHECK_EQ(sockets, local);
}

void Resources::expect_none(Where where) const {
  const Note note(where);
  expect_connections(0);
  CHECK_EQ(pds, 0);
  CHECK_EQ(cqs, 0);
  CHECK_EQ(srqs, 0);
  CHECK_EQ(regions, 0);
  CHECK_EQ(cm_ids, 0);
  CHECK_EQ(listeners, 0);
  CHECK_EQ(shared_mappings, 0);
}

}  // namespace support
