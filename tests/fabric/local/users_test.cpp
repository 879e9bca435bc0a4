// Only the same user can attach.
#include <criterion/criterion.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "fabric/local/dialogue.hpp"
#include "fabric/local/raw_socket.hpp"
#include "fabric/onesided/support/region.hpp"
#include "support/files.hpp"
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

// As a rootless container does, this gives the user another id inside.
void talk_from_a_namespace(Channel& other, uid_t inside) {
  const std::string outside = std::to_string(geteuid());
  // The plugin may be out of reach afterwards.
  get_info(make_hints());
  const bool is_inside = unshare(CLONE_NEWUSER) == 0;
  if (is_inside) write_file("/proc/self/uid_map", std::to_string(inside) + " " + outside + " 1");
  if (other.trade(is_inside) && is_inside) {
    CHECK_EQ(geteuid(), inside);
    Node node(onesided::with_rma());
    hold_dialogue(node, other, Turn::AtOnce);
  }
  // LeakSanitizer may not trace it now.
  _exit(EXIT_SUCCESS);
}

}  // namespace

Test(shm_users, one_user_has_different_ids_in_two_namespaces) {
  require_shared_memory();
  PeerProcess contained([](Channel& parent) { talk_from_a_namespace(parent, 1234); });
  if (!contained.trade(true)) skip("needs the right to make a user namespace");
  Node node(onesided::with_rma());
  hold_dialogue(node, contained, Turn::AtOnce);
}

// A namespace shows every user that it does not know as nobody.
Test(shm_users, nobody_in_a_namespace_does_not_take_a_stranger_for_itself) {
  require_shared_memory();
  require_root();
  PeerProcess contained([](Channel& parent) {
    become_another_user();
    CHECK_EQ(prctl(PR_SET_DUMPABLE, 1), 0);
    const bool is_inside = unshare(CLONE_NEWUSER) == 0;
    if (!parent.trade(is_inside) || !is_inside) _exit(EXIT_SUCCESS);
    Node node;
    parent.exchange(node.name());
    parent.meet();
    _exit(EXIT_SUCCESS);
  });
  if (!contained.trade(true)) skip("needs the right to make a user namespace");
  const RawSocket stranger;
  stranger.connect(contained.exchange({}));
  if (stranger.try_send(pack(ConnMsg{.port = 1}))) CHECK(!stranger.receive());
  contained.meet();
}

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
  const std::string request = pack(ConnMsg{.port = name_holder.bind().port()});
  const RawSocket stranger;
  as_another_user([&] { stranger.connect(name); });
  if (stranger.try_send(request)) CHECK(!stranger.receive());

  const RawSocket ours;
  ours.connect(name);
  ours.send(request);
  CHECK_EQ(ours.receive().value_or(ReceivedMsg()).msg.kind, MsgKind::Reply);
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
