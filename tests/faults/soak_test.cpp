// Mixed, checked traffic while connections come and go and peers are killed. scripts/soak sets
// LAZYVERBS_SOAK_SECONDS and LAZYVERBS_SOAK_CYCLES.
#include <criterion/criterion.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "faults/support/audit.hpp"
#include "faults/support/fork_server.hpp"
#include "faults/support/msg_connection.hpp"
#include "faults/support/round_trip.hpp"
#include "support/files.hpp"
#include "support/ports.hpp"
#include "support/random.hpp"
#include "support/shared_memory.hpp"

using namespace faults;

namespace {

// Keeps an echo in another process busy. One of its lanes is left for visitors.
class Customer {
 public:
  Customer(ForkServer& fork_server, FaultNode& node)
      : fork_server_(fork_server),
        process_(std::make_unique<EchoProcess>(fork_server)),
        target_(node, process_->contact()) {}

  [[nodiscard]] const EchoProcess& process() const { return *process_; }

  // Returns whether anything is under way.
  bool tend(Random& random, bool starts_more) {
    bool is_busy = false;
    for (size_t slot = 1; slot < kSlots; ++slot) {
      std::unique_ptr<RoundTrip>& round_trip = round_trips_[slot];
      if (round_trip && round_trip->is_over()) {
        CHECK_EQ(-round_trip->error(), 0);
        round_trip.reset();
        ++succeeded;
      }
      if (!round_trip && starts_more) {
        Protocol protocol = kProtocols[random.below(std::size(kProtocols))];
        if (protocol.way != Way::Atomic) protocol.size -= random.below(protocol.size / 4);
        round_trip = std::make_unique<RoundTrip>(target_, protocol, slot);
      }
      is_busy = is_busy || round_trip;
    }
    return is_busy;
  }

  void kill_and_restart() {
    process_.reset();
    for (std::unique_ptr<RoundTrip>& round_trip : round_trips_) {
      if (round_trip) ++(finish(*round_trip, [] { return true; }) == 0 ? succeeded : failed);
      round_trip.reset();
    }
    expect_failure(target_, kSmallRma);
    process_ = std::make_unique<EchoProcess>(fork_server_, target_.contact.name.port());
    target_.contact = process_->contact();
  }

  uint64_t succeeded = 0;
  uint64_t failed = 0;

 private:
  ForkServer& fork_server_;
  std::unique_ptr<EchoProcess> process_;
  Target target_;
  std::array<std::unique_ptr<RoundTrip>, kSlots> round_trips_;
};

size_t resident_bytes(pid_t process) {
  const std::string status = read_file("/proc/" + std::to_string(process) + "/status");
  constexpr std::string_view kLabel = "RssAnon:";
  return std::stoul(status.substr(status.find(kLabel) + kLabel.size())) * kKiB;
}

// Flat means that the last quarter's median is hardly above the second's. The first is warm-up.
struct Gauge {
  const char* name;
  size_t tolerance;
  std::vector<size_t> samples{};

  [[nodiscard]] size_t median_of_quarter(size_t quarter) const {
    const auto length = static_cast<ptrdiff_t>(samples.size() / 4);
    const auto start = samples.begin() + (static_cast<ptrdiff_t>(quarter) * length);
    std::vector<size_t> part(start, start + length);
    std::sort(part.begin(), part.end());
    return part.at(part.size() / 2);
  }

