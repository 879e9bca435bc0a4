// How a ShmChannel comes by its conduit.
#include "base/limits.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/settings.hpp"
#include "link/shm/shm_channel.hpp"

namespace lazyverbs::shm {
namespace {

using namespace std::chrono_literals;
using Say = Greeting::Kind;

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

int ShmChannel::take_socket(Socket socket) {
  socket_ = std::move(socket);
  if (const int error = station_.board.open()) return error;
  auto watch =
      Watch::create(station_.environment.executor, socket_.descriptor(), [this] { on_readable(); });
  if (!watch) return watch.error();
  watch_ = watch.take();
  return 0;
}

int ShmChannel::greet(Say kind, std::span<const int> files) {
  const Greeting greeting{.kind = kind,
                          .port = station_.name.port(),
                          .ip = station_.name.as_ipv6(),
                          .ring_size = offered_ring_size_,
                          .bell_bit = bit_};
  return socket_.send(station_.environment.key.sign(greeting, station_.name, route_.address),
                      files);
}

int ShmChannel::greet_with_files(Say kind, int segment) {
  auto pulse = station_.pulse.file();
  if (!pulse) return pulse.error();
  station_.pulse.start();
  const Switchboard& board = station_.board;
  return greet(kind, std::array{(*pulse)->get(), board.bell_file().get(), segment,
                                board.bell_event().get()});
}

int ShmChannel::build_conduit(Letter& letter, Segment segment) {
  const size_t event = letter.greeting.kind == Say::Welcome ? 3 : 2;
  if (letter.greeting.bell_bit >= Bell::kBits) return -FI_EINVAL;
  auto pulse = PeerPulse::map(letter.files[0]);
  if (!pulse) return pulse.error();
  auto bell = Bell::map(letter.files[1], std::move(letter.files[event]));
  if (!bell) return bell.error();
  Conduit::Owner& owner = *this;
  withdraw_offer();
  return without_exceptions([&] {
    conduit_ = std::make_unique<Conduit>(
        station_.board, owner, route_, station_.regions,
        Conduit::Parts{std::move(segment), bell.take(), pulse.take(), bit_,
                       letter.greeting.bell_bit, socket_.peer_process()});
    return 0;
  });
}

bool ShmChannel::try_sending_files() noexcept {
  const int error = without_exceptions(
      [this] { return phase_ == Phase::Accepting ? welcome() : greet_with_files(Say::Confirm); });
  if (error != 0 && error != -ETOOMANYREFS) on_setup_failed(error);
  return error != -ETOOMANYREFS;
}

void ShmChannel::on_files_refused() noexcept {
  LV_WARN(EP_CTRL,
          "cannot share memory with %s: this user's processes keep more than %llu descriptors in "
          "flight on Unix sockets; raise ulimit -n, or end the stopped process that holds them",
          route_.address.text().c_str(),
          static_cast<unsigned long long>(soft_limit(RLIMIT_NOFILE)));
  socket_.send({.kind = Say::Refused});
  give_up(-FI_EMFILE);
}

void ShmChannel::drop_attempt() {
  detach();
  segment_.reset();
  withdraw_offer();
  conduit_.reset();
  watch_.reset();
  socket_ = {};
}

void ShmChannel::wait(Clock::duration pause) {
  drop_attempt();
  phase_ = Phase::Waiting;
  timer_.arm(pause);
}

void ShmChannel::give_up(int error) {
  drop_attempt();
  if (!wanted_) return on_broken(error, false);
  phase_ = Phase::Unreachable;
  error_ = error;
  timer_.arm({});
}

// Unless the peer has written, nothing is lost, and the failure can be hidden by dialling.
void ShmChannel::on_setup_failed(int error) {
  if (conduit_ && (conduit_->reader().position() != 0 || conduit_->reader().has_record()))
    return on_broken(error, false);
  if (error == -FI_ECONNREFUSED) return give_up(error);
  if (!is_passing(error)) {
    log_trouble(route_.address, error);
    socket_.send({.kind = Say::Refused});
    return give_up(error);
  }
  // Either side may have been stopped for longer than the timeout, so that counts from here.
  if (retries_ == 0) deadline_ = Clock::now() + settings().connect_timeout;
  // A full backlog is a sign of life too.
  if (!wanted_ || (Clock::now() >= deadline_ && error != -FI_EAGAIN)) return give_up(-FI_ETIMEDOUT);
  wait(backoff(10ms, retries_++, 500ms));
}

void ShmChannel::dial(Result<Socket> socket) noexcept {
  wanted_ = true;
  phase_ = Phase::Dialing;

  offered_ring_size_ = station_.board.affordable_ring_size();
  station_.board.reserve(offered_ring_size_);
  const int error = !socket ? socket.error() : without_exceptions([&] {
    const int failure = take_socket(socket.take());
    return failure != 0 ? failure : greet(Say::Hello);
  });
  if (error != 0) on_setup_failed(error);
}

void ShmChannel::on_reply(Letter& reply) {
  const Greeting& greeting = reply.greeting;
  if (greeting.version != kWireVersion) {
    log_version_mismatch(route_.address, greeting.version);
    return give_up(-FI_ENOPROTOOPT);
  }
  // The winner's Hello is already on its way; this only covers its failing.
  if (greeting.kind == Say::Crossed) return wait(1s);
  if (greeting.kind == Say::WrongKey) {
    AuthKey::log_mismatch(route_.address);
    return give_up(-FI_EKEYREJECTED);
  }
  if (greeting.kind != Say::Welcome) return give_up(-FI_ECONNREFUSED);
  if (!station_.environment.key.admits(greeting, route_.address, station_.name)) {
    return give_up(-FI_EKEYREJECTED);
  }
  if (greeting.ring_size > offered_ring_size_) return on_setup_failed(-FI_EINVAL);
  deadline_ = Clock::now() + settings().connect_timeout;
  auto segment = Segment::map(reply.files[2], greeting.ring_size, Segment::End::Dialer);
  if (const int error = segment ? build_conduit(reply, segment.take()) : segment.error())
    return on_setup_failed(error);
  phase_ = Phase::Confirming;
  station_.file_line.send(*this, true);
}

void ShmChannel::on_confirm(Letter& confirm) {
  if (confirm.greeting.version != kWireVersion ||
      !station_.environment.key.admits(confirm.greeting, route_.address, station_.name))
    return on_setup_failed(-FI_ECONNREFUSED);
  int error = build_conduit(confirm, std::move(*std::exchange(segment_, nullptr)));
  if (error == 0) error = socket_.send({.kind = Say::Ready});
  error == 0 ? open() : on_setup_failed(error);
}

bool ShmChannel::make_way(const Socket& socket) noexcept {
  // Our own attempt may have been answered already.
  on_readable();
  // Asked only now, because the peer hangs up on its own attempt before it answers ours.
  if (socket.has_hung_up()) return false;
  // The peer dials again only once it has let go of the connection that we hold.
  if (phase_ == Phase::Confirming) on_setup_failed(-FI_ECONNRESET);
  if (phase_ == Phase::Open) on_broken(-FI_ECONNRESET, false);
  if (phase_ == Phase::Ending) finish();
  return true;
}

// The file is made anew for each try, so that those who wait in line hold none.
int ShmChannel::welcome() {
  auto file = create_shared_file(Segment::file_size(offered_ring_size_));
  if (!file) return file.error();
  auto segment = Segment::map(*file, offered_ring_size_, Segment::End::Acceptor);
  if (!segment) return segment.error();
  auto mapped = std::make_unique<Segment>(segment.take());
  if (const int error = greet_with_files(Say::Welcome, file->get())) return error;
  segment_ = std::move(mapped);
  return 0;
}

void ShmChannel::accept(Socket socket, uint32_t largest_ring) noexcept {
  drop_attempt();
  timer_.cancel();
  phase_ = Phase::Accepting;
  deadline_ = Clock::now() + settings().connect_timeout;
  offered_ring_size_ = std::min(largest_ring, station_.board.affordable_ring_size());
  station_.board.reserve(offered_ring_size_);
  const int error = without_exceptions([&] { return take_socket(std::move(socket)); });
  error == 0 ? station_.file_line.send(*this, false) : on_setup_failed(error);
}

void ShmChannel::open() {
  timer_.cancel();
  phase_ = Phase::Open;
  conduit_->open();
  set_status(Status::Ready);
  station_.environment.events.on_ready(route_);
}

}  // namespace lazyverbs::shm
