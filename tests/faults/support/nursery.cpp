#include "faults/support/nursery.hpp"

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

void die_with(pid_t test) {
  CHECK_EQ(prctl(PR_SET_PDEATHSIG, SIGKILL), 0);
  CHECK_EQ(getppid(), test);
}

[[noreturn]] void grow_up(Board& board, pid_t midwife, pid_t test) {
  while (getppid() == midwife) usleep(500);
  die_with(test);
  board.body(board);
  std::exit(EXIT_SUCCESS);
}

void serve_as_echo(Board& board) {
  Echo echo({.host = host_of(1), .port = board.order.port});
  board.contact = echo.contact();
  board.fault.action = wrapper::Action::Kill;
  board.fault.nth = board.order.number;
  wrapper::arm(&board.fault);
  board.stage = 1;
  // It sleeps in the provider, since several of these share few processors.
  fid_t queue = echo.site().cq.fid();
  pollfd wait_object{descriptor_of(queue), POLLIN, 0};
  for (;;) {
    if (poll_all() || fi_trywait(echo.site().fabric.get(), &queue, 1) != 0) continue;
    ::poll(&wait_object, 1, 20);
  }
}

}  // namespace

Nursery::Nursery() {
  load_provider();
  void* memory = mmap(nullptr, kBoards * sizeof(Board), PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  boards_ = static_cast<Board*>(memory);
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

Nursery::~Nursery() {
  ::kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
  close(socket_);
  munmap(boards_, kBoards * sizeof(Board));
}

void Nursery::serve(pid_t test) const {
  report_failures_on_stderr();
  die_with(test);
  for (size_t index = 0; read(socket_, &index, sizeof index) > 0;) {
    if (const pid_t midwife = fork()) {
      CHECK(midwife > 0 && waitpid(midwife, nullptr, 0) == midwife);
      continue;
    }
    const pid_t midwife = getpid();
    const pid_t child = fork();
    if (child == 0) grow_up(boards_[index], midwife, test);
    _exit(write(socket_, &child, sizeof child) > 0 ? EXIT_SUCCESS : EXIT_FAILURE);
  }
  _exit(EXIT_SUCCESS);
}

Child::Child(Nursery& nursery, void (*body)(Board&), const Order& order) {
  size_t index = 0;
  while (nursery.boards_[index].body != nullptr) CHECK(++index < Nursery::kBoards);
  board_ = new (&nursery.boards_[index]) Board;
  board_->body = body;
  board_->order = order;
  CHECK_EQ(write(nursery.socket_, &index, sizeof index), sizeof index);
  CHECK_EQ(read(nursery.socket_, &pid_, sizeof pid_), sizeof pid_);
  CHECK(pid_ > 0);
  wait_until("a child to be ours", [&] {
    siginfo_t unused{};
    return waitid(P_PID, static_cast<id_t>(pid_), &unused, WEXITED | WNOHANG | WNOWAIT) == 0;
  });
}

Child::~Child() {
  kill();
  board_->body = nullptr;
}

bool Child::has_ended() {
  int status = 0;
  if (!status_ && waitpid(pid_, &status, WNOHANG) == pid_) status_ = status;
  return status_.has_value();
}

int Child::wait() {
  int status = status_.value_or(0);
  if (!status_) CHECK_EQ(waitpid(pid_, &status, 0), pid_);
  status_ = status;
  return status;
}

void Child::kill() {
  if (!status_) ::kill(pid_, SIGKILL);
  wait();
}

void Child::await_stage(uint64_t stage, Where where) {
  const Note note(where);
  wait_until("a child", [&] { return board_->stage >= stage || has_ended(); });
  CHECK_LE(stage, board_->stage);
}

EchoProcess::EchoProcess(Nursery& nursery, uint16_t port, uint64_t fatal_call)
    : Child(nursery, serve_as_echo, {.number = fatal_call, .port = port}) {
  await_stage(1);
}

}  // namespace faults
