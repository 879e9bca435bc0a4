#include "faults/support/tap_switch.hpp"

#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <tuple>

#include "faults/support/scratch_devices.hpp"
#include "support/files.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"
#include "support/progress.hpp"
#include "support/user.hpp"

namespace faults {
namespace {

// The queue pair to which a frame of RoCE version 2 goes, and else zero.
uint32_t queue_pair_of(std::string_view frame) {
  constexpr size_t kEthernet = 14;
  constexpr uint32_t kRocePort = 4791;
  const auto number = [&](size_t offset, size_t size) {
    uint32_t value = 0;
    for (size_t i = offset; i < offset + size && i < frame.size(); ++i)
      value = value << 8U | static_cast<uint8_t>(frame[i]);
    return value;
  };
  const bool is_ipv4 = number(12, 2) == 0x0800;
  if (!is_ipv4 && number(12, 2) != 0x86dd) return 0;
  const size_t udp = kEthernet + (is_ipv4 ? 20 : 40);
  const bool is_roce =
      number(kEthernet + (is_ipv4 ? 9 : 6), 1) == IPPROTO_UDP && number(udp + 2, 2) == kRocePort;
  return is_roce ? number(udp + 8 + 5, 3) : 0;
}

// They sort after rxe*, so that they are nobody's first choice.
std::string tap_name(size_t port) { return "tap" + std::to_string(port); }

int open_tap(size_t port) {
  ifreq request{};
  request.ifr_flags = IFF_TAP | IFF_NO_PI;
  tap_name(port).copy(request.ifr_name, IFNAMSIZ - 1);
  const int tap = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
  CHECK(tap >= 0 && ioctl(tap, TUNSETIFF, &request) == 0);
  return tap;
}

// Over IPv4 without options, which is how the TCP connector reconnects here.
bool is_tcp_syn(std::string_view frame) {
  constexpr size_t kType = 12;
  constexpr size_t kProtocol = 23;
  constexpr size_t kFlags = 47;
  constexpr char kSyn = 2;
  return frame.size() > kFlags && frame[kType] == 8 && frame[kType + 1] == 0 &&
         frame[kProtocol] == IPPROTO_TCP && frame[kFlags] == kSyn;
}

// The connection manager's "ready to use", over IPv4.
bool is_confirmation(std::string_view frame) {
  constexpr size_t kAttribute = 78;
  return queue_pair_of(frame) == 1 && frame.substr(kAttribute, 2) == std::string_view("\0\x14", 2);
}

bool is_arp(std::string_view frame) {
  return frame.size() > 13 && frame[12] == 8 && frame[13] == 6;
}

}  // namespace

TapSwitch::TapSwitch(size_t rails, Subnets subnets) : rails_(rails), subnets_(subnets) {
  require_guest_network();
  require_ib_transport();
  require_root();
  CHECK_LE(2 * rails, kMostPorts);
  lock_ = open("/run/lazyverbs-scratch-devices", O_CREAT | O_RDONLY | O_CLOEXEC, 0600);
  CHECK(lock_ >= 0 && flock(lock_, LOCK_EX) == 0);
  void* memory =
      mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  shared_ = new (memory) Shared();
  // Those of a test that has crashed go by themselves.
  wait_until("earlier devices to go",
             [] { return find_paths("/sys/class/infiniband/tap*").empty(); });
  for (size_t port = 0; port < 2 * rails; ++port) taps_.push_back(open_tap(port));
  add_devices();
}

// The rules send traffic out although both addresses are local, as for the guest's own devices.
// They name nothing else, and stay for the next test.
void TapSwitch::add_devices() {
  std::string script;
  for (const bool is_ipv6 : {false, true}) {
    script += std::string("ip -force ") + (is_ipv6 ? "-6" : "-4") + " -batch - 2>/dev/null <<END\n";
    for (size_t port = 0; port < taps_.size(); ++port) {
      const std::string name = tap_name(port);
      const std::string own = host(port < rails_ ? Side::Near : Side::Far, port % rails_, is_ipv6);
      const std::string table = std::to_string(210 + port);
      const std::string subnet =
          own.substr(0, own.find_last_of(".:") + 1) + (is_ipv6 ? "/64" : "0/24");
      const auto add = [&](std::initializer_list<std::string_view> words) {
        for (const std::string_view word : words) script.append(word).append(" ");
        script += "\n";
      };
      if (!is_ipv6) {
        add({"link set", name, "address 02:00:00:00:00:0" + std::to_string(port)});
        add({"link set", name, "mtu 4400 txqueuelen 4096 up"});
      }
      add({"address add", own + (is_ipv6 ? "/64 nodad" : "/24"), "dev", name});
      add({"route add", subnet, "dev", name, "table", table});
      add({"rule add pref 10 iif", name, "lookup local"});
      add({"rule add pref 20 from", own, "to", own, "lookup local"});
      add({"rule add pref 30 from", own, "lookup", table});
    }
    script += "END\n";
  }
  script += "rdma -b /dev/stdin <<END\n";
  for (size_t port = 0; port < taps_.size(); ++port)
    script += "link add " + tap_name(port) + " type rxe netdev " + tap_name(port) + "\n";
  run_shell(script + "END\nchmod 666 /dev/infiniband/uverbs*");
  for (size_t port = 0; port < taps_.size(); ++port) await_state(port, ": ACTIVE");
}

// A device goes with its interface, and that with its last descriptor.
TapSwitch::~TapSwitch() {
  for (const int tap : taps_) close(tap);
  wait_until("the devices to go", [] { return find_paths("/sys/class/infiniband/tap*").empty(); });
  munmap(shared_, sizeof(Shared));
  close(lock_);
}

void TapSwitch::run(Callback<void()> body) {
  PeerProcess process([&](Channel& /*test*/) { body(); });
  while (!process.has_ended()) pass_frames();
  CHECK_EQ(process.wait(), 0);
}

std::string TapSwitch::device(Side side, size_t rail) const {
  return tap_name(port_of(side, rail));
}

std::string TapSwitch::host(Side side, size_t rail, bool is_ipv6) const {
  const std::string subnet = std::to_string(subnets_ == Subnets::One ? 0 : rail + 1);
  return (is_ipv6 ? "2001:db8:18:" + subnet + "::" : "198.18." + subnet + ".") +
         std::to_string(port_of(side, rail) + 1);
}

void TapSwitch::set_fault(Side side, size_t rail, Fault fault) const {
  shared_->faults[port_of(side, rail)] = fault;
}

void TapSwitch::set_carrier(size_t port, bool is_up) const {
  int value = is_up ? 1 : 0;
  CHECK_EQ(ioctl(taps_[port], TUNSETCARRIER, &value), 0);
}

void TapSwitch::await_state(size_t port, const char* state) const {
  wait_until("a port's state", [&] {
    return read_file("/sys/class/infiniband/" + tap_name(port) + "/ports/1/state").ends_with(state);
  });
}

void TapSwitch::pull_cable(Side side, size_t rail) const {
  set_fault(side, rail, LoseBoth);
  set_carrier(port_of(side, rail), false);
  await_state(port_of(side, rail), ": DOWN");
}

void TapSwitch::repair() const {
  for (size_t port = 0; port < taps_.size(); ++port) {
    shared_->faults[port] = 0;
    set_carrier(port, true);
    await_state(port, ": ACTIVE");
  }
  wait_until("held frames to go", [&] { return held_frames() == 0; });
}

void TapSwitch::strike_at(Side side, uint64_t nth, Fault fault) const {
  shared_->strike = fault;
  shared_->strike_at[static_cast<size_t>(side)] = frames(side) + nth;
}

bool TapSwitch::take_strike() const {
  for (auto& nth : shared_->strike_at) nth = 0;
  return shared_->has_struck.exchange(false);
}

// Until there has been none for a while.
void TapSwitch::pass_frames() {
  pollfd watched[kMostPorts];
  for (size_t port = 0; port < taps_.size(); ++port) watched[port] = {taps_[port], POLLIN, 0};
  char frame[8192];
  for (bool is_busy = true; is_busy;) {
    is_busy = poll(watched, taps_.size(), 20) > 0;
    for (; !held_.empty() && shared_->faults[held_.front().first] == 0; held_.pop_front()) {
      forward(held_.front().first, held_.front().second);
      --shared_->held;
    }
    for (size_t port = 0; port < taps_.size(); ++port) {
      const ssize_t size = watched[port].revents != 0 ? read(taps_[port], frame, sizeof frame) : 0;
      if (size > 0) take(port, {frame, static_cast<size_t>(size)});
    }
  }
}

void TapSwitch::take(size_t port, std::string_view frame) {
  const uint32_t queue_pair = queue_pair_of(frame);
  const size_t side = port / rails_;
  if (queue_pair > 1 && ++shared_->frames[side] == shared_->strike_at[side]) {
    shared_->faults[port] = shared_->strike.load();
    shared_->has_struck = true;
  }
  if ((queue_pair == 1 || is_tcp_syn(frame)) && shared_->repairs_at_reconnect) {
    for (auto& fault : shared_->faults) fault = 0;
  }
  // A host that has lost its neighbour's address would never send the frame that ends the fault.
  if (is_arp(frame) && shared_->repairs_at_reconnect) return forward(port, frame, true);
  if (shared_->loses_confirmations && is_confirmation(frame)) {
    ++shared_->lost_confirmations;
    return;
  }
  const unsigned fault = shared_->faults[port];
  if ((fault & HoldOutgoing) != 0) {
    held_.emplace_back(port, frame);
    ++shared_->held;
  } else if ((fault & LoseOutgoing) == 0) {
    forward(port, frame);
  }
}

// The last byte of a device's hardware address is its port.
void TapSwitch::forward(size_t port, std::string_view frame, bool is_spared) const {
  const bool is_for_all = (static_cast<unsigned>(frame[0]) & 1U) != 0;
  for (size_t to = 0; to < taps_.size(); ++to) {
    const bool is_for_it = is_for_all ? to != port : to == static_cast<uint8_t>(frame[5]);
    const bool is_wired = subnets_ == Subnets::One || to % rails_ == port % rails_;
    // One that has no carrier refuses it.
    if (is_for_it && is_wired && (is_spared || (shared_->faults[to] & LoseIncoming) == 0))
      std::ignore = write(taps_[to], frame.data(), frame.size());
  }
}

}  // namespace faults
