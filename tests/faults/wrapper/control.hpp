// What a test can ask of the wrapper over libibverbs and librdmacm. It acts only on the plugin's
// own calls. A program that preloads the wrapper has these variables instead:
//
//   LAZYVERBS_FAIL_CALL=N, LAZYVERBS_FAIL_ALLOCATION=N, LAZYVERBS_STRICT=mlx5|irdma
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

struct ibv_qp;       // NOLINT(readability-identifier-naming)
struct ibv_send_wr;  // NOLINT(readability-identifier-naming)

namespace wrapper {

// Calls are those that can fail: releasing and polling are left out.
enum class Points : uint8_t { Calls, Allocations };

enum class Action : uint8_t {
  Fail,
  // The process dies there.
  Kill,
  // The call is held up, so that another thread can be next at the provider's lock.
  Stall,
};

// Holds no pointer, so that it can be shared with a process that it may end.
struct Fault {
  Points points = Points::Calls;
  Action action = Action::Fail;
  uint64_t nth = 0;  // From 1. With 0, points are only counted.
  std::atomic<uint64_t> seen = 0;
  std::atomic<bool> has_struck = false;
  char where[96] = "";  // The call, and its offset in the plugin for addr2line.
};

// The fault must outlive the plugin's threads. Null disarms. Returns the one before.
Fault* arm(Fault* fault);

// Whether the armed fault has made a call fail.
bool has_failed_a_call();

// From now on the plugin's heap blocks are held objects too. The plugin must be loaded.
void watch_heap();

// The verbs objects, ids and blocks that the plugin holds: a line for each origin, with a count.
std::string held_objects();
size_t held_heap_bytes();

// Counts, from zero, the calls whose names begin with this literal.
void count_calls(const char* prefix);
uint64_t calls_counted();

// While this is on, every ibv_post_send fails.
void refuse_posts(bool refuses);

// While this is on, every ibv_req_notify_cq fails.
void refuse_arming(bool refuses);
uint64_t armings_refused();

// From now on each queue pair that becomes ready to send is shown to this, on the plugin's thread.
void show_ready_queue_pairs(void (*inspect)(ibv_qp*));

// The same for each request that is about to be posted.
void show_requests(void (*inspect)(const ibv_send_wr&));
uint64_t signalled_requests();
// The union of the access flags of all regions registered since the last call.
unsigned take_registered_access();

// What the plugin has made of a strict profile's thread domains and extended calls.
struct ExtendedUse {
  uint64_t queues_without_lock = 0;
  uint64_t requests = 0;
  uint64_t completions = 0;
  // Of the latest extended QP, as mlx5 would size it.
  uint64_t send_queue_bytes = 0;
};
ExtendedUse extended_use();
void run_out_of_thread_domains();

// Of resolutions, and of queue pairs' steps to RTR and RTS.
void time_out_one_step_in(unsigned count);
void time_out_each_first_rtr();
uint64_t steps_timed_out();
// As net.rdma_ucm.max_backlog does, but for this process alone.
void limit_backlogs(int most);
// Devices that are opened from now on state this limit.
void limit_completion_queues(int entries);
// Resolved routes look as if they came from a subnet administrator.
void give_paths_a_lid();
// Devices say that they are iWARP.
void pretend_iwarp();

// Soft-RoCE never fails as a whole, so this makes a port's going down look like that.
void report_port_errors_as_fatal();

}  // namespace wrapper
