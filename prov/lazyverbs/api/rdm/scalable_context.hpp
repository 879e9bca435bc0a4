#pragma once

#include "api/rdm/scalable_endpoint.hpp"

namespace lazyverbs {

// A transmit or a receive context of a scalable endpoint. It collects bindings and flags for its
// pair, and passes its data calls on to that.
class ScalableContext final : public Endpoint {
 public:
  ScalableContext(std::unique_ptr<ScalableEndpoint::Seat> seat, const fi_info& info,
                  size_t min_multi_receive, void* context);

 private:
  int on_enable() override;
  void on_flags_changed() override;
  int bind_other(Object& other) override;
  int cancel(void* context) override { return seat_->pair().cancel(context); }
  size_t* option(int name) override;
  int get_name(void* buffer, size_t* room) {
    return seat_->owner().listener().get_name(buffer, room);
  }

  bool transmits() const { return seat_->direction() == FI_TRANSMIT; }
  void install_transmit_calls();
  void install_receive_calls();

  // Makes those slots of `table` call the same in the pair's `Table`.
  template <auto Table, auto... Slots, class Calls>
  static constexpr void forward(Calls& table);
  template <auto Table, auto Slot, class R, class... Args>
  static R forwarded(fid_ep* ep, Args... arguments);

  fid_ep* const target_;
  size_t min_multi_receive_;
  const std::unique_ptr<ScalableEndpoint::Seat> seat_;
};

}  // namespace lazyverbs
