#include "faults/support/fork_server.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "support/wait_object.hpp"

namespace faults {
namespace {

[[noreturn]] void run_child(SharedState& shared, pid_t intermediate, pid_t test) {
  while (getppid() == intermediate) usleep(500);
  become_child_of(test);
  shared.body(shared);
  std::exit(EXIT_SUCCESS);
}

void serve_as_echo(SharedState& shared) {
  Echo echo({.host = host_of(1), .port = shared.args.port});
  shared.contact = echo.contact();
  shared.fault.action = wrapper::Action::Kill;
  shared.fault.nth = shared.args.number;
  wrapper::arm(&shared.fault);
  shared.stage = 1;
  // It sleeps in the provider, since several of these share few processors.
  fid_t queue = echo.node().tx().handle().fid();
  pollfd wait_object{descriptor_of(queue), POLLIN, 0};
  for (;;) {
    if (poll_all() || fi_trywait(echo.node().fabric.get(), &queue, 1) != 0) continue;
    ::poll(&wait_object, 1, 20);
  }
}

}  // namespace

ForkServer::ForkServer() {
  load_provider();
  void* memory = mmap(nullptr, kMostChildren * sizeof(SharedState), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  states_ = static_cast<SharedState*>(memory);
  // Orphans then become the test's own children, which it can wait for and safely kill.
  CHECK_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
  int sockets[2];
  CHECK_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets), 0);
  std::fflush(nullptr);
  const pid_t test = getpid();
  pid_ = fork();
  CHECK(pid_ >= 0);
  socket_ = sockets[pid_ == 0 ? 1 : 0];
  close(sockets[pid_ == 0 ? 0 : 1]);
  if (pid_ == 0) serve(test);
}

ForkServer::~ForkServer() {
  ::kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  close(socket_);
  munmap(states_, kMostChildren * sizeof(SharedState));
}

void ForkServer::serve(pid_t test) const {
  become_child_of(test);
  for (size_t index = 0; read(socket_, &index, sizeof index) > 0;) {
    if (const pid_t intermediate = fork()) {
      CHECK(intermediate > 0 && waitpid(intermediate, nullptr, 0) == intermediate);
      continue;
    }
    const pid_t intermediate = getpid();
    const pid_t child = fork();
    if (child == 0) run_child(states_[index], intermediate, test);
    _exit(write(socket_, &child, sizeof child) > 0 ? EXIT_SUCCESS : EXIT_FAILURE);
  }
  _exit(EXIT_SUCCESS);
}

Child::Child(ForkServer& fork_server, void (*body)(SharedState&), const ChildArgs& args) {
  size_t index = 0;
  while (fork_server.states_[index].body != nullptr) CHECK(++index < ForkServer::kMostChildren);
  shared_ = new (&fork_server.states_[index]) SharedState;
  shared_->body = body;
  shared_->args = args;
  CHECK_EQ(write(fork_server.socket_, &index, sizeof index), sizeof index);
  CHECK_EQ(read(fork_server.socket_, &pid_, sizeof pid_), sizeof pid_);
  CHECK(pid_ > 0);
  wait_until("a child to be ours", [&] {
    siginfo_t unused{};
    return waitid(P_PID, static_cast<id_t>(pid_), &unused, WEXITED | WNOHANG | WNOWAIT) == 0;
  });
}

Child::~Child() {
  kill();
  shared_->body = nullptr;
}

void Child::await_stage(uint64_t stage, Where where) {
  const Note note(where);
  wait_until("a child", [&] { return shared_->stage >= stage || has_ended(); });
  CHECK_LE(stage, shared_->stage);
}

EchoProcess::EchoProcess(ForkServer& fork_server, uint16_t port, uint64_t fatal_call)
    : Child(fork_server, serve_as_echo, {.number = fatal_call, .port = port}) {
  await_stage(1);
}

}  // namespace faults
