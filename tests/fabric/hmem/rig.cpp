#include "fabric/hmem/rig.hpp"

#include <algorithm>

namespace hmem {

NodeOptions with_device_memory(NodeOptions options) {
  options = with_rma(options);
  options.memory = Memory::Device;
  options.has_overrides = false;
  return options;
}

NodeOptions Rig::prepare(Reach reach, const NodeOptions& options) {
  require_ib_transport();
  if (reach == Reach::OnTheNode) set_setting("FI_LAZYVERBS_SHM", "1");
  return options;
}

Rig::Rig(Reach reach, const NodeOptions& options)
    : first_(prepare(reach, options)),
      a(first_),
      b(reach == Reach::Itself ? first_ : second_.emplace(on_port(1, options))),
      to_b(a.insert(b.name())) {
  if (&a != &b) b.insert(a.name());
}

void Rig::in_each_placement(Callback<void()> body) {
  using enum Memory;
  for (const auto& [near, far] :
       {std::pair(Device, Device), {Device, Host}, {Host, Device}, {Mixed, Mixed}}) {
    const Note near_note("the near memory", static_cast<uint64_t>(near_ = near));
    const Note far_note("the far memory", static_cast<uint64_t>(far_ = far));
    use_far();
    use_near();
    body();
  }
}

void expect_logged(const std::string& words, Where where) {
  const Note caller(where);
  const std::string log = take_log();
  const Note note("the log says: " + log);
  CHECK_EQ(std::ranges::count(log, '\n'), 1);
  CHECK(log.find(words) != std::string::npos);
}

}  // namespace hmem
