#include "util/shared_file.hpp"
#include "util/limits.hpp"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>

namespace lazyverbs {
namespace {

bool is_on(const Fd& file, long file_system_type) {
  struct statfs file_system{};
  return fstatfs(file.get(), &file_system) == 0 && file_system.f_type == file_system_type;
}

}  // namespace

Result<Fd> create_shared_file(size_t size) {
  // The kernel would answer with SIGXFSZ.
  if (size > soft_limit(RLIMIT_FSIZE)) return Failure{-EFBIG};
  Fd file(memfd_create("lazyverbs", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), static_cast<off_t>(size)) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
    return Failure{last_error()};
  }
  return file;
}

int forbid_further_seals(const Fd& file) {
  return fcntl(file.get(), F_ADD_SEALS, F_SEAL_SEAL) == 0 ? 0 : last_error();
}

bool is_safe_to_map(const Fd& file, size_t size) {
  const int seals = fcntl(file.get(), F_GET_SEALS);
  struct stat status{};
  // Huge pages can be sealed too, and can run out.
  return seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && fstat(file.get(), &status) == 0 &&
         static_cast<size_t>(status.st_size) >= size && is_on(file, TMPFS_MAGIC);
}

bool is_anonymous_inode(const Fd& file) { return is_on(file, ANON_INODE_FS_MAGIC); }

Result<Mapping> map_shared_page(const Fd& file, int protection) {
  if (!is_safe_to_map(file, page_size())) return Failure{-FI_EINVAL};
  return Mapping::create(page_size(), file.get(), protection);
}

}  // namespace lazyverbs
