#include "rdm/shared_receives.hpp"

#include <algorithm>

namespace lazyverbs {

int SharedReceives::receive(const RecvArgs& args) {
  for (Worker* worker : workers_) worker->end_batch();
  // No worker makes progress meanwhile, or a new message could overtake one that waits.
  const int result =
      (args.flags & (FI_PEEK | FI_CLAIM)) != 0 ? peek_or_claim(args) : (post(args), 0);
  for (Worker* worker : workers_) {
    if ((args.flags & FI_PEEK) != 0) worker->progress();
    worker->progress_pending();
  }
  return result;
}

void SharedReceives::post(const RecvArgs& args) {
  Matcher& matcher = posted_.matcher_for(args.flags);
  PostedReceive& posted = receives_.record_for(matcher, args);
  matcher.post(posted);
  for (auto worker = workers_.begin(); worker != workers_.end(); ++worker) {
    if (!(*worker)->receiver().offer(posted, args.flags & (FI_MSG | FI_TAGGED))) continue;
    // It goes to the back, so that a busy worker starves no other.
    std::rotate(worker, worker + 1, workers_.end());
    return;
  }
  for (Worker* worker : workers_) worker->receiver().on_posted(args.pattern);
}

int SharedReceives::peek_or_claim(const RecvArgs& args) {
  const auto peeks = [](Worker* worker) { return worker->receiver().can_peek(); };
  auto left = std::ranges::count_if(workers_, peeks);
  for (auto worker = workers_.begin(); worker != workers_.end(); ++worker) {
    const int result =
        peeks(*worker) ? (*worker)->receiver().peek_or_claim(args, --left == 0) : -FI_ENOMSG;
    if (result == -FI_ENOMSG) continue;
    // It goes to the front, so that the next receive gets the message that it has reported.
    std::rotate(workers_.begin(), worker, worker + 1);
    return result;
  }
  LV_WARN(EP_DATA,
          "a peek reports through an endpoint; enable one that has this context and a queue");
  return -FI_EOPBADSTATE;
}

void SharedReceives::cancel(const void* context) {
  PostedReceives& reporting = reporter_.receive_queue() != nullptr || workers_.empty()
                                  ? receives_
                                  : workers_.front()->receiver().receives();
  for (const uint64_t kind : {FI_TAGGED, FI_MSG}) {
    Matcher& matcher = posted_.matcher_for(kind);
    if (Matcher::Receive* found = matcher.find_posted(context))
      return reporting.cancel(matcher, static_cast<PostedReceive&>(*found), kind);
  }
}

}  // namespace lazyverbs
