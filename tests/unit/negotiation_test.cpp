// How hints narrow an offer, or rule it out.
#include <criterion/criterion.h>

#include "api/info/hints.hpp"
#include "support/check.hpp"

using namespace lazyverbs;
using namespace support;

namespace {

constexpr uint32_t kOldApi = FI_VERSION(1, 4);
constexpr uint32_t kNewApi = FI_VERSION(1, 17);
// FI_MR_BASIC, FI_MR_SCALABLE and FI_LOCAL_MR, whose names libfabric 2 deprecates.
constexpr int kBasic = 1;
constexpr int kScalable = 2;
constexpr uint64_t kLocalMr = uint64_t{1} << 55;

constexpr int kRemote = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
constexpr int kAll = FI_MR_LOCAL | kRemote;
constexpr uint64_t kUnasked = FI_LOCAL_COMM | FI_REMOTE_COMM | FI_MULTI_RECV | FI_FENCE;
constexpr int kRefused = -1;

struct Hints {
  fi_ep_type type = FI_EP_RDM;
  uint32_t api = kNewApi;
  uint64_t caps = 0;
  uint64_t mode = 0;
  int mr_mode = kAll;
  size_t cq_data_size = 0;
  fi_tx_attr transmit{};
  fi_rx_attr receive{};
};

std::optional<Offer> answer(Hints hints) {
  fi_domain_attr domain{};
  domain.mr_mode = hints.mr_mode;
  domain.cq_data_size = hints.cq_data_size;
  fi_info info{};
  info.caps = hints.caps;
  info.mode = hints.mode;
  info.domain_attr = &domain;
  info.tx_attr = &hints.transmit;
  info.rx_attr = &hints.receive;
  UnmetHints unmet;
  return negotiate(hints.type, hints.api, &info, unmet);
}

Offer granted(const std::optional<Offer>& offer, Where where = Where::current()) {
  if (!offer) fail("the hints were refused", where);
  return *offer;
}

Offer without_hints(fi_ep_type type, uint32_t api) {
  UnmetHints unmet;
  return granted(negotiate(type, api, nullptr, unmet));
}

int mr_mode_for(const Hints& hints) {
  const auto offer = answer(hints);
  return offer ? offer->domain.mr_mode : kRefused;
}

uint64_t caps_for(const Hints& hints) { return granted(answer(hints)).caps & ~kUnasked; }

}  // namespace

Test(negotiation, asks_for_no_more_mr_mode_than_it_needs) {
  CHECK_EQ(mr_mode_for({.caps = FI_TAGGED}), 0);
  CHECK_EQ(mr_mode_for({.caps = FI_TAGGED, .mr_mode = 0}), 0);
  CHECK_EQ(mr_mode_for({.caps = FI_RMA}), kRemote);
  CHECK_EQ(mr_mode_for({.caps = FI_RMA, .mr_mode = ~(kBasic | kScalable)}), kRemote);
  CHECK_EQ(mr_mode_for({.caps = FI_RMA | FI_RMA_EVENT}), FI_MR_ALLOCATED);
  CHECK_EQ(mr_mode_for({.caps = FI_RMA | FI_RMA_EVENT, .mr_mode = kBasic}), kBasic);
  for (const int missing : {FI_MR_VIRT_ADDR, FI_MR_ALLOCATED, FI_MR_PROV_KEY}) {
    CHECK_EQ(mr_mode_for({.caps = FI_ATOMIC, .mr_mode = kAll & ~missing}), kRemote & ~missing);
    CHECK_EQ(mr_mode_for({.type = FI_EP_MSG, .caps = FI_RMA, .mr_mode = kAll & ~missing}),
             kRefused);
  }
  for (const fi_ep_type type : {FI_EP_MSG, FI_EP_DGRAM}) {
    CHECK_EQ(mr_mode_for({.type = type, .caps = FI_MSG, .mr_mode = FI_MR_LOCAL}), FI_MR_LOCAL);
    CHECK_EQ(mr_mode_for({.type = type, .caps = FI_MSG, .mr_mode = kRemote}), kRefused);
  }
  CHECK_EQ(mr_mode_for({.type = FI_EP_MSG, .caps = FI_RMA}), kAll);
  CHECK_EQ(without_hints(FI_EP_RDM, kNewApi).domain.mr_mode, kRemote);
}

