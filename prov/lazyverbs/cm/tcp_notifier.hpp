#pragma once

#include <list>
#include <mutex>

#include "cm/tcp_call.hpp"
#include "util/tally.hpp"

namespace lazyverbs {

// Calls peers to say that a connection has ended, a few at a time, as the kernel does for
// librdmacm. A peer that misses it finds out from its adapter.
class TcpNotifier : Immovable {
 public:
  explicit TcpNotifier(AsyncThread& async_thread);
  ~TcpNotifier();

  // `key` names the peer's end. It is safe from any thread, under any lock.
  void tell(const Address& local, const Address& remote, uint64_t key) noexcept;
  // Gives those that are left a moment to go out. The caller holds no lock.
  void linger() const;

 private:
  class Notice;
  using Notices = std::list<Notice>;

  class Notice final : TcpCall::Owner {
   public:
    Notice(TcpNotifier& notifier, const Address& local, const Address& remote, uint64_t key);

    // False if it is to be dropped.
    bool start();
    bool is_calling(Clock::time_point now) const { return call_ && now < call_ends_; }
    bool is_to_be_repeated(Clock::time_point now) const { return unsent_ && now < deadline_; }
    void hang_up() { call_.reset(); }

   private:
    void on_connected(int error) override;
    void on_answer(Result<TcpMsg> answer) override;
    void finish();

    TcpNotifier& notifier_;
    const Address local_;
    const Address remote_;
    const uint64_t key_;
    const Clock::time_point deadline_;
    Clock::time_point call_ends_;
    Tally::Share unsent_;
    std::unique_ptr<TcpCall> call_;
  };

  void serve();

  const Executor executor_;
  Tally unsent_;
  std::mutex mutex_;
  Notices waiting_;
  // These belong to the executor's lock.
  Notices under_way_;
  Timer timer_;
};

}  // namespace lazyverbs
