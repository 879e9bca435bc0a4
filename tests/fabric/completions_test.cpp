// Which operations report a completion, when, where and in what form.
#include <criterion/criterion.h>

#include "support/transfer.hpp"

using namespace support;

namespace {

// Sends a message whose send and receive must both stay silent. Nothing tells when such a
// rendezvous has ended, so this waits for its bytes.
void transfer_silently(Pair& pair, size_t size, const Tag& tag, Call call) {
  const Note note("size", size);
  const Receive receive(pair.b, {.size = size, .tag = tag, .call = call});
  const Send send(pair.a, pair.to_b, {.size = size, .tag = tag, .call = call});
  const std::string bytes = pattern(send.message().seed, size);
  wait_until("the bytes", [&] { return receive.buffer().holds(bytes); });

  // A round trip of the same protocol, which ends after it on both sides.
  transfer(pair, {.size = size, .tag = tag, .call = Call::Msg, .flags = FI_COMPLETION},
           {.size = size, .tag = tag, .call = Call::Msg, .flags = FI_COMPLETION},
           Arrival::Expected);
  CHECK(!send.has_completed());
  CHECK(!receive.has_completed());
}

void expect_fields(fi_cq_format format, const Completion& received, const Message& message) {
  CHECK_EQ(-received.error, 0);
  if (format == FI_CQ_FORMAT_CONTEXT) return;
  CHECK_EQ(received.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
  CHECK_EQ(received.len, message.size);
  if (format == FI_CQ_FORMAT_MSG) return;
  CHECK(received.data == message.data);
  if (format == FI_CQ_FORMAT_DATA) return;
  CHECK(received.tag == message.tag);
}

}  // namespace

Test(completions, selective_binding_reports_only_what_asks_and_errors) {
  Pair pair({.bind_flags = FI_SELECTIVE_COMPLETION});
  for (const Tag& tag : kUntaggedAndTagged) {
    for (const size_t size : kSizeOfEachProtocol) {
      for (const Call call : {Call::Plain, Call::Vector, Call::Msg}) {
        transfer_silently(pair, size, tag, call);
      }
      const Message too_long{.size = size, .tag = tag, .call = Call::Msg, .flags = FI_COMPLETION};
      transfer(pair, too_long, {.size = 1, .tag = tag}, Arrival::Expected);
    }
    Receive(pair.b, {.size = 1, .tag = tag}).cancel();
  }
}

Test(completions, op_flags_serve_the_calls_that_take_no_flags) {
  Pair pair({.op_flags = FI_COMPLETION, .bind_flags = FI_SELECTIVE_COMPLETION});
  for (const Tag& tag : kUntaggedAndTagged) {
    for (const size_t size : kSizeOfEachProtocol) {
      transfer(pair, {.size = size, .tag = tag});
      transfer(pair, {.size = size, .tag = tag, .data = 1});
      transfer(pair, {.size = size, .tag = tag, .call = Call::Vector},
               {.size = size, .tag = tag, .call = Call::Vector}, Arrival::Unexpected);
      transfer_silently(pair, size, tag, Call::Msg);
    }
    transfer(pair, {.size = kInlineSize, .tag = tag, .call = Call::Inject});
  }
}

Test(completions, flags_say_when_the_buffer_is_free) {
  Pair pair;
  // First while connecting, when the provider cannot send at once.
  for (const Tag& tag : kUntaggedAndTagged) {
    for (const size_t size : {pair.a.info->tx_attr->inject_size, kInlineSize}) {
      transfer(pair,
               {.size = size, .tag = tag, .call = Call::Msg, .flags = FI_INJECT, .cuts = {3}});
    }
  }

  for (const uint64_t level : {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE}) {
    for (const size_t size : kSizeOfEachProtocol) {
      const Note note("size", size);
      const Receive receive(pair.b, {.size = size});
      Send send(pair.a, pair.to_b, {.size = size, .call = Call::Msg, .flags = level});
      send.expect_done();
      send.overwrite();
      receive.expect(send.message());
    }
  }

  // Once transmitted, a message no longer depends on its sender.
  const Send last(pair.a, pair.to_b,
                  {.size = kEagerSize, .call = Call::Msg, .flags = FI_TRANSMIT_COMPLETE});
  last.expect_done();
  pair.a.set_polling(Polling::Paused);
  Receive(pair.b, {.size = kEagerSize}).expect(last.message());
}

Test(completions, a_batch_marked_with_more_ends_with_its_last_operation) {
  constexpr size_t kCount = 30;
  Pair pair;
  for (const Tag& tag : kUntaggedAndTagged) {
    std::list<Send> sends;
    std::list<Receive> receives;
    for (size_t i = 1; i <= kCount; ++i) {
      const uint64_t flags = i < kCount ? FI_MORE : 0;
      const size_t size = kSizeOfEachProtocol[i % std::size(kSizeOfEachProtocol)];
      receives.emplace_back(pair.b,
                            Wanted{.size = size, .tag = tag, .call = Call::Msg, .flags = flags});
      sends.emplace_back(pair.a, pair.to_b,
                         Message{.size = size, .tag = tag, .call = Call::Msg, .flags = flags});
    }
    expect_in_order(receives, sends);
  }
}

Test(completions, each_format_has_its_fields_and_its_stride) {
  for (const fi_cq_format format :
       {FI_CQ_FORMAT_CONTEXT, FI_CQ_FORMAT_MSG, FI_CQ_FORMAT_DATA, FI_CQ_FORMAT_TAGGED}) {
    const Note note("format", format);
    Pair pair({.cq_format = format});
    const Message messages[] = {{.size = 10, .tag = 1, .data = 100, .call = Call::Inject},
                                {.size = 20, .tag = 2, .data = 200, .call = Call::Inject},
                                {.size = 30, .tag = 3, .data = 300, .call = Call::Inject}};
    for (const Message& message : messages) const Send inject(pair.a, pair.to_b, message);
    pair.flush();

    // These match at once, so that one read returns all three.
    std::list<Receive> receives;
    for (const Message& message : messages) {
      receives.emplace_back(pair.b, Wanted{.size = 64, .tag = message.tag});
    }
    for (const Message& message : messages) {
      const Completion received = receives.front().await();
      expect_fields(format, received, message);
      CHECK_EQ(received.source, pair.to_a);
      receives.front().buffer().expect(pattern(message.seed, message.size));
      receives.pop_front();
    }

    // An error entry is whole in every format.
    transfer(pair, {.size = 9, .tag = 4, .data = 400, .call = Call::Inject}, {.size = 8, .tag = 4},
             Arrival::Expected);
  }
}

Test(completions, either_of_separate_queues_drives_both_directions) {
  Pair pair({.separate_cqs = true});
  for (const size_t size : kSizeOfEachProtocol) {
    const Note note("size", size);
    const Receive receive(pair.b, {.size = size});
    const Send send(pair.a, pair.to_b, {.size = size});
    // Only the queues that will stay empty are read.
    pair.a.tx().set_polling(Polling::Paused);
    pair.b.rx().set_polling(Polling::Paused);
    const std::string bytes = pattern(send.message().seed, size);
    wait_until("the bytes", [&] { return receive.buffer().holds(bytes); });

    pair.a.set_polling(Polling::Read);
    pair.b.set_polling(Polling::Read);
    receive.expect(send);
    CHECK_EQ(pair.a.rx().untaken() + pair.b.tx().untaken(), 0);
  }
}
