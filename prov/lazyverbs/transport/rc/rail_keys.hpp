#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>

#include "mr/address_range.hpp"
#include "transport/ep.hpp"
#include "transport/rc/session_msg.hpp"
#include "util/async_thread.hpp"

namespace lazyverbs::rc {

// The keys of a peer's memory on its further rails, by the rkeys that the protocol knows.
//
// Nothing revokes them. A key ends with the registration that it stands for, and a later one that
// gets the same rkey is at other addresses.
class RailKeys {
 public:
  struct Answer {
    enum class State : uint8_t { Unknown, Asked, None, Known };

    State state = State::Unknown;
    uint32_t key = 0;

    bool is_awaited() const { return state <= State::Asked; }
  };

  // For a KeyRequest.
  Answer find(const SessionMsg& question) const {
    const auto found = entries_.find(name_of(question));
    if (found == entries_.end()) return {};
    const Entry& entry = found->second;
    const bool holds = entry.answer.state == Answer::State::Asked ||
                       (entry.range.contains(question.address, question.size) &&
                        (entry.answer.state == Answer::State::Known || Clock::now() < entry.until));
    return holds ? entry.answer : Answer();
  }

  // It may throw.
  void note_asked(const SessionMsg& question) {
    constexpr size_t kMostEntries = 4096;
    if (entries_.size() >= kMostEntries)
      std::erase_if(entries_, [](const auto& each) { return !each.second.answer.is_awaited(); });
    entries_[name_of(question)] = {.answer = {Answer::State::Asked}};
  }
  void forget(const SessionMsg& question) { entries_.erase(name_of(question)); }

  // False unless it was asked for.
  bool on_answer(const SessionMsg& answer) {
    // The peer may have room to pin it by then.
    constexpr auto kMemoryOfRefusal = std::chrono::seconds(2);
    const auto found = entries_.find(name_of(answer));
    if (found == entries_.end() || !found->second.answer.is_awaited()) return false;
    found->second = {
        {answer.is_done != 0 ? Answer::State::Known : Answer::State::None, answer.value},
        {answer.address, answer.address + answer.size},
        Clock::now() + kMemoryOfRefusal};
    return true;
  }

  // Their answers have gone with the connection.
  void forget_questions() {
    std::erase_if(entries_, [](const auto& each) { return each.second.answer.is_awaited(); });
  }
  void clear() { entries_.clear(); }

 private:
  struct Entry {
    Answer answer;
    AddressRange range{};
    Clock::time_point until{};
  };

  static uint64_t name_of(const SessionMsg& msg) { return uint64_t{msg.rail} << 32 | msg.key; }

  std::unordered_map<uint64_t, Entry> entries_;
};

}  // namespace lazyverbs::rc
