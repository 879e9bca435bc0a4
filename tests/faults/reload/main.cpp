// Loads libfabric, uses it and unloads it, several times. It must not be linked with libfabric.
//
// usage: reload-libfabric LIBRARY LOCAL-ADDRESS
#include <dlfcn.h>
#include <glob.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

#define REQUIRE(condition) ((condition) ? void() : give_up(#condition))
#define FIND(library, name) reinterpret_cast<decltype(&(name))>(dlsym(library, #name))

namespace {

[[noreturn]] void give_up(const char* condition) {
  std::fprintf(stderr, "reload-libfabric: not true: %s\n", condition);
  std::exit(EXIT_FAILURE);
}

size_t count_paths(const char* pattern) {
  glob_t found{};
  const size_t count = glob(pattern, 0, nullptr, &found) == 0 ? found.gl_pathc : 0;
  globfree(&found);
  return count;
}

bool is_plugin_mapped() {
  FILE* maps = std::fopen("/proc/self/maps", "re");
  REQUIRE(maps != nullptr);
  bool found = false;
  for (char line[4096]; std::fgets(line, sizeof line, maps) != nullptr;) {
    found = found || std::strstr(line, "liblazyverbs-fi.so") != nullptr;
  }
  std::fclose(maps);
  return found;
}

fi_info* find_entry(void* library, const char* address) {
  fi_info* hints = FIND(library, fi_dupinfo)(nullptr);
  hints->ep_attr->type = FI_EP_RDM;
  hints->caps = FI_MSG;
  fi_info* info = nullptr;
  REQUIRE(FIND(library, fi_getinfo)(FI_VERSION(1, 17), address, nullptr, FI_SOURCE, hints, &info) ==
          0);
  FIND(library, fi_freeinfo)(hints);
  return info;
}

void send_one(fid_ep* from, fid_ep* to, fid_av* av, fid_cq* cq) {
  char name[FI_NAME_MAX];
  size_t size = sizeof name;
  fi_addr_t peer = 0;
  REQUIRE(fi_getname(&to->fid, name, &size) == 0);
  REQUIRE(fi_av_insert(av, name, 1, &peer, 0, nullptr) == 1);
  char received[8] = "";
  REQUIRE(fi_recv(to, received, sizeof received, nullptr, FI_ADDR_UNSPEC, nullptr) == 0);
  REQUIRE(fi_inject(from, "hello", sizeof "hello", peer) == 0);
  fi_cq_entry entry{};
  REQUIRE(fi_cq_sread(cq, &entry, 1, nullptr, 60000) == 1);
  REQUIRE(std::strcmp(received, "hello") == 0);
}

void use(void* library, const char* address, bool closes) {
  fi_info* info = find_entry(library, address);
  fid_fabric* fabric = nullptr;
  fid_domain* domain = nullptr;
  fid_av* av = nullptr;
  fid_cq* cq = nullptr;
  fid_ep* endpoints[2] = {};
  fi_av_attr addresses{};
  fi_cq_attr completions{};
  completions.format = FI_CQ_FORMAT_CONTEXT;
  completions.wait_obj = FI_WAIT_UNSPEC;
  REQUIRE(FIND(library, fi_fabric)(info->fabric_attr, &fabric, nullptr) == 0);
  REQUIRE(fi_domain(fabric, info, &domain, nullptr) == 0);
  REQUIRE(fi_av_open(domain, &addresses, &av, nullptr) == 0);
  REQUIRE(fi_cq_open(domain, &completions, &cq, nullptr) == 0);
  for (fid_ep*& endpoint : endpoints) {
    REQUIRE(fi_endpoint(domain, info, &endpoint, nullptr) == 0);
    REQUIRE(fi_ep_bind(endpoint, &av->fid, 0) == 0);
    REQUIRE(fi_ep_bind(endpoint, &cq->fid, FI_TRANSMIT | FI_RECV) == 0);
    REQUIRE(fi_enable(endpoint) == 0);
  }
  FIND(library, fi_freeinfo)(info);
  send_one(endpoints[0], endpoints[1], av, cq);
  if (!closes) return;
  fid* const objects[] = {&endpoints[0]->fid, &endpoints[1]->fid, &cq->fid,
                          &av->fid,           &domain->fid,       &fabric->fid};
  for (fid* object : objects) REQUIRE(fi_close(object) == 0);
}

}  // namespace

int main(int argc, char** argv) {
  REQUIRE(argc == 3);
  // It never closes its contexts, so each fresh copy of it would add one.
  REQUIRE(dlopen("librdmacm.so.1", RTLD_NOW) != nullptr);
  const size_t threads = count_paths("/proc/self/task/*");
  constexpr bool kClosesInRound[] = {true, false, true};
  bool has_open_objects = false;
  for (const bool closes : kClosesInRound) {
    void* library = dlopen(argv[1], RTLD_NOW);
    REQUIRE(library != nullptr);
    use(library, argv[2], closes);
    REQUIRE(is_plugin_mapped());
    REQUIRE(dlclose(library) == 0);
    // glibc keeps both, because libfabric holds a handle to a plugin that is linked with it.
    has_open_objects = (has_open_objects || !closes) && is_plugin_mapped();
    // A joined thread stays listed for a moment.
    for (int waits = 0; !has_open_objects && count_paths("/proc/self/task/*") != threads;) {
      usleep(10000);
      REQUIRE(++waits < 1000);
    }
    // This runs any fork handler that the plugin has left behind.
    const pid_t child = fork();
    if (child == 0) _exit(EXIT_SUCCESS);
    REQUIRE(child > 0);
  }
  return EXIT_SUCCESS;
}
