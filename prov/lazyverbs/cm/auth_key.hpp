#pragma once

#include <array>
#include <optional>

#include "util/address.hpp"
#include "util/bytes.hpp"
#include "util/log.hpp"

namespace lazyverbs {

inline constexpr size_t kMaxAuthKey = 256;

// SipHash-2-4.
uint64_t keyed_hash(std::array<uint64_t, 2> key, Bytes message);

// An endpoint's key, or the lack of one. The key itself is never sent.
class AuthKey {
 public:
  AuthKey() = default;
  // No bytes are no key.
  explicit AuthKey(Bytes bytes);

  // `msg` is any transport's connection message. Its `proof` is zero without a key; with one it
  // covers the message and both names, so it is of no use towards anyone else.
  template <class Msg>
  Msg sign(Msg msg, const Address& from, const Address& to) const {
    msg.proof = 0;
    msg.proof = proof_of(bytes_of(msg), from, to);
    return msg;
  }
  // A refusal is logged.
  template <class Msg>
  bool admits(const Msg& msg, const Address& from, const Address& to) const {
    if (sign(msg, from, to).proof == msg.proof) return true;
    log_mismatch(from);
    return false;
  }

  static void log_mismatch(const Address& peer) {
    LV_WARN(EP_CTRL,
            "%s has another auth_key and is refused; give all of a job's endpoints the same",
            peer.text().c_str());
  }

 private:
  uint64_t proof_of(Bytes msg, const Address& from, const Address& to) const;

  std::optional<std::array<uint64_t, 2>> words_;
};

}  // namespace lazyverbs
