// Each of these lasts until the test's process ends. Call them before the provider starts a thread.
#pragma once

namespace scale {

// Does nothing unless the test runs as root.
void become_unprivileged();

// As the seccomp profiles of container runtimes do.
void forbid_userfaultfd();

}  // namespace scale
