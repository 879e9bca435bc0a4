#pragma once

#include <list>

#include "transport/rc/logged_queue.hpp"
#include "transport/rc/session_server.hpp"
#include "transport/rc/striper.hpp"

namespace lazyverbs::rc {

// An Ep whose session outlasts its connection. Each side keeps what it has posted until that is
// confirmed, and counts the packets that it has taken. After a failure the two connect again, on
// any path, and go on from those counts. With a peer that cannot resume, it is a plain Ep without a
// short path. docs/rails.md describes it. Its parts are in three files:
//   resumable_ep.cpp        its connections, and what their ends lead to
//   resumable_ep_post.cpp   posting from the log, and the session's own packets
//   resumable_ep_lanes.cpp  its further lanes, for striping and for the way back
class ResumableEp final : public RailEp, SessionServer::Owner, Striper::Owner, Lane::Owner {
 public:
  ResumableEp(Iface& iface, Route& route);
  ~ResumableEp() override;

  bool consider(QueueRef request, const Handshake& handshake) noexcept override;
  void on_port_down() noexcept override;
  // After each run of its queue pair's completions. So many packets went straight to the user.
  void on_polled(uint32_t packets) {
    received_ += packets;
    if (has_chores_) serve();
  }

  bool send(Bytes header, IoSlice payload, Completion comp) override;
  bool send_solicited(Bytes header, IoSlice payload, Completion comp) override;
  bool get(MutableBytes into, const MemHandle* memh, RemoteMemory from, Completion comp) override;
  bool put(IoSlice from, const MemHandle* memh, RemoteMemory to, Completion comp) override;
  bool get_exposed(MutableBytes into, const MemHandle* memh, RemoteMemory from,
                   Completion comp) override;
  bool probe(MutableBytes scratch, RemoteMemory at, Completion comp) override;
  bool stripes() const override { return stripes_; }
  bool stripe(bool is_write, MutableBytes local, const MemHandle& memh, RemoteMemory remote,
              Completion comp) override;
  bool begin_batch() override { return !resumes_ && Ep::begin_batch(); }
  bool notify_on_progress() override { return Ep::notify_on_progress() || has_backlog(); }
  size_t max_transfer() const override {
    return std::min(rail().queues()->max_transfer(),
                    stripes_ ? params().rails->affordable_piece() : SIZE_MAX);
  }
  bool is_reading() const override { return has_backlog() || Ep::is_reading(); }
  ShortPath short_path() const override;
  bool flush(FlushMark& mark) override;
  void disconnect(int error) override {
    link_.is_final = true;
    Ep::disconnect(error);
  }

 private:
  using Access = ReplayLog::Access;
  using Record = ReplayLog::Record;

  // Between ticks, while there are chores.
  static constexpr std::chrono::milliseconds kLongestPause{100};

  // These last as long as one connection.
  struct Link {
    bool said_hello = false;
    bool heard_hello = false;
    // Its end is that of the session: the peer has closed or refused a request, or we give up.
    bool is_final = false;
    // From its first failed completion: the send queue's count of what came before.
    std::optional<uint32_t> confirmed{};
    // Without that completion, nothing is known of the unsignalled requests.
    bool was_abandoned = false;
    // Of the request that was refused. That is the first which is not confirmed, unless it is
    // named.
    const Record* refused = nullptr;
    int error = 0;
    int device_status = 0;
  };

  // How far the first record of the backlog has come, if it is a put or a get.
  struct Progress {
    RailKeys::Answer key{};
    size_t moved = 0;
    // The peer's processor has been asked for all of it, and has said that it is done.
    bool is_asked = false;
    bool is_served = false;
  };

  // resumable_ep.cpp
  void on_attempt() override;
  uint8_t handshake_flags() const override { return Handshake::kResumes; }
  std::optional<Clock::duration> longest_attempt() const override;
  Clock::duration retry_pause(unsigned retries) const override;
  Clock::duration patience_for_fin() const override;
  void log_unanswered(int error) const override;
  void on_ended(int error, Bytes data) override;
  void stop_connecting(int error) override;
  void on_qp_created(bool is_acceptor) override;
  void on_handshake(const Handshake& peers) override;
  void join_session(uint64_t id) override;
  void on_connected() override;
  void on_peer_closing() override;
  bool drained() override;
  void finish() override;
  bool on_hello(const SessionMsg& hello, Bytes rails);
  void take_up_work();
  void report_move();
  Paths::RailSet rails_that_are_up() const;
  bool has_outstanding() const { return has_backlog() || (striper_ && !striper_->is_idle()); }
  bool survives() const;
  void rewind();
  void suspend();
  void end_session(int error);