  void expect_flat() const {
    const Note note(name);
    std::fprintf(stderr, "%s, by quarter: %zu %zu %zu %zu\n", name, median_of_quarter(0),
                 median_of_quarter(1), median_of_quarter(2), median_of_quarter(3));
    CHECK_LE(median_of_quarter(3), median_of_quarter(1) + tolerance);
  }
};

class Gauges {
 public:
  void sample(pid_t peer, size_t msg_connections) {
    // A fabric keeps the handles of its last 1,024 connection requests, of about 128 bytes each.
    const size_t heap =
        wrapper::held_heap_bytes() - (128 * std::min<size_t>(msg_connections, 1024));
    const size_t values[] = {heap,
                             pinned_bytes(),
                             open_descriptors(),
                             count_shared_mappings(),
                             resident_bytes(getpid()),
                             resident_bytes(peer)};
    for (size_t i = 0; i < std::size(values); ++i) all_[i].samples.push_back(values[i]);
  }
  [[nodiscard]] size_t samples() const { return all_[0].samples.size(); }
  void expect_flat() const {
    for (const Gauge& gauge : all_) gauge.expect_flat();
  }

 private:
  Gauge all_[6] = {{"the provider's heap in bytes", 64 * kKiB},
                   {"pinned bytes", 2 * kMiB},
                   {"descriptors", 0},
                   {"shared mappings", 0},
                   {"resident bytes", 8 * kMiB},
                   {"a peer's resident bytes", 8 * kMiB}};
};

struct MsgPair {
  FaultNode client{{.type = FI_EP_MSG}};
  FaultNode server{{.host = host_of(1), .type = FI_EP_MSG}};
  MsgConnection connection{client, server};
};

void visit(const EchoProcess& peer, Random& random) {
  FaultNode visitor;
  expect_success(Target(visitor, peer.contact()), kProtocols[random.below(std::size(kProtocols))]);
}

void soak(ForkServer& fork_server, double seconds, uint64_t wanted_cycles) {
  constexpr uint64_t kSamples = 80;
  // Pools are still growing in a shorter run.
  constexpr double kShortestJudgedRun = 120;
  Random random(seed());
  FaultNode node;
  std::optional<MsgPair> msg;
  if (!is_testing_shared_memory()) msg.emplace();
  Customer steady(fork_server, node);
  Customer mortal(fork_server, node);
  Gauges gauges;
  uint64_t cycles = 0;
  uint64_t kills = 0;
  const double start = seconds_now();
  const auto is_due = [&](uint64_t done, uint64_t total) {
    return static_cast<double>(done) * seconds <
           (seconds_now() - start) * static_cast<double>(total);
  };
  while (cycles < wanted_cycles || seconds_now() - start < seconds) {
    const uint64_t before = node.completed;
    steady.tend(random, true);
    mortal.tend(random, true);
    wait_until("traffic", [&] { return node.completed != before; });
    if (gauges.samples() < kSamples && is_due(gauges.samples(), kSamples)) {
      gauges.sample(steady.process().pid(), msg ? cycles / 2 : 0);
    }
    if (cycles == wanted_cycles || !is_due(cycles, wanted_cycles)) continue;
    ++cycles % 2 == 0 && msg ? CHECK(msg->connection.attempt()) : visit(steady.process(), random);
    if (kills != 0 && !random.one_in(10)) continue;
    // What has ended so far had no reason to fail.
    mortal.tend(random, true);
    for (uint64_t polls = random.below(20); polls != 0; --polls) poll_all();
    mortal.kill_and_restart();
    ++kills;
  }
  wait_until("the last round trips",
             [&] { return !steady.tend(random, false) && !mortal.tend(random, false); });
  CHECK_EQ(node.completed, node.posted);
  report_count("completions in the soak", node.completed);
  report_count("checked exchanges in the soak", steady.succeeded + mortal.succeeded);
  report_count("exchanges that a kill ended in the soak", mortal.failed);
  report_count("connection cycles in the soak", cycles);
  report_count("peers killed in the soak", kills);
  if (seconds >= kShortestJudgedRun) gauges.expect_flat();
}

}  // namespace

Test(soak, mixed_traffic_with_cycles_and_kills) {
  ForkServer fork_server;
  const Audit audit;
  soak(fork_server, static_cast<double>(number_from("LAZYVERBS_SOAK_SECONDS", 3)),
       number_from("LAZYVERBS_SOAK_CYCLES", 4));
  audit.expect_no_trace();
}
