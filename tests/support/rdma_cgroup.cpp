#include "support/rdma_cgroup.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include "support/check.hpp"
#include "support/files.hpp"
#include "support/user.hpp"

namespace support {

RdmaCgroup::RdmaCgroup() : path_("/sys/fs/cgroup/lazyverbs-test-" + std::to_string(getpid())) {
  require_root();
  if (read_file("/sys/fs/cgroup/cgroup.subtree_control").find("rdma") == std::string::npos ||
      mkdir(path_.c_str(), 0755) != 0) {
    skip("needs cgroup v2 with the rdma controller");
  }
}

RdmaCgroup::~RdmaCgroup() { CHECK_EQ(rmdir(path_.c_str()), 0); }

void RdmaCgroup::join() const { write_file(path_ + "/cgroup.procs", "0"); }

void RdmaCgroup::forbid_contexts(const std::string& device) const {
  write_file(path_ + "/rdma.max", device + " hca_handle=0");
}

void RdmaCgroup::allow_contexts(const std::string& device) const {
  write_file(path_ + "/rdma.max", device + " hca_handle=max");
}

void RdmaCgroup::forbid_objects(const std::string& device) const {
  write_file(path_ + "/rdma.max", device + " hca_object=0");
}

void RdmaCgroup::allow_no_more_objects(const std::string& device) const {
  const std::string usage = read_file(path_ + "/rdma.current");
  const size_t start = usage.find("hca_object=", usage.find(device + " "));
  CHECK(start != std::string::npos);
  write_file(path_ + "/rdma.max",
             device + " " + usage.substr(start, usage.find_first_of(" \n", start) - start));
}

void RdmaCgroup::allow_objects(const std::string& device) const {
  write_file(path_ + "/rdma.max", device + " hca_object=max");
}

}  // namespace support
