#pragma once

#include "transport/rc/ep.hpp"
#include "transport/rc/paths.hpp"

namespace lazyverbs::rc {

// An Ep on any pair of rails. It notes a path that fails it, and does not wait long for one that is
// silent.
class RailEp : public Ep, public ListNode<Rail> {
 public:
  RailEp(Iface& iface, Route& route, Paths& paths, Path path)
      : Ep(iface, route), paths_(paths), path_(path) {
    iface.rail_eps().push_back(*this);
  }
  ~RailEp() override { ListNode<Rail>::unlink(); }

  Path path() const override { return path_; }
  // That of its path.
  virtual void on_port_down() noexcept = 0;

 protected:
  // Within it a peer that is only busy says so.
  static constexpr auto kShortPatience = 2 * kLongestTimeInLine;

  Address address_to_call() const override { return address_on(path_.remote); }
  // Nothing leaves an attempt to the connector's own retries.
  virtual std::optional<Clock::duration> longest_attempt() const { return kShortPatience; }
  Clock::duration patience() const override { return longest_attempt().value_or(Ep::patience()); }
  void on_timer() override;
  void on_ended(int error, Bytes data) override;
  bool seems_unreachable() const noexcept override;

  Address address_on(size_t remote_rail) const;
  // Whether such an error says that the path has failed, and not the peer or a request.
  static bool is_of_path(int error);
  static bool is_of_path(ibv_wc_status status);
  // Ends its connection or its attempt, if it has one.
  void leave_path(int error);

  Paths& paths_;
  Path path_;
};

}  // namespace lazyverbs::rc
