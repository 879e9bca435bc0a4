// Addressing for datagrams.
#pragma once

#include <map>
#include <tuple>

#include "msg/datagram_name.hpp"
#include "verbs/queue_pair.hpp"

namespace lazyverbs::msg {

struct DatagramSource {
  DatagramName name;
  uint8_t gid_index = 0;
  uint8_t traffic_class = 0;
};

// Makes a new UD queue pair ready, and names it. `local` picks the GID on RoCE and the P_Key on
// InfiniBand, and may be unset.
Result<DatagramSource> open_for_datagrams(const QueuePair& qp, const Address& local);

// One address handle for each remote port. They stay until the end, because a send that is still on
// its way may refer to any.
class AddressHandles : Immovable {
 public:
  Result<ibv_ah*> to(const PdRef& pd, const DatagramSource& source, const DatagramName& peer);

 private:
  using Path = std::tuple<std::array<uint8_t, 16>, uint16_t, uint8_t, uint8_t, uint8_t>;
  std::map<Path, PdObject<ibv_ah, ibv_destroy_ah>> handles_;
};

}  // namespace lazyverbs::msg
