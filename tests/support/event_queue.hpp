#pragma once

#include <rdma/fi_eq.h>

#include <list>
#include <optional>
#include <string>

#include "support/info.hpp"
#include "support/owned.hpp"
#include "support/progress.hpp"

namespace support {

// A connection event, or an error entry.
struct Event {
  fid_t fid = nullptr;
  uint32_t type = 0;
  int error = 0;
  Info info{};
  std::string data{};
};

// Room for any connection event.
struct EventBuffer {
  [[nodiscard]] const fi_eq_cm_entry& entry() const {
    return *reinterpret_cast<const fi_eq_cm_entry*>(bytes);
  }

  alignas(fi_eq_cm_entry) char bytes[sizeof(fi_eq_cm_entry) + 256];
};

// An EQ, and the events read from it that the test has not yet asked for. Any that is left at the
// end fails the test, which is how every test catches a second terminal event.
class EventQueue : public Polled {
 public:
  EventQueue() = default;
  ~EventQueue() override;

  void open(fid_fabric* fabric, fi_wait_obj wait, uint64_t flags = 0);
  Owned<fid_eq>& handle() { return eq_; }
  [[nodiscard]] fid_eq* get() const { return eq_.get(); }

  // While paused, waiting leaves the events in the provider.
  void set_paused(bool is_paused) { is_paused_ = is_paused; }
  bool poll() override;

  // Blocks in fi_eq_sread, and keeps the event for take.
  void read_blocking();

  std::optional<Event> try_take(fid_t fid);
  // For a test that may leave some.
  void forget_untaken() { untaken_.clear(); }
  // These wait for the next event of this object.
  Event take(fid_t fid);
  Event expect(uint32_t type, fid_t fid, Where where = Where::current());
  Event expect_error(int error, fid_t fid, Where where = Where::current());

 private:
  bool keep(ssize_t status, uint32_t type, const EventBuffer& buffer);
  void keep_error();

  Owned<fid_eq> eq_;
  bool is_paused_ = false;
  std::list<Event> untaken_;
};

}  // namespace support
