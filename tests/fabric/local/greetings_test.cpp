// Bad greetings and bad files cost only their connection.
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
  Greeting greeting;
  Files files = pulse_and_bell();
  size_t size = sizeof greeting;

  void send(const RawSocket& socket) const {
    std::string bytes = pack(greeting);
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

constexpr Flaw kFlawsOfAnyGreeting[] = {
    {"3 bytes", [](Draft& draft) { draft.size = 3; }},
    {"a byte short", [](Draft& draft) { --draft.size; }},
    {"a byte too many", [](Draft& draft) { ++draft.size; }},
    {"another magic", [](Draft& draft) { ++draft.greeting.magic; }},
    {"another version", [](Draft& draft) { ++draft.greeting.version; }},
    {"the proof of some key", [](Draft& draft) { ++draft.greeting.proof; }},
    {"a nudge", [](Draft& draft) { draft.greeting.kind = Say::Nudge; }},
    {"an unknown kind", [](Draft& draft) { draft.greeting.kind = Say{200}; }},
};

constexpr Flaw kFlawsOfARingSize[] = {
    {"no ring", [](Draft& draft) { draft.greeting.ring_size = 0; }},
    {"too small a ring", [](Draft& draft) { draft.greeting.ring_size = 4096; }},
    {"an odd ring", [](Draft& draft) { draft.greeting.ring_size += 64; }},
};

constexpr Flaw kFlawsOfFiles[] = {
    {"a bit past the bell", [](Draft& draft) { draft.greeting.bell_bit = 64; }},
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
    {"rings larger than their file", [](Draft& draft) { draft.greeting.ring_size *= 2; }},
    {"huge rings",
     [](Draft& draft) {
       draft.greeting.ring_size = 1U << 30U;
       draft.files[2] = File::shared(segment_size(draft.greeting.ring_size));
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
  Draft hello{.greeting = {.port = name_holder.bind().port()}, .files = {}};
  spoil(hello);
  const RawSocket socket;
  socket.connect(node.name());
  hello.send(socket);
  socket.expect_end();
}

void confirm_with(Node& node, Callback<void(Draft&)> spoil) {
  RawSocket name_holder;
  const RawSocket socket;
  socket.connect(node.name());
  socket.send(pack(Greeting{.port = name_holder.bind().port()}));
  CHECK_EQ(socket.receive().value_or(Letter()).greeting.kind, Say::Welcome);
  Draft confirm{.greeting = {.kind = Say::Confirm}};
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
  CHECK_EQ(socket.receive().value_or(Letter()).greeting.port, node.name().port());
  Draft welcome{.greeting = {.kind = Say::Welcome}};
  welcome.files.push_back(File::shared(segment_size()));
  spoil(welcome);
  welcome.send(socket);
  if (socket.receive().value_or(Letter()).greeting.kind == Say::Confirm) {
    socket.send(pack(Greeting{.kind = Say::Ready}));
  }
  return node.tx().take(send.context()).error;
}

}  // namespace

Test(shm_greetings, a_bad_hello_or_confirm_is_refused) {
  require_shared_memory();
  Witness witness;
  Node& node = witness.pair.b;
  const auto expect_refusals = [&](auto& flaws, decltype(call_with)* greet) {
    for (const Flaw& flaw : flaws) {
      const Note note(flaw.name);
      greet(node, flaw.spoil);
      witness.expect_unharmed();
    }
  };
  expect_refusals(kFlawsOfAnyGreeting, call_with);
  expect_refusals(kFlawsOfARingSize, call_with);
  expect_refusals(kFlawsOfAnyGreeting, confirm_with);
  expect_refusals(kFlawsOfFiles, confirm_with);
  call_with(node, [&](Draft& draft) { draft.greeting.port = node.name().port(); });
  const RawPeer sound(node);
}

Test(shm_greetings, files_that_come_without_bytes_are_closed) {
  require_shared_memory();
  Witness witness;
  call_with(witness.pair.b, [](Draft& draft) {
    draft.size = 0;
    draft.files = pulse_and_bell();
  });
  witness.expect_unharmed();
}

Test(shm_greetings, a_bad_welcome_fails_the_send) {
  require_shared_memory();
  Witness witness;
  const auto expect_failure = [&](const Flaw& flaw) {
    const Note note(flaw.name);
    CHECK(answer_with(witness.pair.b, flaw.spoil) != 0);
    witness.expect_unharmed();
  };
  for (const Flaw& flaw : kFlawsOfAnyGreeting) expect_failure(flaw);
  for (const Flaw& flaw : kFlawsOfARingSize) expect_failure(flaw);
  for (const Flaw& flaw : kFlawsOfFiles) expect_failure(flaw);
  for (const Flaw& flaw : kFlawsOfAWelcome) expect_failure(flaw);
  CHECK_EQ(answer_with(witness.pair.b, [](Draft& /*sound*/) {}), 0);
}

Test(shm_greetings, only_nudges_may_follow) {
  require_shared_memory();
  Witness witness;
  for (const std::string& bytes : {pack(Greeting{}), pack(Greeting{.kind = Say::Confirm}),
                                   std::string("hello"), std::string()}) {
    {
      const RawPeer peer(witness.pair.b);
      peer.socket().send(bytes, pulse_and_bell());
      peer.expect_cut_off();
    }
    witness.expect_unharmed();
  }
}

Test(shm_greetings, a_caller_that_stalls_holds_up_nobody) {
  require_shared_memory();
  set_setting("FI_LAZYVERBS_CONNECT_TIMEOUT", "3");
  Pair pair;
  const RawSocket silent;
  silent.connect(pair.b.name());
  RawSocket name_holder;
  const RawSocket unconfirmed;
  unconfirmed.connect(pair.b.name());
  unconfirmed.send(pack(Greeting{.port = name_holder.bind().port()}));
  CHECK_EQ(unconfirmed.receive().value_or(Letter()).greeting.kind, Say::Welcome);
  transfer(pair, {.size = kRendezvousSize});
  silent.expect_end();
  // One that has named itself may only be busy, and is still listened to.
  usleep(500 * 1000);
  CHECK(unconfirmed.try_send(pack(Greeting{.kind = Say::Confirm})));
  CHECK_EQ(unconfirmed.receive().value_or(Letter()).greeting.kind, Say::Refused);
}

Test(shm_greetings, a_caller_that_cannot_use_the_welcome_is_not_taken_for_a_broken_one) {
  require_shared_memory();
  Node node;
  RawSocket name_holder;
  const Address name = name_holder.bind();
  const RawSocket caller;
  caller.connect(node.name());
  caller.send(pack(Greeting{.port = name.port()}));
  CHECK_EQ(caller.receive().value_or(Letter()).greeting.kind, Say::Welcome);
  const Send send(node, node.insert(name), {.size = kInlineSize});
  caller.send(pack(Greeting{.kind = Say::Refused}));
  CHECK_EQ(node.tx().take(send.context()).error, FI_ECONNREFUSED);
}

Test(shm_greetings, a_peer_cannot_spoil_the_files_that_others_need) {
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
