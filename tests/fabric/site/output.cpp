#include "fabric/site/output.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "support/files.hpp"

namespace site {
namespace {

class Diversion {
 public:
  Diversion() { CHECK_EQ(dup2(file_, STDERR_FILENO), STDERR_FILENO); }
  Diversion(const Diversion&) = delete;
  Diversion& operator=(const Diversion&) = delete;
  ~Diversion() {
    dup2(original_, STDERR_FILENO);
    close(original_);
    close(file_);
  }

  [[nodiscard]] std::string text() const {
    return support::read_file("/proc/self/fd/" + std::to_string(file_));
  }

 private:
  int original_ = dup(STDERR_FILENO);
  int file_ = memfd_create("stderr", MFD_CLOEXEC);
};

}  // namespace

std::string stderr_of(support::Callback<void()> action) {
  const Diversion diversion;
  action();
  return diversion.text();
}

void expect_words(const std::string& log, const std::string& words, support::Where where) {
  if (log.find(words) == std::string::npos) support::fail("no '" + words + "' in:\n" + log, where);
}

}  // namespace site
