#pragma once

#include <cstdio>
#include <string>

namespace faults {

// With ip, tc and rdma on the path. Fails unless the script succeeds.
void run_shell(const std::string& script);

// Two devices of the guest's kind on a switch and a subnet of their own, for a test to disturb.
// Each has the name of its interface. Only one test has them at a time, and they go even if it
// crashes; but not before the processes that opened them. Skips the test outside the guest.
class ScratchDevices {
 public:
  // They sort after rxe*, so that they are nobody's first choice.
  static constexpr const char* kNear = "scratch0";
  static constexpr const char* kFar = "scratch1";
  static constexpr const char* kNearHost = "198.51.100.1";
  static constexpr const char* kFarHost = "198.51.100.2";

  ScratchDevices();
  ScratchDevices(const ScratchDevices&) = delete;
  ScratchDevices& operator=(const ScratchDevices&) = delete;
  ~ScratchDevices();

  // In both directions.
  static void lose_packets(int percent);
  static uint64_t lost_packets();
  // The near port goes down, and the far one hears nothing more.
  static void cut_link();
  static void remove_far_address();
  // Undoes either of the last two.
  static void repair();
  // Returns when no process has the device open any more.
  static void delete_far_device();

 private:
  int lock_;
  FILE* cleaner_;
};

}  // namespace faults
