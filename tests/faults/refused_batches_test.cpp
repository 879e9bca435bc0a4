// The calls of a batch have returned before the device sees it, so a refusal must come as errors.
#include <criterion/criterion.h>

#include "faults/support/audit.hpp"
#include "faults/wrapper/control.hpp"
#include "support/ports.hpp"
#include "support/transfer.hpp"

using namespace faults;

namespace {

// `refuse` is called with true before the batch goes to the device, and with false afterwards.
void expect_an_error_for_each(Callback<void(bool)> refuse, Call last_call) {
  require_device();
  const Audit audit;
  {
    Pair pair;
    pair.flush();
    std::list<Send> sends;
    for (const uint64_t flags : {FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE}) {
      for (const size_t size : kSizeOfEachProtocol) {
        sends.emplace_back(pair.a, pair.to_b,
                           Message{.size = size, .call = Call::Msg, .flags = FI_MORE | flags});
      }
    }
    refuse(true);
    sends.emplace_back(pair.a, pair.to_b, Message{.size = 8, .call = last_call});
    refuse(false);
    for (const Send& send : sends) send.expect_error();
    // One that was reported as failed would be received in its place.
    transfer(pair, {.size = kEagerSize});
  }
  audit.expect_nothing_held();
}

}  // namespace

Test(refused_batches, report_every_operation) {
  require_ib_transport();
  static wrapper::Fault fault;
  fault.nth = 1;
  expect_an_error_for_each([](bool refuses) { wrapper::arm(refuses ? &fault : nullptr); },
                           Call::Inject);
  CHECK(std::string_view(fault.where).starts_with("ibv_post_send"));
}

// An inject is then lost without a word, as on any device that completes nothing more.
Test(refused_batches, report_every_context_though_even_a_failed_queue_pair_refuses) {
  expect_an_error_for_each([](bool refuses) { wrapper::refuse_posts(refuses); }, Call::Plain);
}
