// Strict mode catches what it claims to, and the provider keeps to both profiles.
#include "faults/wrapper/strict.hpp"

#include <criterion/criterion.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "faults/support/audit.hpp"
#include "faults/support/fork_server.hpp"
#include "faults/support/msg_connection.hpp"
#include "faults/support/raw_peer.hpp"
#include "faults/support/round_trip.hpp"
#include "support/files.hpp"
#include "support/ports.hpp"

using namespace faults;
namespace strict = wrapper::strict;

namespace {

constexpr uint32_t kDepth = 4;
constexpr uint32_t kInlineBytes = 8;

// A queue pair under the rules, in the error state, where every request completes at once.
class Culprit {
 public:
  explicit Culprit(int cq_entries) {
    ibv_context* context = id_.get()->verbs;
    pd_.reset(ibv_alloc_pd(context));
    cq_.reset(ibv_create_cq(context, 64, nullptr, nullptr, 0));
    CHECK(pd_ && cq_);
    const ibv_qp_cap exact{kDepth, kDepth, 1, 1, kInlineBytes};
    ibv_qp_init_attr wanted{nullptr, cq_.get(), cq_.get(), nullptr, exact, IBV_QPT_RC, 0};
    qp.reset(ibv_create_qp(pd_.get(), &wanted));
    CHECK(qp != nullptr);
    strict::add_cq(cq_.get(), cq_entries);
    strict::add_qp(qp.get(), exact);
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_INIT;
    attributes.port_num = id_.get()->port_num;
    constexpr int kToInit = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    CHECK_EQ(ibv_modify_qp(qp.get(), &attributes, kToInit), 0);
    attributes.qp_state = IBV_QPS_ERR;
    CHECK_EQ(ibv_modify_qp(qp.get(), &attributes, IBV_QP_STATE), 0);
  }

  void send(uint32_t times, uint32_t size = 1, int parts = 1) const {
    char bytes[16] = {};
    const ibv_sge part{reinterpret_cast<uintptr_t>(bytes), size, 0};
    ibv_sge list[] = {part, part};
    ibv_send_wr request{};
    request.opcode = IBV_WR_SEND;
    request.send_flags = IBV_SEND_INLINE | IBV_SEND_SIGNALED;
    request.sg_list = list;
    request.num_sge = parts;
    ibv_send_wr* refused = nullptr;
    for (; times != 0; --times) CHECK_EQ(ibv_post_send(qp.get(), &request, &refused), 0);
  }

  void receive_at(uintptr_t address) const {
    ibv_sge part{address, 1, 0};
    ibv_recv_wr request{0, nullptr, &part, 1};
    ibv_recv_wr* refused = nullptr;
    CHECK_EQ(strict::post_receive(qp.get(), &request, &refused), 0);
  }

  [[nodiscard]] bool poll() const {
    ibv_wc completion{};
    return ibv_poll_cq(cq_.get(), 1, &completion) == 1;
  }

 private:
  RawId id_;
  Raw<ibv_pd, ibv_dealloc_pd> pd_;
  Raw<ibv_cq, ibv_destroy_cq> cq_;

 public:
  Raw<ibv_qp, ibv_destroy_qp> qp;
};

struct Breach {
  const char* complaint;
  void (*commit)();
};

constexpr Breach kBreaches[] = {{"send queue of 4 overflows", [] { Culprit(16).send(kDepth + 1); }},
                                {"would overrun a CQ", [] { Culprit(2).send(3); }},
                                {"9 inline bytes", [] { Culprit(16).send(1, kInlineBytes + 1); }},
                                {"2 SGEs", [] { Culprit(16).send(1, 1, 2); }},
                                {"the processor cannot reach", [] { Culprit(16).receive_at(1); }}};

void commit_breach(SharedState& shared) {
  const rlimit no_core{};
  CHECK_EQ(setrlimit(RLIMIT_CORE, &no_core), 0);
  setenv("LAZYVERBS_STRICT", "mlx5", 1);
  dup2(static_cast<int>(shared.args.number), STDERR_FILENO);
  static_cast<const Breach*>(shared.args.job)->commit();
}

void keep_the_rules(SharedState& shared) {
  setenv("LAZYVERBS_STRICT", static_cast<const char*>(shared.args.job), 1);
  const Audit audit;
  {
    Culprit lawful(16);
    lawful.send(kDepth);
    wait_until("a completion", [&] { return lawful.poll(); });
    lawful.send(1);
    lawful.qp.reset();
    CHECK(!lawful.poll());

    for (const Memory memory : {Memory::Host, Memory::Device}) {
      FaultNode client({.memory = memory});
      const Echo echo({.host = host_of(1), .memory = memory});
      const Target target(client, echo.contact());
      for (const Protocol& protocol : kProtocols) expect_success(target, protocol);
      FaultNode msg_node({.type = FI_EP_MSG, .memory = memory});
      CHECK(MsgConnection(msg_node, msg_node).attempt());
    }
  }
  audit.expect_nothing_held();
}

wrapper::ExtendedUse use_of_extended_calls() {
  const Audit audit;
  {
    FaultNode client;
    const Echo echo;
    const Target target(client, echo.contact());
    // The first messages of a connection take the general path.
    for (int i = 0; i < 20; ++i) {
      expect_success(target, kInline);
      expect_success(target, {"inline RMA", Way::Rma, 100});
    }
  }
  audit.expect_nothing_held();
  return wrapper::extended_use();
}

}  // namespace

Test(strict, a_breach_aborts_and_says_why) {
  require_ib_transport();
  const int errors = memfd_create("errors", 0);
  ForkServer fork_server;
  for (const Breach& breach : kBreaches) {
    Child child(fork_server, commit_breach,
                {.job = &breach, .number = static_cast<uint64_t>(errors)});
    const int status = child.wait();
    const std::string said = read_file("/proc/self/fd/" + std::to_string(errors));
    const Note note(said);
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
    CHECK(said.find(breach.complaint) != std::string::npos);
  }
}

Test(strict, a_thread_domain_brings_queues_without_locks_and_the_extended_calls) {
  setenv("LAZYVERBS_STRICT", "mlx5", 1);
  require_ib_transport();
  const wrapper::ExtendedUse use = use_of_extended_calls();
  // A QP and an SRQ at each end.
  CHECK_LE(4, use.queues_without_lock);
  CHECK_LE(30, use.requests);
  CHECK_LE(80, use.completions);
  CHECK_EQ(use.send_queue_bytes, 32 << 10);
}

Test(strict, the_plain_calls_serve_once_thread_domains_have_run_out) {
  setenv("LAZYVERBS_STRICT", "mlx5", 1);
  wrapper::run_out_of_thread_domains();
  require_ib_transport();
  const wrapper::ExtendedUse use = use_of_extended_calls();
  CHECK_EQ(use.queues_without_lock + use.requests + use.completions, 0);
}

Test(strict, every_protocol_works_under_each_profile) {
  require_ib_transport();
  ForkServer fork_server;
  for (const char* profile : {"mlx5", "irdma"}) {
    const Note note(profile);
    CHECK_EQ(Child(fork_server, keep_the_rules, {.job = profile}).wait(), 0);
  }
}
