// The list of transports. No other file outside their own folders names one.
#pragma once

#include <tuple>

#include "transport/rc/iface.hpp"
#include "transport/rc/logged_queue.hpp"
#include "transport/self/iface.hpp"
#include "transport/shm/iface.hpp"

namespace lazyverbs {

// In the order in which they are tried for a peer, the nearest first.
using Ifaces = std::tuple<self::Iface, shm::Iface, rc::Iface>;

// What Ep::short_path() may give, in the order in which a send asks. Each has, inline:
//   kTransport, kMaxShort          its TransportId, and the most that max_packet can be
//   kMaxSmall                      the largest packet that is worth code of its own
//   has_short_room(size, tracked)  whether a packet can go now
//   send_short(size, comp, pack)
//                                  has `pack` write the packet and posts it; 0, or else not sent
//   kCompletesAtOnce               the caller reports success, in place of on_completion()
//   has_put_room(size), put_short(from, to, comp)
//                                  the same for a write
//   kNeedsRkeys                    as Ep::needs_rkeys(). If not, it has put_short_by_key() too,
//   which
//                                  goes to IfaceEvents::on_write() and can fail alone
//   kBatches                       whether it has add_to_batch() too
using ShortQueues = std::tuple<rc::Qp, shm::FifoPair>;
// The same where TransportParams::rails is set. Such endpoints have calls of their own, so that the
// others pay nothing.
using ResumingShortQueues = std::tuple<rc::LoggedQueue, shm::FifoPair>;

// An endpoint's listeners. They outlive its workers.
class Listeners : Immovable {
 public:
  explicit Listeners(const ListenerParams& params) : params_(params) {}
  ~Listeners();

  // Call it once, before making any worker. Port 0 picks a free one.
  [[nodiscard]] int listen(const Address& local);
  const Address& name() const { return name_; }

  // Null unless it listens.
  template <class Iface>
  typename Iface::Listener* of() {
    auto* listener = &std::get<typename Iface::Listener>(each().tuple);
    return std::ranges::count(listening_, listener) != 0 ? listener : nullptr;
  }

 private:
  template <class List>
  struct Each;
  template <class... Iface>
  struct Each<std::tuple<Iface...>> {
    explicit Each(const ListenerParams& params) : tuple((void(Iface::kId), params)...) {}
    std::tuple<typename Iface::Listener...> tuple;
  };

  int listen_once(const Address& local, bool may_choose_again);
  Each<Ifaces>& each() { return *each_; }  // NOLINT(bugprone-unchecked-optional-access)

  const ListenerParams params_;
  // Destroyed under the lock.
  std::optional<Each<Ifaces>> each_;
  std::vector<Listener*> listening_;
  Address name_;
};

// One worker's Ifaces. Calls to them are direct, since their types are known here.
class Transports : Immovable {
 public:
  static constexpr size_t kCount = std::tuple_size_v<Ifaces>;

  Transports(const IfaceParams& params, Listeners& listeners, uint8_t context);

  const IfaceParams& params() const { return params_; }
  const Address& name() const { return name_; }

  // Gives the route an Ep of the first transport that may reach it. False if none is left.
  bool connect(Route& route, std::optional<TransportId> after = {});

  template <class Iface>
  Iface& get() {
    return std::get<Iface>(ifaces_);
  }
  // `Chosen` has a bit for each, by its place in the list. True if a visit gave true.
  template <size_t Chosen = SIZE_MAX, size_t Index = 0, class Visit>
  [[gnu::always_inline]] bool any_of(Visit visit) {
    if constexpr (Index == kCount) {
      return false;
    } else {
      return ((Chosen >> Index & 1) != 0 && visit(std::get<Index>(ifaces_))) ||
             any_of<Chosen, Index + 1>(visit);
    }
  }
  template <size_t Chosen = SIZE_MAX, class Visit>
  [[gnu::always_inline]] void for_each(Visit visit) {
    any_of<Chosen>([&](auto& iface) __attribute__((always_inline)) { return visit(iface), false; });
  }

 private:
  template <size_t... Index>
  Transports(const IfaceParams& params, std::index_sequence<Index...> /*each*/)
      : params_(params), ifaces_((void(Index), params_)...) {}

  const IfaceParams params_;
  Ifaces ifaces_;
  Address name_;
  std::vector<std::pair<TransportId, Iface*>> listening_;
};

}  // namespace lazyverbs
