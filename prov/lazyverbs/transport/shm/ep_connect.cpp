// How an Ep comes by its FIFO pair.
#include "transport/shm/ep.hpp"
#include "util/limits.hpp"
#include "util/log.hpp"
#include "util/random.hpp"
#include "util/settings.hpp"

namespace lazyverbs::shm {
namespace {

using namespace std::chrono_literals;
using MsgKind = ConnMsg::Kind;

// The peer is busy, or has dropped this attempt.
bool is_passing(int error) {
  return error == -FI_EAGAIN || error == -FI_ECONNRESET || error == -EPIPE ||
         error == -FI_ETIMEDOUT || error == -FI_ENOBUFS;
}

void log_trouble(const Address& peer, int error) {
  LV_WARN(EP_CTRL, "cannot share memory with %s: %s; %s", peer.text().c_str(), describe(error),
          remedy_for_resource(error, "see its log, or set FI_LAZYVERBS_SHM=0").c_str());
}

}  // namespace

int Ep::take_socket(Socket socket) {
  socket_ = std::move(socket);
  if (const int error = station_.poller.open()) return error;
  auto handler =
      FdHandler::create(station_.params.executor, socket_.descriptor(), [this] { on_readable(); });
  if (!handler) return handler.error();
  handler_ = handler.take();
  return 0;
}

int Ep::send_msg(MsgKind kind, std::span<const int> files) {
  const ConnMsg msg{.kind = kind,
                    .port = station_.name.port(),
                    .ip = station_.name.as_ipv6(),
                    .ring_size = offered_ring_size_,
                    .doorbell_bit = bit_};
  return socket_.send(station_.params.key.sign(msg, station_.name, route_.address), files);
}

int Ep::send_msg_with_files(MsgKind kind, int segment) {
  auto liveness = station_.liveness.file();
  if (!liveness) return liveness.error();
  station_.liveness.start();
  const Poller& poller = station_.poller;
  return send_msg(kind, std::array{(*liveness)->get(), poller.doorbell_file().get(), segment,
                                   poller.doorbell_event().get()});
}

int Ep::build_fifos(ReceivedMsg& received, Segment segment) {
  const size_t event = received.msg.kind == MsgKind::Reply ? 3 : 2;
  if (received.msg.doorbell_bit >= Doorbell::kBits) return -FI_EINVAL;
  auto liveness = PeerLiveness::map(received.files[0]);
  if (!liveness) return liveness.error();
  auto doorbell = Doorbell::map(received.files[1], std::move(received.files[event]));
  if (!doorbell) return doorbell.error();
  FifoPair::Owner& owner = *this;
  withdraw_offer();
  return without_exceptions([&] {
    fifos_ = std::make_unique<FifoPair>(
        station_.poller, owner, route_, station_.mr_map,
        FifoPair::Parts{std::move(segment), doorbell.take(), liveness.take(), bit_,
                        received.msg.doorbell_bit, socket_.peer_process()});
    return 0;
  });
}

bool Ep::try_sending_files() noexcept {
  const int error = without_exceptions([this] {
    return phase_ == Phase::Accepting ? send_reply() : send_msg_with_files(MsgKind::Confirm);
  });
  if (error != 0 && error != -ETOOMANYREFS) on_setup_failed(error);
  return error != -ETOOMANYREFS;
}

void Ep::on_files_refused() noexcept {
  LV_WARN(EP_CTRL,
          "cannot share memory with %s: this user's processes keep more than %llu descriptors in "
          "flight on Unix sockets; raise ulimit -n, or end the stopped process that holds them",
          route_.address.text().c_str(),
          static_cast<unsigned long long>(soft_limit(RLIMIT_NOFILE)));
  socket_.send({.kind = MsgKind::Refused});
  give_up(-FI_EMFILE);
}

void Ep::drop_attempt() {
  detach();
  segment_.reset();
  withdraw_offer();
  fifos_.reset();
  handler_.reset();
  socket_ = {};
}

void Ep::wait(Clock::duration pause) {
  drop_attempt();
  phase_ = Phase::Waiting;
  timer_.arm(pause);
}

void Ep::give_up(int error) {
  drop_attempt();
  if (!wanted_) return on_broken(error, false);
  phase_ = Phase::Unreachable;
  error_ = error;
  timer_.arm({});
}

// Unless the peer has written, nothing is lost, and the failure can be hidden by connecting.
void Ep::on_setup_failed(int error) {
  if (fifos_ && (fifos_->reader().position() != 0 || fifos_->reader().has_record()))
    return on_broken(error, false);
  if (error == -FI_ECONNREFUSED) return give_up(error);
  if (!is_passing(error)) {
    log_trouble(route_.address, error);
    socket_.send({.kind = MsgKind::Refused});
    return give_up(error);
  }
  // Either side may have been stopped for longer than the timeout, so that counts from here.
  if (retries_ == 0) deadline_ = Clock::now() + settings().connect_timeout;
  // A full backlog is a sign of life too.
  if (!wanted_ || (Clock::now() >= deadline_ && error != -FI_EAGAIN)) return give_up(-FI_ETIMEDOUT);
  wait(backoff(10ms, retries_++, 500ms));
}

void Ep::start_connect(Result<Socket> socket) noexcept {
  wanted_ = true;
  phase_ = Phase::Connecting;

  offered_ring_size_ = station_.poller.affordable_ring_size();
  station_.poller.reserve(offered_ring_size_);
  const int error = !socket ? socket.error() : without_exceptions([&] {
    const int failure = take_socket(socket.take());
    return failure != 0 ? failure : send_msg(MsgKind::Request);
  });
  if (error != 0) on_setup_failed(error);
}

void Ep::on_reply(ReceivedMsg& reply) {
  const ConnMsg& msg = reply.msg;
  if (msg.version != kWireVersion) {
    log_version_mismatch(route_.address, msg.version);
    return give_up(-FI_ENOPROTOOPT);
  }
  // The winner's Request is already on its way; this only covers its failing.
  if (msg.kind == MsgKind::Crossed) return wait(1s);
  if (msg.kind == MsgKind::WrongKey) {
    AuthKey::log_mismatch(route_.address);
    return give_up(-FI_EKEYREJECTED);
  }
  if (msg.kind != MsgKind::Reply) return give_up(-FI_ECONNREFUSED);
  if (!station_.params.key.admits(msg, route_.address, station_.name)) {
    return give_up(-FI_EKEYREJECTED);
  }
  if (msg.ring_size > offered_ring_size_) return on_setup_failed(-FI_EINVAL);
  deadline_ = Clock::now() + settings().connect_timeout;
  auto segment = Segment::map(reply.files[2], msg.ring_size, Segment::End::Connector);
  if (const int error = segment ? build_fifos(reply, segment.take()) : segment.error())
    return on_setup_failed(error);
  phase_ = Phase::Confirming;
  station_.fd_queue.send(*this, true);
}

void Ep::on_confirm(ReceivedMsg& confirm) {
  if (confirm.msg.version != kWireVersion ||
      !station_.params.key.admits(confirm.msg, route_.address, station_.name))
    return on_setup_failed(-FI_ECONNREFUSED);
  int error = build_fifos(confirm, std::move(*std::exchange(segment_, nullptr)));
  if (error == 0) error = socket_.send({.kind = MsgKind::Ready});
  error == 0 ? open() : on_setup_failed(error);
}

bool Ep::make_way(const Socket& socket) noexcept {
  // Our own attempt may have been answered already.
  on_readable();
  // Asked only now, because the peer hangs up on its own attempt before it answers ours.
  if (socket.has_hung_up()) return false;
  // The peer connects again only once it has let go of the connection that we hold.
  if (phase_ == Phase::Confirming) on_setup_failed(-FI_ECONNRESET);
  if (phase_ == Phase::Open) on_broken(-FI_ECONNRESET, false);
  if (phase_ == Phase::Ending) finish();
  return true;
}

// The file is made anew for each try, so that those who wait in line hold none.
int Ep::send_reply() {
  auto file = create_shared_file(Segment::file_size(offered_ring_size_));
  if (!file) return file.error();
  auto segment = Segment::map(*file, offered_ring_size_, Segment::End::Acceptor);
  if (!segment) return segment.error();
  auto mapped = std::make_unique<Segment>(segment.take());
  if (const int error = send_msg_with_files(MsgKind::Reply, file->get())) return error;
  segment_ = std::move(mapped);
  return 0;
}

void Ep::accept(Socket socket, uint32_t largest_ring) noexcept {
  drop_attempt();
  timer_.cancel();
  phase_ = Phase::Accepting;
  deadline_ = Clock::now() + settings().connect_timeout;
  offered_ring_size_ = std::min(largest_ring, station_.poller.affordable_ring_size());
  station_.poller.reserve(offered_ring_size_);
  const int error = without_exceptions([&] { return take_socket(std::move(socket)); });
  error == 0 ? station_.fd_queue.send(*this, false) : on_setup_failed(error);
}

void Ep::open() {
  timer_.cancel();
  phase_ = Phase::Open;
  fifos_->open();
  set_status(Status::Ready);
  station_.params.events.on_ready(route_);
}

}  // namespace lazyverbs::shm
