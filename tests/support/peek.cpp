#include "support/peek.hpp"

#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

namespace support {

Peek::Peek(Node& node, const Wanted& wanted)
    : node_(node), result_(post(wanted, FI_PEEK | wanted.flags)) {}

Completion Peek::post(const Wanted& wanted, uint64_t flags) {
  fi_msg_tagged msg{};
  msg.addr = wanted.source;
  msg.tag = wanted.tag.value_or(0);
  msg.ignore = wanted.ignore;
  msg.context = &context_;
  const auto call = [&] { return fi_trecvmsg(node_.ep(), &msg, flags | FI_COMPLETION); };
  CHECK_EQ(retry_while_busy(call), 0);
  return node_.rx().take(&context_);
}

void Peek::expect(const Message& message, Where where) const {
  const Note note(where);
  CHECK_EQ(-result_.error, 0);
  expect_envelope(result_, message);
  CHECK_EQ(result_.len, message.size);
}

void Peek::expect_nothing(Where where) const {
  const Note note(where);
  CHECK_EQ(-result_.error, -FI_ENOMSG);
}

// Like Open MPI, this passes no useful address: the context alone identifies the message.
Wanted Peek::claim(size_t size) {
  return {.size = size,
          .tag = 0,
          .source = 0,
          .call = Call::Msg,
          .flags = FI_CLAIM | FI_COMPLETION,
          .context = &context_};
}

void Peek::discard() { CHECK_EQ(-post({}, FI_CLAIM | FI_DISCARD).error, 0); }

}  // namespace support
