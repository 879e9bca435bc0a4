// Bad connection messages and bad files cost only their connection.
#include <criterion/criterion.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "fabric/local/raw_peer.hpp"
#include "support/files.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace local;
using namespace support;

namespace {

struct Draft {
  ConnMsg msg;
  Files files = liveness_and_doorbell();
  size_t size = sizeof msg;

  void send(const RawSocket& socket) const {
    std::string bytes = pack(msg);
    bytes.resize(size);
    socket.send(bytes, files);
  }
};

struct Flaw {
  const char* name;
  void (*spoil)(Draft&);
};

File pipe_end() {
  int ends[2];
  CHECK_EQ(pipe2(ends, O_CLOEXEC), 0);
  close(ends[0]);
  return File(ends[1]);
}

constexpr Flaw kFlawsOfAnyConnMsg[] = {
    {"3 bytes", [](Draft& draft) { draft.size = 3; }},
    {"a byte short", [](Draft& draft) { --draft.size; }},
    {"a byte too many", [](Draft& draft) { ++draft.size; }},
    {"another magic", [](Draft& draft) { ++draft.msg.magic; }},
    {"another version", [](Draft& draft) { ++draft.msg.version; }},
    {"the proof of some key", [](Draft& draft) { ++draft.msg.proof; }},
    {"a nudge", [](Draft& draft) { draft.msg.kind = MsgKind::Wakeup; }},
    {"an unknown kind", [](Draft& draft) { draft.msg.kind = MsgKind{200}; }},
};

constexpr Flaw kFlawsOfARingSize[] = {
    {"no ring", [](Draft& draft) { draft.msg.ring_size = 0; }},
    {"too small a ring", [](Draft& draft) { draft.msg.ring_size = 4096; }},
    {"an odd ring", [](Draft& draft) { draft.msg.ring_size += 64; }},
};

constexpr Flaw kFlawsOfFiles[] = {
    {"a bit past the bell", [](Draft& draft) { draft.msg.doorbell_bit = 64; }},
    {"no files", [](Draft& draft) { draft.files.clear(); }},
    {"a file short", [](Draft& draft) { draft.files.pop_back(); }},
    {"an unsealed pulse", [](Draft& draft) { draft.files[0] = File::shared(kMiB, 0); }},
    {"an empty pulse", [](Draft& draft) { draft.files[0] = File::shared(0); }},
    {"an unsealed bell", [](Draft& draft) { draft.files[1] = File::shared(kMiB, F_SEAL_GROW); }},
    {"a short bell", [](Draft& draft) { draft.files[1] = File::shared(8); }},
    {"a bell that cannot be written",
     [](Draft& draft) { draft.files[1] = File::shared(kMiB, F_SEAL_SHRINK | F_SEAL_WRITE); }},
    {"a pipe for a bell", [](Draft& draft) { draft.files[1] = pipe_end(); }},
    {"a pipe for an event", [](Draft& draft) { draft.files.push_back(pipe_end()); }},
    {"too many files",
     [](Draft& draft) {
       while (draft.files.size() < 7) draft.files.emplace_back(eventfd(0, EFD_CLOEXEC));
     }},
};

constexpr Flaw kFlawsOfAWelcome[] = {
    {"an unsealed segment", [](Draft& draft) { draft.files[2] = File::shared(segment_size(), 0); }},
    {"a short segment", [](Draft& draft) { draft.files[2] = File::shared(segment_size() - 1); }},
    {"rings larger than their file", [](Draft& draft) { draft.msg.ring_size *= 2; }},
    {"huge rings",
     [](Draft& draft) {
       draft.msg.ring_size = 1U << 30U;
       draft.files[2] = File::shared(segment_size(draft.msg.ring_size));
     }},
};

// A pair that must go on working, and keep no descriptor of a bad peer's.
struct Witness {
  Witness() {
    transfer(pair, {.size = kInlineSize});
    // A connection's last files are closed a moment after its first message.
    pair.flush();
    descriptors = count_descriptors();
  }

  static size_t count_descriptors() { return find_paths("/proc/self/fd/*").size(); }

  void expect_unharmed() {
    transfer(pair, {.size = kRendezvousSize});
    wait_until("descriptors to be closed", [&] { return count_descriptors() <= descriptors; });
  }

  Pair pair;
  size_t descriptors = 0;
};

void call_with(Node& node, Callback<void(Draft&)> spoil) {
  RawSocket name_holder;
  Draft request{.msg = {.port = name_holder.bind().port()}, .files = {}};
  spoil(request);
  const RawSocket socket;
  socket.connect(node.name());
  request.send(socket);
  socket.expect_end();
}

void confirm_with(Node& node, Callback<void(Draft&)> spoil) {
  RawSocket name_holder;
  const RawSocket socket;
  socket.connect(node.name());
  socket.send(pack(ConnMsg{.port = name_holder.bind().port()}));
  CHECK_EQ(socket.receive().value_or(ReceivedMsg()).msg.kind, MsgKind::Reply);
  Draft confirm{.msg = {.kind = MsgKind::Confirm}};
  spoil(confirm);
  confirm.send(socket);
  socket.expect_end();
}

// Gives the error of the send that made the node dial.
int answer_with(Node& node, Callback<void(Draft&)> spoil) {
  RawSocket listener;
  const fi_addr_t index = node.insert(listener.bind());
  listener.listen();
  const Send send(node, index, {.size = kInlineSize});
  const RawSocket socket = listener.accept();
  CHECK_EQ(socket.receive().value_or(ReceivedMsg()).msg.port, node.name().port());
  Draft reply{.msg = {.kind = MsgKind::Reply}};
  reply.files.push_back(File::shared(segment_size()));
  spoil(reply);
  reply.send(socket);
  if (socket.receive().value_or(ReceivedMsg()).msg.kind == MsgKind::Confirm) {
    socket.send(pack(ConnMsg{.kind = MsgKind::Ready}));
  }
  return node.tx().take(send.context()).error;
}

}  // namespace

