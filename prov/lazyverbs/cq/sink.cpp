#include "cq/sink.hpp"

#include <algorithm>

namespace lazyverbs {

Sink::AllSources::AllSources()
    : ProgressSource({always_dispatch, [](ProgressSource& self, int /*found*/) noexcept {
                        for (ProgressSource* source : static_cast<AllSources&>(self).each)
                          source->progress();
                      }}) {}

void Sink::AllSources::prepare_to_sleep() noexcept {
  for (ProgressSource* source : each) source->prepare_to_sleep();
}

void Sink::attach(ProgressSource& source) {
  if (std::ranges::count(all_.each, &source) == 0) all_.each.push_back(&source);
  choose_driven();
}

void Sink::detach(ProgressSource& source) {
  std::erase(all_.each, &source);
  choose_driven();
}

void Sink::choose_driven() { driven_ = all_.each.size() == 1 ? all_.each.front() : &all_; }

}  // namespace lazyverbs