Test(negotiation, answers_the_old_mr_modes_in_their_own_terms) {
  for (const uint32_t api : {kOldApi, kNewApi}) {
    const Note note("API", api);
    CHECK_EQ(mr_mode_for({.api = api, .caps = FI_RMA, .mr_mode = kBasic}), kBasic);
    CHECK_EQ(mr_mode_for({.api = api, .caps = FI_RMA, .mr_mode = kScalable}), kScalable);
    CHECK_EQ(mr_mode_for({.api = api, .caps = FI_TAGGED, .mr_mode = kScalable}), kScalable);
    CHECK_EQ(mr_mode_for({.api = api, .caps = FI_TAGGED, .mr_mode = kBasic | kAll}), kRefused);
    CHECK_EQ(granted(answer({.api = api, .mode = kLocalMr, .mr_mode = kBasic})).mode, 0);

    Hints connected{.type = FI_EP_MSG, .api = api, .caps = FI_MSG, .mr_mode = kBasic};
    CHECK_EQ(mr_mode_for(connected), kRefused);
    connected.mode = kLocalMr;
    CHECK_EQ(mr_mode_for(connected), kBasic);
    CHECK_EQ(granted(answer(connected)).mode, kLocalMr);
  }
  // Zero meant "any" before 1.5, and has meant "none" since.
  CHECK_EQ(mr_mode_for({.api = kOldApi, .caps = FI_RMA, .mr_mode = 0}), kBasic);
  CHECK_EQ(mr_mode_for({.api = kNewApi, .caps = FI_RMA, .mr_mode = 0}), 0);
  const Offer unhinted = without_hints(FI_EP_DGRAM, kOldApi);
  CHECK(unhinted.domain.mr_mode == kBasic && unhinted.mode == kLocalMr);
}

// An application that sets every mode bit has not thereby agreed to FI_MR_LOCAL.
Test(negotiation, ignores_the_old_local_bit_beside_a_new_mr_mode) {
  CHECK_EQ(mr_mode_for({.type = FI_EP_MSG, .caps = FI_MSG, .mode = kLocalMr, .mr_mode = kRemote}),
           kRefused);
}

Test(negotiation, gives_rma_with_cq_data_only_under_rx_cq_data) {
  Hints hints{.type = FI_EP_MSG, .caps = FI_MSG | FI_RMA, .mode = FI_RX_CQ_DATA | FI_CONTEXT};
  Offer offer = granted(answer(hints));
  CHECK(offer.mode == FI_RX_CQ_DATA && offer.receive.mode == FI_RX_CQ_DATA);
  CHECK_EQ(offer.domain.cq_data_size, 4);

  // The receive context's own mode has the last word.
  hints.receive.mode = FI_CONTEXT;
  offer = granted(answer(hints));
  CHECK(offer.mode == 0 && offer.receive.mode == 0 && offer.domain.cq_data_size == 0);

  CHECK(!answer({.type = FI_EP_MSG, .caps = FI_RMA, .cq_data_size = 4}));
  offer = granted(answer({.type = FI_EP_MSG, .caps = FI_MSG, .cq_data_size = 4}));
  CHECK(offer.mode == 0 && offer.domain.cq_data_size == 4);
  offer = granted(answer({.caps = FI_RMA, .mode = FI_RX_CQ_DATA, .cq_data_size = 8}));
  CHECK(offer.mode == 0 && offer.domain.cq_data_size == 8);
}

