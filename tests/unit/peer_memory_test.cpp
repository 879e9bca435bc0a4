// What the kernel has for reaching a GPU, and whether FI_HMEM is then offered.
#include "verbs/peer_memory.hpp"

#include <criterion/criterion.h>

#include <filesystem>

#include "support/check.hpp"
#include "unit/made_up_files.hpp"

Test(peer_memory, is_found_in_sysfs) {
  using lazyverbs::PeerMemory;
  const MadeUpFiles sysfs;
  const auto after_adding = [&](const std::string& folder) {
    std::filesystem::create_directories(sysfs.root() + folder + "/holders");
    const PeerMemory found = PeerMemory::of(sysfs.root());
    return found.driver + "," + found.client;
  };
  CHECK_EQ(after_adding("/module/mlx5_ib"), ",");
  CHECK_EQ(after_adding("/module/amdgpu"), "amdgpu,");
  CHECK_EQ(after_adding("/kernel/mm/memory_peers/amdkfd"), "amdgpu,amdkfd");
  CHECK_EQ(after_adding("/module/nvidia"), "nvidia,amdkfd");
  CHECK_EQ(after_adding("/module/nvidia_peermem"), "nvidia,nvidia_peermem");
}

Test(peer_memory, fi_hmem_is_withheld_from_a_program_that_could_not_register) {
  using namespace lazyverbs;
  const auto is_offered = [](const PeerMemory& kernel, const Settings& chosen, bool knows_dmabuf) {
    return obstacle_to_hmem(kernel, chosen, knows_dmabuf) == nullptr;
  };
  const PeerMemory gpu{"nvidia", ""};
  const PeerMemory with_module{"nvidia", "nvidia_peermem"};
  CHECK(is_offered({}, {}, false));
  CHECK(!is_offered(gpu, {}, false));
  CHECK(is_offered(gpu, {}, true));
  CHECK(is_offered(with_module, {}, false));
  CHECK(!is_offered(with_module, {.devices = "none"}, true));
  CHECK(is_offered(gpu, {.devices = "none", .hmem = true}, false));
  CHECK(!is_offered(with_module, {.hmem = false}, true));
}
