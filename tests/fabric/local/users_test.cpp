// Only the same user can attach.
#include <criterion/criterion.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fabric/local/dialogue.hpp"
#include "fabric/local/raw_socket.hpp"
#include "support/ports.hpp"
#include "support/shared_memory.hpp"
#include "support/transfer.hpp"

using namespace local;
using namespace support;

namespace {

// The kernel notes a socket's user when it connects or listens.
void as_another_user(Callback<void()> action) {
  CHECK_EQ(syscall(SYS_setresuid, -1, kAnotherUser, -1), 0);
  action();
  CHECK_EQ(syscall(SYS_setresuid, -1, 0, -1), 0);
  // A change of user has taken this away, and LeakSanitizer needs it.
  CHECK_EQ(prctl(PR_SET_DUMPABLE, 1), 0);
}

void fail_to_reach(Channel& other) {
  Node node;
  const fi_addr_t peer = node.insert(other.exchange(node.name()));
  const Receive receive(node, {.size = kInlineSize});
  Send(node, peer, {.size = kInlineSize}).expect_error();
  other.meet();
  receive.cancel();
}

}  // namespace

Test(shm_users, endpoints_of_two_users_do_not_reach_each_other) {
  require_shared_memory();
  require_root();
  PeerProcess stranger([](Channel& parent) {
    become_another_user();
    fail_to_reach(parent);
    _exit(EXIT_SUCCESS);
  });
  fail_to_reach(stranger);
  CHECK_EQ(count_shared_mappings(), 0);
}

Test(shm_users, another_user_who_calls_our_name_gets_nothing) {
  require_shared_memory();
  require_root();

  PeerProcess host([](Channel& parent) {
    Node node;
    parent.exchange(node.name());
    parent.meet();
  });
  const Address name = host.exchange({});
  RawSocket name_holder;
  const std::string hello = pack(Greeting{.port = name_holder.bind().port()});
  const RawSocket stranger;
  as_another_user([&] { stranger.connect(name); });
  if (stranger.try_send(hello)) CHECK(!stranger.receive());

  const RawSocket ours;
  ours.connect(name);
  ours.send(hello);
  CHECK_EQ(ours.receive().value_or(Letter()).greeting.kind, Say::Welcome);
  host.meet();
}

Test(shm_users, another_user_who_takes_a_name_of_ours_gets_nothing) {
  require_shared_memory();
  require_root();
  RawSocket stranger;
  const Address name = stranger.bind();
  as_another_user([&] { stranger.listen(); });
  Node node;
  Send(node, node.insert(name), {.size = kInlineSize}).expect_error();
  CHECK(!stranger.accept().receive());
}
