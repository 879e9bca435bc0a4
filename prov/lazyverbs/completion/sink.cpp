#include "completion/sink.hpp"

#include <algorithm>

namespace lazyverbs {

void Sink::attach(ProgressSource& source) {
  if (std::ranges::count(sources_, &source) == 0) sources_.push_back(&source);
  sole_source_ = sources_.size() == 1 ? sources_.front() : nullptr;
}

void Sink::detach(ProgressSource& source) {
  std::erase(sources_, &source);
  sole_source_ = sources_.size() == 1 ? sources_.front() : nullptr;
}

void Sink::progress_all() {
  for (ProgressSource* source : sources_) source->progress();
}

void Sink::prepare_to_sleep() {
  for (ProgressSource* source : sources_) source->prepare_to_sleep();
}

}  // namespace lazyverbs
