#include "faults/support/scratch_devices.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdlib>

#include "faults/support/scale.hpp"
#include "support/files.hpp"
#include "support/ports.hpp"
#include "support/progress.hpp"
#include "support/user.hpp"

namespace faults {
namespace {

constexpr const char* kPath = "PATH=$PATH:/usr/sbin:/sbin\n";

constexpr const char* kRemove = R"(
  printf 'link delete scratch%s\n' 0 1 | rdma -f -b /dev/stdin
  ip -force -batch - <<END
    rule del pref 10 iif scratch0
    rule del pref 10 iif scratch1
    rule del pref 20 from 198.51.100.1
    rule del pref 20 from 198.51.100.2
    rule del pref 30 from 198.51.100.1
    rule del pref 30 from 198.51.100.2
    link delete scratch0
    link delete scratch1
    link delete scratch-switch
END
)";

// The rules send traffic over the switch although both addresses are local, as for the guest's own.
constexpr const char* kAdd = R"(set -e
  ip -batch - <<END
    link add scratch-switch up type bridge mcast_snooping 0
    link add scratch0 mtu 9000 type veth peer name scratch-port0 mtu 9000
    link add scratch1 mtu 9000 type veth peer name scratch-port1 mtu 9000
    link set scratch-port0 master scratch-switch up
    link set scratch-port1 master scratch-switch up
    link set scratch0 addrgenmode none
    link set scratch1 addrgenmode none
    address add 198.51.100.1/24 dev scratch0
    address add 198.51.100.2/24 dev scratch1
    link set scratch0 up
    link set scratch1 up
    route add 198.51.100.0/24 dev scratch0 table 200
    route add 198.51.100.0/24 dev scratch1 table 201
    rule add pref 10 iif scratch0 lookup local
    rule add pref 10 iif scratch1 lookup local
    rule add pref 20 from 198.51.100.1 to 198.51.100.1 lookup local
    rule add pref 20 from 198.51.100.2 to 198.51.100.2 lookup local
    rule add pref 30 from 198.51.100.1 lookup 200
    rule add pref 30 from 198.51.100.2 lookup 201
END
  printf "link add scratch%s type $driver netdev scratch%s\n" 0 0 1 1 | rdma -b /dev/stdin
)";

constexpr const char* kRepair = R"(ip -batch - <<END
    address replace 198.51.100.2/24 dev scratch1
    link set scratch-port0 up
    route replace 198.51.100.0/24 dev scratch1 table 201
END
)";

std::string quiet_removal() { return std::string("exec >/dev/null 2>&1") + kRemove + "true"; }

bool is_usable(const std::string& device) {
  const std::string port = "/sys/class/infiniband/" + device + "/ports/1/";
  // An iWARP port's GID is its hardware address.
  bool has_address = is_testing_iwarp();
  for (const char* index : {"0", "1", "2"}) {
    has_address |= read_file(port + "gids/" + index).find(":ffff:c633:") != std::string::npos;
  }
  return has_address && read_file(port + "state").ends_with(": ACTIVE");
}

void await_both() {
  wait_until("the scratch devices",
             [] { return is_usable(ScratchDevices::kNear) && is_usable(ScratchDevices::kFar); });
}

}  // namespace

void run_shell(const std::string& script) {
  const Note note(script);
  CHECK_EQ(std::system((kPath + script).c_str()), 0);
}

ScratchDevices::ScratchDevices() {
  require_guest_network();
  require_root();
  // The cleaner inherits the lock, and acts when its input ends.
  lock_ = open("/run/lazyverbs-scratch-devices", O_CREAT | O_RDONLY, 0600);
  CHECK(lock_ >= 0 && flock(lock_, LOCK_EX) == 0);
  if (access("/sys/class/net/scratch-switch", F_OK) == 0) run_shell(quiet_removal());
  cleaner_ = popen((kPath + ("read -r line\n" + quiet_removal())).c_str(), "we");
  CHECK(cleaner_ != nullptr);
  run_shell(std::string(is_testing_iwarp() ? "driver=siw\n" : "driver=rxe\n") + kAdd);
  await_both();
}

ScratchDevices::~ScratchDevices() {
  pclose(cleaner_);
  CHECK(find_paths("/sys/class/*/scratch[01]").empty());
  close(lock_);
}

void ScratchDevices::lose_packets(int percent) {
  run_shell("printf 'qdisc add dev scratch%s root netem loss " + std::to_string(percent) +
            "%%\\n' 0 1 | tc -batch -");
}

uint64_t ScratchDevices::lost_packets() {
  FILE* output = popen((std::string(kPath) + "tc -s qdisc show dev scratch0").c_str(), "re");
  CHECK(output != nullptr);
  std::string text(1024, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), output));
  CHECK_EQ(pclose(output), 0);
  constexpr std::string_view kLabel = "dropped ";
  const size_t found = text.find(kLabel);
  CHECK(found != std::string::npos);
  return std::strtoull(&text[found + kLabel.size()], nullptr, 10);
}

// At the switch, as when a cable is pulled. The interface keeps its routes.
void ScratchDevices::cut_link() { run_shell("ip link set scratch-port0 down"); }

void ScratchDevices::remove_far_address() {
  run_shell("ip address del 198.51.100.2/24 dev scratch1");
}

void ScratchDevices::repair() {
  run_shell(kRepair);
  await_both();
}

void ScratchDevices::delete_far_device() { run_shell("rdma link delete scratch1"); }

}  // namespace faults
