#pragma once

#include "support/node.hpp"
#include "support/peer_process.hpp"
#include "support/user.hpp"

namespace local {

enum class Turn : uint8_t { First, Second, AtOnce };

// For both ends of a channel, each with a node made with_rma(): checked messages, writes and reads
// of every size, in both directions. Returns when both are done.
void hold_dialogue(support::Node& node, support::Channel& other, Turn turn);

// Makes this process another user's, for good. It has loaded the plugin by then, which that user
// may not be allowed to. LeakSanitizer can then not attach, so leave through _exit.
void become_another_user();

constexpr uid_t kAnotherUser = 65534;

}  // namespace local
