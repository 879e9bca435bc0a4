// Decides which call fails, and keeps the ledger of what the plugin holds.
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string_view>
#include <unordered_map>

#include "faults/wrapper/control.hpp"
#include "faults/wrapper/interpose.hpp"

namespace wrapper {
namespace {

constexpr useconds_t kStallMicroseconds = 50000;

constinit std::atomic<Fault*> armed = nullptr;
constinit std::atomic<bool> watches_heap = false;
constinit std::atomic<uintptr_t> plugin_start = 0;
constinit std::atomic<uintptr_t> plugin_size = 0;
constinit std::atomic<const char*> counted_prefix = nullptr;
constinit std::atomic<uint64_t> counted = 0;
constinit std::mutex mutexes[5];
// The ledger's own blocks come back through operator delete.
constinit thread_local bool is_in_ledger = false;

int note_if_plugin(dl_phdr_info* object, size_t /*size*/, void* /*unused*/) {
  if (!std::string_view(object->dlpi_name).ends_with("/liblazyverbs-fi.so")) return 0;
  uintptr_t size = 0;
  for (size_t i = 0; i < object->dlpi_phnum; ++i) {
    const auto& segment = object->dlpi_phdr[i];
    if (segment.p_type == PT_LOAD) size = segment.p_vaddr + segment.p_memsz;
  }
  plugin_start = object->dlpi_addr;
  plugin_size = size;
  return 1;
}

void find_plugin() {
  if (plugin_size == 0) dl_iterate_phdr(note_if_plugin, nullptr);
}

size_t offset_of(const void* caller) { return reinterpret_cast<uintptr_t>(caller) - plugin_start; }

bool is_in_found_plugin(const void* caller) { return offset_of(caller) < plugin_size; }

bool strikes(Points points, const char* name, const void* caller) {
  Fault* fault = armed;
  if (fault == nullptr || fault->points != points || !is_in_found_plugin(caller)) return false;
  if (++fault->seen != fault->nth) return false;
  std::snprintf(fault->where, sizeof fault->where, "%s at %#zx", name, offset_of(caller) - 1);
  fault->has_struck = true;
  if (fault->action == Action::Kill) raise(SIGKILL);
  if (fault->action == Action::Stall) usleep(kStallMicroseconds);
  if (fault->action != Action::Fail) return false;
  errno = ENOMEM;
  return true;
}

struct Holding {
  const char* name;
  size_t offset;
  size_t bytes;
};

class Ledger {
 public:
  Ledger() { is_in_ledger = true; }
  ~Ledger() { is_in_ledger = false; }

  // Never destroyed: the plugin is unloaded after static objects are.
  std::unordered_map<const void*, Holding>& entries() {
    static auto* all = new std::unordered_map<const void*, Holding>;
    return *all;
  }

 private:
  std::unique_lock<std::mutex> lock_ = lock(Part::Ledger);
};

void arm_from(const char* variable, Points points) {
  static constinit Fault fault;
  const char* value = std::getenv(variable);
  if (value == nullptr) return;
  fault.points = points;
  fault.nth = std::strtoull(value, nullptr, 10);
  armed = &fault;
}

[[gnu::constructor]] void start_wrapper() {
  arm_from("LAZYVERBS_FAIL_CALL", Points::Calls);
  arm_from("LAZYVERBS_FAIL_ALLOCATION", Points::Allocations);
  const auto lock_all = [] {
    for (size_t i = std::size(mutexes); i-- != 0;) mutexes[i].lock();
  };
  const auto unlock_all = [] {
    for (std::mutex& mutex : mutexes) mutex.unlock();
  };
  pthread_atfork(lock_all, unlock_all, unlock_all);
}

}  // namespace

std::unique_lock<std::mutex> lock(Part part) {
  return std::unique_lock(mutexes[static_cast<size_t>(part)]);
}

void* find_real(const char* name, const char* version) {
  void* function = version != nullptr ? dlvsym(RTLD_NEXT, name, version) : dlsym(RTLD_NEXT, name);
  if (function == nullptr) breach("no library has %s", name);
  return function;
}

void breach(const char* format, ...) {
  char text[256];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  std::fprintf(stderr, "verbs wrapper: %s\n", text);
  std::abort();
}

bool is_plugin(const void* caller) {
  find_plugin();
  return is_in_found_plugin(caller);
}

bool call_fails(const char* name, const void* caller) {
  const char* prefix = counted_prefix;
  if (is_plugin(caller) && prefix != nullptr && std::string_view(name).starts_with(prefix)) {
    ++counted;
  }
  return strikes(Points::Calls, name, caller);
}

void count_calls(const char* prefix) {
  counted_prefix = prefix;
  counted = 0;
}

uint64_t calls_counted() { return counted; }

bool allocation_fails(const char* name, const void* caller) {
  return strikes(Points::Allocations, name, caller);
}

Fault* arm(Fault* fault) {
  find_plugin();
  return armed.exchange(fault);
}

bool has_failed_a_call() {
  const Fault* fault = armed;
  return fault != nullptr && fault->action == Action::Fail && fault->has_struck;
}

void watch_heap() {
  find_plugin();
  if (plugin_size == 0) breach("the plugin is not loaded");
  watches_heap = true;
}

void note_object(const void* object, const char* name, const void* caller) {
  if (object == nullptr || !is_plugin(caller)) return;
  Ledger().entries()[object] = {name, offset_of(caller) - 1, 0};
}

void note_block(const void* block, size_t size, const void* caller) {
  if (block == nullptr || !watches_heap || !is_in_found_plugin(caller)) return;
  Ledger().entries()[block] = {"operator new", offset_of(caller) - 1, size};
}

void forget_object(const void* object) { Ledger().entries().erase(object); }

void forget_block(const void* block) {
  if (watches_heap && !is_in_ledger) forget_object(block);
}

std::string held_objects() {
  std::map<std::string, size_t> counts;
  Ledger ledger;
  for (const auto& [object, holding] : ledger.entries()) {
    char origin[96];
    std::snprintf(origin, sizeof origin, "%s at %#zx", holding.name, holding.offset);
    ++counts[origin];
  }
  std::string text;
  for (const auto& [origin, count] : counts) text += origin + ": " + std::to_string(count) + "\n";
  return text;
}

size_t held_heap_bytes() {
  size_t bytes = 0;
  Ledger ledger;
  for (const auto& entry : ledger.entries()) bytes += entry.second.bytes;
  return bytes;
}

}  // namespace wrapper