  // resumable_ep_post.cpp
  bool has_backlog() const { return queue_.log.next_to_post() != nullptr; }
  Record* add_record(ReplayLog::Kind kind, size_t size, Completion comp);
  bool add_packet(ReplayLog::Kind kind, Bytes header, IoSlice payload, Completion comp);
  bool add_access(ReplayLog::Kind kind, const Access& access, Completion comp, IoSlice copied = {});
  // It reports nothing to the user, and so may be part of any call.
  void post_backlog();
  // Posts all that waits.
  void serve();
  void note_chores(Clock::duration first_pause = std::chrono::milliseconds(1));
  void trim_log();
  bool post_record(Record& record);
  bool post_access(Record& record);
  bool post_part(Record& record, std::byte* local);
  bool have_served(Record& record, const std::byte* local);
  // Ends the session, and blames the first record of the backlog.
  void refuse_record(int error);
  bool send_msg(const SessionMsg& msg, Bytes payload) override;
  RailKeys::Answer key_on(uint8_t remote_rail, RemoteMemory memory, size_t size) override;
  bool on_signal(Bytes packet) override;
  bool on_msg(const SessionMsg& msg, Bytes payload);
  bool on_served(const SessionMsg& msg, Bytes payload);
  void report_send(const ibv_wc& wc, int error) override;
  void abandon_sends() override;

  void wake_within(Clock::duration delay);
  void on_tick();

  // resumable_ep_lanes.cpp
  bool add_striped(bool is_write, const Access& access, Completion comp);
  bool post_ordered(bool is_write, const Access& access) override;
  std::span<Lane* const> lanes_for_striping() override {
    return {striping_.data(), striping_count_};
  }
  void report(Completion comp, int error, int device_status) override;
  // It may throw.
  Lane& lane_on(Path path);
  bool consider_lane(QueueRef request, const Handshake& handshake) noexcept;
  Clock::duration tend_lanes();
  Clock::duration tend_way_back();
  // False while any has slices that must go another way.
  bool recover_lanes();
  bool on_fence(const SessionMsg& msg);
  // False until they all have.
  bool stop_lanes();
  void on_slice(Lane& lane) noexcept override;
  void on_slice_refused(Lane& lane, int error, int device_status) noexcept override;
  void on_lane_changed() noexcept override;
  void on_lane_moved(Lane& lane, bool has_returned) noexcept override;
  // The side with the greater name moves the session back, so that the two never disagree.
  bool leads() const { return route_.address < iface_.name(); }
  const char* name_of_rail(size_t rail) const {
    return iface().rail(rail).port().domain_name.c_str();
  }

  // Its short path writes to it, for as long as short_path() says.
  mutable LoggedQueue queue_;
  // Since the session began.
  uint32_t received_ = 0;
  // Something waits for room, an answer or a completion.
  bool has_chores_ = false;
  // By its name or by its session, the peer would know us on any rail.
  bool may_use_rails_ = false;
  // What its latest handshake says.
  bool peer_resumes_ = false;
  // The peer has said that it resumes this session, and then which rails it has.
  bool resumes_ = false;
  bool knows_rails_ = false;
  bool stripes_ = false;
  // The session is leaving its path by agreement, for the preferred one.
  bool is_moving_ = false;
  // It had a backlog when it was last suspended.
  bool was_behind_ = false;
  // From a failure until the session goes on: that failure.
  int cause_ = 0;
  // The backlog is that of an earlier connection.
  bool is_replaying_ = false;
  // The send queue's count with the latest record of such a backlog, until that is confirmed.
  std::optional<uint32_t> replayed_until_;
  Link link_;
  Progress progress_;
  // That of the last connection which carried the session.
  std::optional<Path> last_path_;
  Paths known_paths_;
  RailKeys keys_;
  SessionServer server_;
  std::unique_ptr<Striper> striper_;
  std::list<Lane> lanes_;
  std::array<Lane*, kMaxRails> striping_{};
  size_t striping_count_ = 0;
  // When a transfer last wanted those, and until when they need no tending.
  std::optional<Clock::time_point> striped_at_;
  Clock::time_point lanes_due_;
  // Work goes on while the application makes no call.
  Timer tick_;
  Clock::time_point tick_due_ = Clock::time_point::max();
  Clock::duration tick_pause_{};
  bool ticks_for_chores_ = false;
};

}  // namespace lazyverbs::rc
