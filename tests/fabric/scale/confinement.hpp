// Each of these lasts until the test's process ends. Call them before the provider starts a thread.
#pragma once

namespace scale {

// As the seccomp profiles of container runtimes do.
void forbid_userfaultfd();

}  // namespace scale
