// How a ShmChannel comes by its conduit.
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/settings.hpp"
#include "link/shm/shm_channel.hpp"

namespace lazyverbs::shm {
namespace {

using namespace std::chrono_literals;
using Say = Greeting::Kind;

// The peer is busy, or has dropped this attempt for its own, or the user has more descriptors on
// their way than `ulimit -n` allows.
bool is_passing(int error) {
  return error == -FI_EAGAIN || error == -FI_ECONNRESET || error == -EPIPE ||
         error == -ETOOMANYREFS || error == -FI_ENOBUFS;
}

void log_trouble(const Address& peer, int error) {
  LV_WARN(EP_CTRL,
          "cannot share memory with %s: %s; raise ulimit -n or vm.max_map_count, or set "
          "FI_LAZYVERBS_SHM=0",
          peer.text().c_str(), describe(error));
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

int ShmChannel::greet(Say kind, uint32_t ring_size, int segment) {
  auto pulse = station_.pulse.file();
  if (!pulse) return pulse.error();
  const Switchboard& board = station_.board;
  const Greeting greeting{.kind = kind,
                          .port = station_.name.port(),
                          .ip = station_.name.as_ipv6(),
                          .ring_size = ring_size,
                          .bell_bit = bit_};
  return socket_.send(
      station_.environment.key.sign(greeting, station_.name, route_.address),
      std::array{(*pulse)->get(), board.bell_file().get(), segment, board.bell_event().get()});
}

int ShmChannel::build_conduit(Letter& letter, const Descriptor& segment, uint32_t ring_size) {
  const bool accepts = letter.greeting.kind == Say::Hello;
  if (letter.greeting.bell_bit >= Bell::kBits) return -FI_EINVAL;
  auto pulse = PeerPulse::map(letter.files[0]);
  if (!pulse) return pulse.error();
  auto bell = Bell::map(letter.files[1], std::move(letter.files[accepts ? 2 : 3]));
  if (!bell) return bell.error();
  auto memory =
      Segment::map(segment, ring_size, accepts ? Segment::End::Acceptor : Segment::End::Dialer);
  if (!memory) return memory.error();
  Conduit::Owner& owner = *this;
  conduit_ =
      std::make_unique<Conduit>(station_.board, owner, route_, station_.regions,
                                Conduit::Parts{memory.take(), bell.take(), pulse.take(), bit_,
                                               letter.greeting.bell_bit, socket_.peer_process()});
  return 0;
}

void ShmChannel::drop_attempt() {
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
  phase_ = Phase::Unreachable;
  error_ = error;
  timer_.arm({});
}

void ShmChannel::on_attempt_failed(int error) {
  if (error == -FI_ECONNREFUSED) return give_up(error);
  if (Clock::now() >= deadline_) return give_up(-FI_ETIMEDOUT);
  if (is_passing(error)) return wait(jittered(20ms));
  log_trouble(route_.address, error);
  give_up(error);
}

void ShmChannel::dial(Result<Socket> socket) noexcept {
  wanted_ = true;
  phase_ = Phase::Dialing;
  timer_.arm(deadline_ - Clock::now());
  const int error = !socket ? socket.error() : without_exceptions([&] {
    const int failure = take_socket(socket.take());
    return failure != 0 ? failure : greet(Say::Hello, station_.board.affordable_ring_size());
  });
  if (error != 0) on_attempt_failed(error);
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
  int error =
      without_exceptions([&] { return build_conduit(reply, reply.files[2], greeting.ring_size); });
  if (error == 0) {
    station_.pulse.start();
    error = socket_.send({.kind = Say::Confirm});
  }
  error == 0 ? open() : on_attempt_failed(error);
}

bool ShmChannel::make_way(const Socket& socket) noexcept {
  // Our own attempt may have been answered already.
  on_readable();
  // Asked only now, because the peer hangs up on its own attempt before it answers ours.
  if (socket.has_hung_up()) return false;
  // The peer dials again only once it has let go of the connection that we hold.
  if (phase_ == Phase::Accepting || phase_ == Phase::Open) on_broken(-FI_ECONNRESET, false);
  if (phase_ == Phase::Ending) finish();
  return true;
}

int ShmChannel::welcome(Letter& hello) {
  const uint32_t ring_size =
      std::min(hello.greeting.ring_size, station_.board.affordable_ring_size());
  auto segment = create_shared_file(Segment::file_size(ring_size));
  if (!segment) return segment.error();
  if (const int error = build_conduit(hello, *segment, ring_size)) return error;
  if (const int error = greet(Say::Welcome, ring_size, segment->get())) return error;
  station_.pulse.start();
  return 0;
}

void ShmChannel::accept(Socket socket, Letter& hello) noexcept {
  drop_attempt();
  phase_ = Phase::Accepting;
  timer_.arm(settings().connect_timeout);
  const int error = without_exceptions([&] {
    const int failure = take_socket(std::move(socket));
    return failure != 0 ? failure : welcome(hello);
  });
  if (error == 0) return;
  if (!is_passing(error)) {
    log_trouble(route_.address, error);
    socket_.send({.kind = Say::Refused});
  }
  drop_attempt();
  phase_ = Phase::Waiting;
  wanted_ ? on_attempt_failed(error) : on_broken(error, false);
}

void ShmChannel::open() {
  timer_.cancel();
  phase_ = Phase::Open;
  conduit_->open();
  set_status(Status::Ready);
  station_.environment.events.on_ready(route_);
}

}  // namespace lazyverbs::shm