Test(negotiation, narrows_caps_to_those_asked_for) {
  CHECK_EQ(caps_for({.caps = FI_TAGGED}), FI_TAGGED | FI_SEND | FI_RECV);
  CHECK_EQ(caps_for({.caps = FI_MSG | FI_SEND}), FI_MSG | FI_SEND);
  CHECK_EQ(caps_for({.caps = FI_RMA | FI_READ}), FI_RMA | FI_READ);
  CHECK_EQ(caps_for({.caps = FI_ATOMIC}), kOneSidedCaps & ~FI_RMA);
  CHECK_EQ(caps_for({}) & (kOneSidedCaps | FI_SOURCE_ERR), kOneSidedCaps);
  // With no kind named, it gives those that the mr_mode allows.
  CHECK_EQ(caps_for({.caps = FI_SOURCE, .mr_mode = 0}),
           FI_SOURCE | FI_MSG | FI_TAGGED | FI_SEND | FI_RECV);
  CHECK_EQ(caps_for({.type = FI_EP_MSG, .mr_mode = FI_MR_LOCAL}), FI_MSG | FI_SEND | FI_RECV);
  // It makes every key need a look-up.
  CHECK_EQ(caps_for({}) & FI_RMA_EVENT, 0);
  CHECK(!answer({.caps = FI_RMA | FI_WRITE | FI_RMA_EVENT}));

  const Offer offer = granted(answer({.caps = FI_TAGGED | FI_DIRECTED_RECV}));
  CHECK_EQ(offer.transmit.caps & ~kUnasked, FI_TAGGED | FI_SEND);
  CHECK_EQ(offer.receive.caps & ~kUnasked, FI_TAGGED | FI_RECV | FI_DIRECTED_RECV);

  CHECK(!answer({.caps = FI_MSG | FI_SOURCE_ERR}));
  CHECK(!answer({.type = FI_EP_MSG, .caps = FI_TAGGED}));
  CHECK(!answer({.type = FI_EP_DGRAM, .caps = FI_RMA}));
}

Test(negotiation, gives_device_memory_only_on_request_and_with_descriptors) {
  constexpr int kWithHmem = kAll | FI_MR_HMEM;
  for (const fi_ep_type type : {FI_EP_RDM, FI_EP_MSG}) {
    const Offer asked =
        granted(answer({.type = type, .caps = FI_MSG | FI_HMEM, .mr_mode = kWithHmem}));
    CHECK((asked.caps & asked.transmit.caps & asked.receive.caps & FI_HMEM) != 0);
    CHECK((asked.domain.mr_mode & FI_MR_HMEM) != 0);
    const Offer unasked = granted(answer({.type = type, .mr_mode = kWithHmem}));
    CHECK((unasked.caps & FI_HMEM) == 0 && (unasked.domain.mr_mode & FI_MR_HMEM) == 0);
    CHECK(!answer({.type = type, .caps = FI_MSG | FI_HMEM}));
  }
  CHECK(!answer({.type = FI_EP_DGRAM, .caps = FI_MSG | FI_HMEM, .mr_mode = kWithHmem}));
}

Test(negotiation, gives_a_context_only_caps_that_its_endpoint_has) {
  Hints hints{.caps = FI_TAGGED};
  hints.receive.caps = FI_TAGGED | FI_RECV | FI_DIRECTED_RECV;
  CHECK(!answer(hints));
  hints.receive.caps = 0;
  hints.transmit.caps = FI_RMA | FI_WRITE;
  CHECK(!answer(hints));
  hints.caps = FI_TAGGED | FI_RMA;
  CHECK_EQ(granted(answer(hints)).transmit.caps & (FI_TAGGED | FI_RMA), FI_RMA);
}

Test(negotiation, meets_its_own_limits_and_no_more) {
  for (const fi_ep_type type : {FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM}) {
    const Offer full = full_offer(type);
    Hints hints{.type = type, .transmit = full.transmit, .receive = full.receive};
    hints.transmit.size = hints.receive.size = full.max_queue_size;
    CHECK_EQ(granted(answer(hints)).transmit.size, full.max_queue_size);
    CHECK_EQ(granted(answer({.type = type})).transmit.op_flags, 0);
    for (size_t* limit :
         {&hints.transmit.size, &hints.transmit.inject_size, &hints.transmit.iov_limit,
          &hints.transmit.rma_iov_limit, &hints.receive.size, &hints.receive.iov_limit}) {
      ++*limit;
      CHECK(!answer(hints));
      --*limit;
    }
  }
}
