// How an Ep comes by its FIFO pair.
#include "transport/shm/ep.hpp"
#include "util/random.hpp"

namespace lazyverbs::shm {
namespace {

using namespace std::chrono_literals;
using MsgKind = ConnMsg::Kind;

// The peer is busy, or has dropped this attempt.
bool is_passing(int error) {
  return error == -FI_EAGAIN || error == -FI_ECONNRESET || error == -EPIPE ||
         error == -FI_ETIMEDOUT || error == -FI_ENOBUFS;
}

Refusal refusal_in(MsgKind kind) {
  if (kind == MsgKind::Crossed) return Refusal::Crossed;
  if (kind == MsgKind::NoContext) return Refusal::NoContext;
  return kind == MsgKind::WrongKey ? Refusal::WrongKey : Refusal::None;
}

void log_trouble(const Address& peer, int error) {
  LV_WARN(EP_CTRL, "cannot share memory with %s: %s; %s", peer.text().c_str(), describe(error),
          remedy_for_resource(error, "see its log, or set FI_LAZYVERBS_SHM=0").c_str());
}

}  // namespace

int Ep::take_socket(Socket socket) {
  socket_ = std::move(socket);
  if (const int error = iface().poller().open()) return error;
  auto handler =
      FdHandler::create(params().executor, socket_.descriptor(), [this] { on_readable(); });
  if (!handler) return handler.error();
  handler_ = handler.take();
  return 0;
}

int Ep::send_msg(MsgKind kind, std::span<const int> files) {
  const ConnMsg msg{.kind = kind,
                    .port = iface().name().port(),
                    .ip = iface().name().as_ipv6(),
                    .ring_size = offered_ring_size_,
                    .doorbell_bit = bit_};
  return socket_.send(sign(msg), files);
}

int Ep::send_msg_with_files(MsgKind kind, int segment) {
  auto liveness = params().liveness.file();
  if (!liveness) return liveness.error();
  params().liveness.start();
  const Poller& poller = iface().poller();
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
        iface().poller(), owner, route_,
        FifoPair::Parts{std::move(segment), doorbell.take(), liveness.take(), bit_,
                        received.msg.doorbell_bit, socket_.peer_process()});
    return 0;
  });
}

bool Ep::try_sending_files() noexcept {
  const int error = without_exceptions([this] {
    return state_ == State::Accepting ? send_reply() : send_msg_with_files(MsgKind::Confirm);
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
  stop_connecting(-FI_EMFILE);
}

void Ep::drop_attempt() {
  detach();
  segment_.reset();
  withdraw_offer();
  fifos_.reset();
  handler_.reset();
  socket_ = {};
}

Clock::duration Ep::retry_pause(unsigned retries) const { return backoff(10ms, retries, 500ms); }

void Ep::stop_connecting(int error) {
  drop_attempt();
  if (!wanted_) return on_broken(error, false);
  state_ = State::Unreachable;
  error_ = error;
  timer_.arm({});
}

// Unless the peer has written, nothing is lost, and the failure can be hidden by connecting.
void Ep::on_setup_failed(int error) {
  if (fifos_ && (fifos_->reader().position() != 0 || fifos_->reader().has_record()))
    return on_broken(error, false);
  if (error == -FI_ECONNREFUSED) return stop_connecting(error);
  if (!is_passing(error)) {
    log_trouble(route_.address, error);
    socket_.send({.kind = MsgKind::Refused});
    return stop_connecting(error);
  }
  // Either side may have been stopped for longer than the timeout, so that counts from the first
  // failure. A full backlog is a sign of life too.
  if (retries_ == 0 || error == -FI_EAGAIN) renew_deadline();
  wanted_ && !is_overdue() ? retry() : stop_connecting(-FI_ETIMEDOUT);
}

void Ep::start_connect(Result<Socket> socket) noexcept {
  wanted_ = true;
  state_ = State::Connecting;

  offered_ring_size_ = iface().poller().affordable_ring_size();
  iface().poller().reserve(offered_ring_size_);
  const int error = !socket ? socket.error() : without_exceptions([&] {
    const int failure = take_socket(socket.take());
    return failure != 0 ? failure : send_msg(MsgKind::Request);
  });
  if (error != 0) on_setup_failed(error);
}

void Ep::on_reply(ReceivedMsg& reply) {
  const ConnMsg& msg = reply.msg;
  if (msg.version != kWireVersion || msg.kind != MsgKind::Reply) {
    return on_refused(msg.version, refusal_in(msg.kind), -FI_ECONNREFUSED);
  }
  if (!is_signed_by_peer(msg)) return stop_connecting(-FI_EKEYREJECTED);
  if (msg.ring_size > offered_ring_size_) return on_setup_failed(-FI_EINVAL);
  renew_deadline();
  auto segment = Segment::map(reply.files[2], msg.ring_size, Segment::End::Connector);
  if (const int error = segment ? build_fifos(reply, segment.take()) : segment.error())
    return on_setup_failed(error);
  state_ = State::Confirming;
  iface().fd_queue().send(*this, true);
}

void Ep::on_confirm(ReceivedMsg& confirm) {
  if (confirm.msg.version != kWireVersion || !is_signed_by_peer(confirm.msg))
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
  if (state_ == State::Confirming) on_setup_failed(-FI_ECONNRESET);
  if (state_ == State::Connected) on_broken(-FI_ECONNRESET, false);
  if (state_ == State::Draining) finish();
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
  state_ = State::Accepting;
  renew_deadline();
  offered_ring_size_ = std::min(largest_ring, iface().poller().affordable_ring_size());
  iface().poller().reserve(offered_ring_size_);
  const int error = without_exceptions([&] { return take_socket(std::move(socket)); });
  error == 0 ? iface().fd_queue().send(*this, false) : on_setup_failed(error);
}

void Ep::open() {
  timer_.cancel();
  fifos_->open();
  become_ready();
}

}  // namespace lazyverbs::shm
