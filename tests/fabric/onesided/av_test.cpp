// The calls of an address vector beyond inserting, and senders that are not in it.
#include <criterion/criterion.h>

#include <cstring>

#include "fabric/onesided/support/atomic.hpp"
#include "fabric/onesided/support/rma.hpp"

using namespace onesided;

namespace {

void expect_same(const Address& actual, const Address& expected) {
  CHECK_EQ(actual.host(), expected.host());
  CHECK_EQ(actual.port(), expected.port());
}

Address look_up(Node& node, fi_addr_t address) {
  char bytes[FI_NAME_MAX];
  size_t length = sizeof bytes;
  CHECK_EQ(fi_av_lookup(node.av.get(), address, bytes, &length), 0);
  return Address::from(bytes, length);
}

// The error entry for a message from a stranger, whose address goes to the buffer if there is one.
fi_cq_err_entry await_source_error(Node& node, void* buffer, size_t size) {
  fid_cq* cq = node.rx().handle().get();
  fi_cq_tagged_entry entry{};
  fi_addr_t source = 0;
  CHECK_EQ(retry_while_busy([&] { return fi_cq_readfrom(cq, &entry, 1, &source); }), -FI_EAVAIL);
  fi_cq_err_entry error{};
  error.err_data = buffer;
  error.err_data_size = size;
  CHECK_EQ(fi_cq_readerr(cq, &error, 0), 1);
  CHECK_EQ(error.err, FI_EADDRNOTAVAIL);
  return error;
}

}  // namespace

Test(av, addresses_can_be_looked_up_printed_and_inserted_as_text) {
  for (const fi_av_type type : {FI_AV_TABLE, FI_AV_MAP}) {
    const Note note("AV type", type);
    Node node({.av_type = type});
    Node peer({.port = 1});
    fid_av* av = node.av.get();
    const Address name = peer.name();
    const std::string port = std::to_string(name.port());

    fi_addr_t address = FI_ADDR_NOTAVAIL;
    CHECK_EQ(fi_av_insertsvc(av, name.host().c_str(), port.c_str(), &address, 0, nullptr), 1);
    const Receive receive(peer, {.size = 8});
    receive.expect(Send(node, address, {.size = 8}));
    expect_same(look_up(node, address), name);
    CHECK_EQ(node.insert(name), address);

    char bytes[FI_NAME_MAX];
    std::memset(bytes, 'x', sizeof bytes);
    size_t length = 4;
    CHECK_EQ(fi_av_lookup(av, address, bytes, &length), 0);
    CHECK_EQ(length, name.length());
    CHECK(std::memcmp(bytes, &name.any, 4) == 0 && bytes[4] == 'x');

    const std::string text = "fi_sockaddr_in://" + name.host() + ":" + port;
    length = sizeof bytes;
    CHECK(fi_av_straddr(av, &name.any, bytes, &length) == bytes);
    CHECK_EQ(static_cast<const char*>(bytes), text);
    CHECK_EQ(length, text.size() + 1);
    std::memset(bytes, 'x', sizeof bytes);
    length = 8;
    fi_av_straddr(av, &name.any, bytes, &length);
    CHECK_EQ(std::string_view(bytes, 9), std::string_view("fi_sock\0x", 9));
    CHECK_EQ(length, text.size() + 1);

    fi_addr_t again = FI_ADDR_NOTAVAIL;
    CHECK_EQ(fi_av_insertsvc(av, text.c_str(), nullptr, &again, 0, nullptr), 1);
    CHECK_EQ(again, address);
    length = sizeof bytes;
    CHECK(fi_av_lookup(av, address + 1000, bytes, &length) < 0);
  }
}

