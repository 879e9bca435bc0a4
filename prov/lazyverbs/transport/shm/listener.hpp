#pragma once

#include <list>

#include "transport/listener.hpp"
#include "transport/shm/socket.hpp"
#include "util/settings.hpp"

namespace lazyverbs::shm {

// A first message of this wire version.
struct ConnRequest {
  Socket socket;
  ConnMsg msg;
  Address peer;
};

class Listener final : public lazyverbs::Listener {
 public:
  explicit Listener(const ListenerParams& params);

  bool is_enabled() const override {
    return params_.is_node_local || (params_.may_share_memory && settings().shared_memory);
  }
  int listen(const Address& local) override;

  Inboxes<ConnRequest>& inboxes() { return inboxes_; }

 private:
  // One who has connected, and not yet said who it is.
  struct Accepted {
    Socket socket;
    std::unique_ptr<FdHandler> handler;
    Clock::time_point deadline;
  };

  int open_listener(const Address& local);
  int watch_listener();
  void on_listener_readable();
  bool accept_one();
  void on_request(std::list<Accepted>::iterator accepted);
  void pass_on(Socket socket, const ConnMsg& msg);
  void on_timer();

  Inboxes<ConnRequest> inboxes_;
  Socket listener_;
  std::unique_ptr<FdHandler> handler_;
  std::list<Accepted> accepted_;
  Timer timer_;
};

}  // namespace lazyverbs::shm
