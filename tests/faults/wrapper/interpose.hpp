// What the wrapper's own files share.
#pragma once

#include <infiniband/verbs.h>

#include <mutex>

#define EXPORTED __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)

// Without the version, dlsym may give a function's form from before 2007.
#define REAL(name, version)                                              \
  ([] {                                                                  \
    static void* const kFunction = ::wrapper::find_real(#name, version); \
    return reinterpret_cast<decltype(&(name))>(kFunction);               \
  }())

namespace wrapper {

// The version may be null.
void* find_real(const char* name, const char* version);

[[noreturn, gnu::format(printf, 1, 2)]] void breach(const char* format, ...);

bool is_plugin(const void* caller);

// These count a point. If it is to fail they set errno.
bool call_fails(const char* name, const void* caller);
bool allocation_fails(const char* name, const void* caller);

// The ledger behind held_objects().
void note_object(const void* object, const char* name, const void* caller);
void note_block(const void* block, size_t size, const void* caller);
void forget_object(const void* object);
void forget_block(const void* block);

// Guards one part of the wrapper's state, across fork too.
enum class Part : uint8_t { Ledger, Drivers, Queues, Extended, Confirmations };
std::unique_lock<std::mutex> lock(Part part);

// Inline verbs go through the context's own table.
void divert_operations(ibv_context* context);
ibv_context_ops driver_of(ibv_context* context);
struct Extensions {
  decltype(verbs_context::query_port) query_port;
  decltype(verbs_context::create_qp_ex) create_qp_ex;
  decltype(verbs_context::create_cq_ex) create_cq_ex;
};
Extensions extensions_of(ibv_context* context);
// What the table's ibv_post_send does.
int post_send_for(const void* caller, ibv_qp* qp, ibv_send_wr* list, ibv_send_wr** refused);

}  // namespace wrapper
