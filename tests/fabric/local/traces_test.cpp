// A process that is killed leaves nothing behind.
#include <criterion/criterion.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include "fabric/local/raw_socket.hpp"
#include "support/files.hpp"
#include "support/peer_process.hpp"
#include "support/ports.hpp"
#include "support/shared_memory.hpp"
#include "support/transfer.hpp"
#include "support/user.hpp"

using namespace local;
using namespace support;

namespace {

const Message kGreeting{.size = kRendezvousSize, .seed = 1};

fi_addr_t send_msg(Node& node, const Address& peer) {
  const fi_addr_t index = node.insert(peer);
  const Receive receive(node, {.size = kGreeting.size});
  receive.expect(Send(node, index, kGreeting));
  return index;
}

bool is_name_taken(const Address& name) {
  return (read_file("/proc/net/unix") + "\n").find("@" + socket_name(name) + "\n") !=
         std::string::npos;
}

void expect_no_name_left(bool forks) {
  require_shared_memory();
  int ends[2];
  CHECK_EQ(pipe2(ends, O_CLOEXEC), 0);
  const File lifeline(ends[0]);
  // The victim's child lives until this is closed.
  const File holder(ends[1]);
  PeerProcess victim([&](Channel& parent) {
    close(holder.get());
    Node node;
    send_msg(node, parent.exchange(node.name()));
    node.set_polling(Polling::Paused);
    if (forks && fork() != 0) pause();
    parent.meet();
    char unused = 0;
    _exit(static_cast<int>(read(lifeline.get(), &unused, 1)));
  });
  Node node;
  const Address name = victim.exchange(node.name());
  const fi_addr_t index = send_msg(node, name);
  victim.meet();
  CHECK(is_name_taken(name));
  CHECK_EQ(mapped_segments().size(), 1);

  victim.kill();
  // Only the socket's end can tell an idle endpoint.
  wait_until("the connection to go", [] { return mapped_segments().empty(); });
  CHECK_EQ(count_local_sockets(false), 0);
  CHECK(!is_name_taken(name));
  const std::string service = std::to_string(name.port());
  Node successor({.service = service.c_str()});
  const Receive receive(successor, {.size = kGreeting.size});
  receive.expect(Send(node, index, kGreeting));
}

}  // namespace

Test(shm_traces, no_name_outlives_its_process) { expect_no_name_left(false); }
Test(shm_traces, no_name_lives_on_in_a_forked_child) { expect_no_name_left(true); }

Test(shm_traces, no_file_is_made) {
  require_shared_memory();
  // Directories of its own, which no other process writes to.
  require_root();
  if (unshare(CLONE_NEWNS) != 0) skip("needs the right to make a mount namespace");
  if (mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0) {
    skip("needs a root directory that is a mount point");
  }
  PeerProcess victim([](Channel& parent) {
    get_info(make_hints());
    parent.meet();
    parent.meet();
    Node node;
    send_msg(node, parent.exchange(node.name()));
    for (;;) pause();
  });
  // The plugin may lie in one of them, so both load it first.
  get_info(make_hints());
  victim.meet();
  constexpr const char* kDirectories[] = {"/dev/shm", "/tmp"};
  for (const char* path : kDirectories) CHECK_EQ(mount("empty", path, "tmpfs", 0, nullptr), 0);
  victim.meet();
  Node node;
  send_msg(node, victim.exchange(node.name()));
  victim.kill();
  for (const std::string path : kDirectories) {
    CHECK_EQ(find_paths(path + "/*").size() + find_paths(path + "/.[!.]*").size(), 0);
    CHECK_EQ(umount(path.c_str()), 0);
  }
}