Test(shm_wireup, a_bad_request_or_confirm_is_refused) {
  require_shared_memory();
  Witness witness;
  Node& node = witness.pair.b;
  const auto expect_refusals = [&](auto& flaws, decltype(call_with)* send_msg) {
    for (const Flaw& flaw : flaws) {
      const Note note(flaw.name);
      send_msg(node, flaw.spoil);
      witness.expect_unharmed();
    }
  };
  expect_refusals(kFlawsOfAnyConnMsg, call_with);
  expect_refusals(kFlawsOfARingSize, call_with);
  expect_refusals(kFlawsOfAnyConnMsg, confirm_with);
  expect_refusals(kFlawsOfFiles, confirm_with);
  call_with(node, [&](Draft& draft) { draft.msg.port = node.name().port(); });
  const RawPeer sound(node);
}

Test(shm_wireup, files_that_come_without_bytes_are_closed) {
  require_shared_memory();
  Witness witness;
  call_with(witness.pair.b, [](Draft& draft) {
    draft.size = 0;
    draft.files = liveness_and_doorbell();
  });
  witness.expect_unharmed();
}

Test(shm_wireup, a_bad_reply_fails_the_send) {
  require_shared_memory();
  Witness witness;
  const auto expect_failure = [&](const Flaw& flaw) {
    const Note note(flaw.name);
    CHECK(answer_with(witness.pair.b, flaw.spoil) != 0);
    witness.expect_unharmed();
  };
  for (const Flaw& flaw : kFlawsOfAnyConnMsg) expect_failure(flaw);
  for (const Flaw& flaw : kFlawsOfARingSize) expect_failure(flaw);
  for (const Flaw& flaw : kFlawsOfFiles) expect_failure(flaw);
  for (const Flaw& flaw : kFlawsOfAWelcome) expect_failure(flaw);
  CHECK_EQ(answer_with(witness.pair.b, [](Draft& /*sound*/) {}), 0);
}

Test(shm_wireup, only_wakeups_may_follow) {
  require_shared_memory();
  Witness witness;
  for (const std::string& bytes : {pack(ConnMsg{}), pack(ConnMsg{.kind = MsgKind::Confirm}),
                                   std::string("hello"), std::string()}) {
    {
      const RawPeer peer(witness.pair.b);
      peer.socket().send(bytes, liveness_and_doorbell());
      peer.expect_cut_off();
    }
    witness.expect_unharmed();
  }
}

Test(shm_wireup, a_connector_that_stalls_holds_up_nobody) {
  require_shared_memory();
  set_setting("FI_LAZYVERBS_CONNECT_TIMEOUT", "3");
  Pair pair;
  const RawSocket silent;
  silent.connect(pair.b.name());
  RawSocket name_holder;
  const RawSocket unconfirmed;
  unconfirmed.connect(pair.b.name());
  unconfirmed.send(pack(ConnMsg{.port = name_holder.bind().port()}));
  CHECK_EQ(unconfirmed.receive().value_or(ReceivedMsg()).msg.kind, MsgKind::Reply);
  transfer(pair, {.size = kRendezvousSize});
  silent.expect_end();
  // One that has named itself may only be busy, and is still listened to.
  usleep(500 * 1000);
  CHECK(unconfirmed.try_send(pack(ConnMsg{.kind = MsgKind::Confirm})));
  CHECK_EQ(unconfirmed.receive().value_or(ReceivedMsg()).msg.kind, MsgKind::Refused);
}

Test(shm_wireup, a_connector_that_cannot_use_the_reply_is_not_taken_for_a_broken_one) {
  require_shared_memory();
  Node node;
  RawSocket name_holder;
  const Address name = name_holder.bind();
  const RawSocket caller;
  caller.connect(node.name());
  caller.send(pack(ConnMsg{.port = name.port()}));
  CHECK_EQ(caller.receive().value_or(ReceivedMsg()).msg.kind, MsgKind::Reply);
  const Send send(node, node.insert(name), {.size = kInlineSize});
  caller.send(pack(ConnMsg{.kind = MsgKind::Refused}));
  CHECK_EQ(node.tx().take(send.context()).error, FI_ECONNREFUSED);
}

Test(shm_wireup, a_peer_cannot_spoil_the_files_that_others_need) {
  require_shared_memory();
  constexpr int kSealFutureWrites = 0x10;
  Pair pair;
  const RawPeer peer(pair.b);
  for (const File& file : peer.files()) {
    CHECK_EQ(ftruncate(file.get(), 0), -1);
    fcntl(file.get(), F_ADD_SEALS, kSealFutureWrites);
  }
  transfer(pair, {.size = kRendezvousSize});
}