Test(av, removing_a_peer_ends_its_operations_and_harms_no_other) {
  Pair pair(with_rma());
  Node other(with_rma({.port = 2}));
  const fi_addr_t to_other = pair.a.insert(other.name());
  Region region(pair.b, 2 * kMiB);
  Region word(pair.b, 8);

  // First while connecting, then twice over a connection.
  for (uint64_t round = 0; round < 3; ++round) {
    const Note note("round", round);
    const Receive elsewhere(other, {.size = kMiB});
    const Send unrelated(pair.a, to_other, {.size = kMiB});
    const Write write(pair.a, pair.to_b, region.piece(0, kMiB));
    const Read read(pair.a, pair.to_b, region.piece(kMiB, kMiB));
    const Atomic sum(pair.a, pair.to_b, word.whole(), fetch_add(1));
    const Receive receive(pair.b, {.size = kMiB, .tag = round});
    const Send send(pair.a, pair.to_b, {.size = kMiB, .tag = round});
    CHECK_EQ(fi_av_remove(pair.a.av.get(), &pair.to_b, 1, 0), 0);
    CHECK_EQ(fi_inject(pair.a.ep(), "", 0, pair.to_b), -FI_EINVAL);

    // Each may succeed or fail, but ends once, and means it if it succeeds.
    const bool has_written = write.await() == 0;
    if (read.await() == 0) read.expect_bytes();
    if (sum.await() == 0) word.expect();
    if (pair.a.tx().take(send.context()).error == 0) {
      receive.expect(send.message());
    } else {
      fi_cancel(pair.b.endpoint.fid(), receive.context());
      if (receive.await().error == 0) receive.buffer().expect(pattern(send.message().seed, kMiB));
    }
    if (has_written) region.await();
    elsewhere.expect(unrelated);

    pair.to_b = pair.a.insert(pair.b.name());
    CHECK_EQ(transfer(pair, {.size = kRendezvousSize}).source, pair.to_a);
    const Receive reply(pair.a, {.size = 8, .source = pair.to_b});
    CHECK_EQ(reply.expect(Send(pair.b, pair.to_a, {.size = 8})).source, pair.to_b);
    region.record(0, region.load(0, kMiB));
    word.record(0, word.load(0, 8));
  }
}

Test(av, a_stranger_is_reported_with_an_address_to_insert) {
  Node server({.caps = FI_MSG | FI_TAGGED | FI_SOURCE | FI_SOURCE_ERR});
  for (const size_t size : kSizeOfEachProtocol) {
    const Note note("size", size);
    Node client({.port = 1});
    const fi_addr_t to_server = client.insert(server.name());
    Address stranger;
    for (const bool has_own_buffer : {true, false}) {
      server.set_polling(Polling::ProgressOnly);
      const Receive receive(server, {.size = size, .tag = 3});
      const Send send(client, to_server, {.size = size, .tag = 3, .data = 4});

      char bytes[FI_NAME_MAX];
      const fi_cq_err_entry error = has_own_buffer ? await_source_error(server, bytes, sizeof bytes)
                                                   : await_source_error(server, nullptr, 0);
      CHECK(error.err_data != nullptr && (error.err_data == bytes) == has_own_buffer);
      stranger = Address::from(error.err_data, error.err_data_size);
      expect_same(stranger, client.name());

      // The message itself has been received.
      CHECK(error.op_context == receive.context());
      CHECK_EQ(error.len, size);
      expect_envelope({{nullptr, error.flags, error.len, error.buf, error.data, error.tag}},
                      send.message());
      receive.buffer().expect(pattern(send.message().seed, size));
      server.set_polling(Polling::Read);
      send.expect_done();
    }

    fi_addr_t to_client = server.insert(stranger);
    const Receive known(server, {.size = size});
    CHECK_EQ(known.expect(Send(client, to_server, {.size = size})).source, to_client);
    const Receive reply(client, {.size = size});
    reply.expect(Send(server, to_client, {.size = size}));
    // The next client may get the same port.
    CHECK_EQ(fi_av_remove(server.av.get(), &to_client, 1, 0), 0);
  }
}
